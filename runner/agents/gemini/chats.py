"""Gemini CLI's session file: a header, then each message again whenever it has changed."""

import hashlib
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from runner.agents.builtin import main_argument, text_of
from runner.agents.installation import table
from runner.agents.tool import Json

PROJECT = "project"  # The name of the working directory, in its home.
_FOR_DISPLAY = ("resultDisplay", "description")  # The first may have a secret in pieces.
# It marks a denied call only by its text.
_DENIED = ("Tool execution for ", 'Tool "')


def register_project(home: Path, cwd: Path) -> Path:
    """Make the folder in which it looks for the sessions of `cwd`, and return it."""
    folder = home / ".gemini/tmp" / PROJECT
    (folder / "chats").mkdir(parents=True, exist_ok=True)
    (folder / ".project_root").write_bytes(bytes(cwd))
    (home / ".gemini/projects.json").write_text(json.dumps({"projects": {str(cwd): PROJECT}}))
    return folder / "chats"


def header(session_id: str, cwd: Path) -> Json:
    now = datetime.now(UTC).isoformat()
    project = hashlib.sha256(bytes(cwd)).hexdigest()
    times = {"startTime": now, "lastUpdated": now}
    return {"sessionId": session_id, "projectHash": project, **times, "kind": "main"}


def conversation(records: list[Json]) -> list[Json]:
    """Return the messages and their later edits, without what is out of date or for display."""
    kept: list[Json] = []
    for record in records:
        if "messages" in table(record, "$set"):
            kept.append({"$set": {"messages": record["$set"]["messages"]}})
        elif "$patch" in record or "$rewindTo" in record:
            kept.append(record)
        elif "id" in record:
            if kept and kept[-1].get("id") == record["id"]:
                kept.pop()
            for call in record.get("toolCalls", ()):
                for name in _FOR_DISPLAY:
                    call.pop(name, None)
            kept.append(record)
    return kept


def dialogue(records: list[Json]) -> Iterator[tuple[str, str]]:
    for message in {each["id"]: each for each in records if "id" in each}.values():
        content = message.get("content")
        parts = content if isinstance(content, list) else [{"text": content or ""}]
        text = text_of([part for part in parts if not part.get("thought")])
        if message["type"] == "gemini":
            yield "assistant", text
            yield from (("call", call_text(call)) for call in message.get("toolCalls", ()))
        elif message["type"] == "user" and not text.startswith("<session_context>"):
            yield "user", text
            for _, response in responses(message):
                speaker = "error" if "error" in response else "result"
                yield speaker, str(response.get("error") or response.get("output", ""))


def call_text(call: Json) -> str:
    return f"{call['name']} {main_argument(call.get('args') or {})}"


def responses(message: Json) -> Iterator[tuple[str, Json]]:
    """Yield the id and the result of each call that the message answers."""
    for part in message["content"] if isinstance(message.get("content"), list) else ():
        if answer := table(part, "functionResponse"):
            yield answer.get("id", ""), table(answer, "response")


def is_denial(response: Json) -> bool:
    return str(response.get("error")).startswith(_DENIED)
