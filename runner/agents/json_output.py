"""Asking an agent for JSON, and checking what comes back."""

from __future__ import annotations

import json
import re
from typing import Any

from runner.agents.tool import Json, ToolReply
from runner.language.types import Type, mismatch
from runner.language.values import parse_json
from runner.secrets.masker import Masker


def with_request(prompt: str, schema: Json) -> str:
    return (
        f"{prompt}\n\nGive your final answer as JSON that fits this JSON Schema, and nothing "
        f"else:\n{json.dumps(schema, ensure_ascii=False)}"
    )


def correction(problem: str, schema: Json) -> str:
    return with_request(f"Your answer could not be used: {problem}\nDo no more work.", schema)


def check(reply: ToolReply, wanted: Type, masker: Masker) -> tuple[Any, str | None]:
    """The reply's value, and what is wrong with it if anything is."""
    if reply.problem:
        return None, reply.problem
    if reply.data is not None:
        candidates = [json.dumps(reply.data)]
    else:
        # Models like to put their JSON in a code block, with a sentence before it.
        blocks = re.split(r"(?m)^```\w*[ \t\r]*$", reply.text)[1::2]
        candidates = [reply.text, *blocks[-1:]]
    for candidate in candidates:
        try:
            value = parse_json(candidate)
        except ValueError:
            continue
        return value, mismatch(wanted, masker.json(value))
    return None, "the answer is not JSON" if reply.text.strip() else "there was no answer"


def strict_schema(schema: Json) -> Json | None:
    """The schema as OpenAI's strict mode wants it, or None where that mode cannot express it."""
    if schema.get("type") == "object":
        fields = {name: strict_schema(part) for name, part in schema.get("properties", {}).items()}
        if not fields or None in fields.values():
            return None
        return {
            **schema,
            "properties": fields,
            "required": [*fields],
            "additionalProperties": False,
        }
    if schema.get("type") == "array":
        items = strict_schema(schema.get("items", {}))
        return None if items is None else {**schema, "items": items}
    return schema if "type" in schema else None
