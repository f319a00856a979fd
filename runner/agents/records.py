"""Reading the JSON records that tools print and store."""

from __future__ import annotations

import json
import uuid
from typing import Any

from runner.agents.sessions import UnusableSessionError
from runner.agents.tool import Json

# What reading a record raises when it does not have the shape that we know.
MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError)


def parse_record(text: bytes | str) -> Json:
    """The JSON object in `text`, or an empty one."""
    try:
        record = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}


def checked_uuid(session_id: str) -> str:
    try:
        return str(uuid.UUID(session_id))
    except ValueError as error:
        raise UnusableSessionError("its id is not a UUID") from error


def text_of(content: Any) -> str:
    """The text of a message's content, which is a string or a list of blocks."""
    if isinstance(content, list):
        return "\n".join(block["text"] for block in content if "text" in block)
    return str(content or "")


def gist(arguments: Json) -> str:
    """The argument that tells a reader most about a tool call."""
    telling = ("command", "cmd", "file_path", "filePath", "pattern", "url", "query", "description")
    known = (str(arguments[name]) for name in telling if name in arguments)
    return next(known, json.dumps(arguments, ensure_ascii=False))


def was_masked(text: str) -> bool:
    return "<REDACTED:" in text
