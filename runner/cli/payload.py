"""Parse and validate the JSON payload of `baton next` and `baton report`."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from runner.errors import BatonError, Code
from runner.language.values import parse_json

MAX_BYTES = 64 * 2**20
_TOKEN_PARTS = {"input": "input", "output": "output", "cachedInput": "cache_reads"}

T = TypeVar("T")


def read_payload(
    given: str, shape: type[T], add_defaults: Callable[[Any], None] | None = None
) -> tuple[T, list[str]]:
    """Return the validated payload and the paths of its unknown fields. `-` reads stdin."""
    try:
        if given == "-":
            data = sys.stdin.buffer.read(MAX_BYTES + 1)
            if len(data) > MAX_BYTES:
                raise ValueError("it is over the limit of 64 MiB")
            given = data.decode()
        raw = parse_json(given)
    except ValueError as error:
        raise BatonError(Code.INVALID_JSON, f"The payload is not JSON: {error}.") from None
    if add_defaults:
        add_defaults(raw)
    try:
        request = TypeAdapter(shape).validate_python(raw, strict=True)
    except ValidationError as error:
        errors = reversed(error.errors()[:20])
        problems = {_field_path(raw, e["loc"], e["type"] == "missing"): e["msg"] for e in errors}
        message = "; ".join(f"{field}: {cause}" for field, cause in sorted(problems.items()))
        raise BatonError(Code.INVALID_JSON, f"{message}.") from None
    return request, list(_unknown_fields(raw, request, ""))


def total_tokens(entry: Any) -> None:
    """Replace `tokens: {input, output, cachedInput}` with a total. The parts go to `usage`."""
    if not (isinstance(entry, dict) and isinstance(parts := entry.get("tokens"), dict)):
        return
    for name, count in parts.items():
        if name not in _TOKEN_PARTS or type(count) is not int or count < 0:
            message = f"tokens.{name[:40]}: the parts are {', '.join(_TOKEN_PARTS)}"
            raise BatonError(Code.INVALID_JSON, f"{message}, each a whole number from 0 up.")
    del entry["tokens"]
    if parts.keys() & {"input", "output"}:
        entry["tokens"] = parts.get("input", 0) + parts.get("output", 0)
    usage = {_TOKEN_PARTS[name]: count for name, count in parts.items()}
    if usage and isinstance(entry.setdefault("usage", {}), dict):
        usage |= {"model": entry.pop("model")} if entry.get("model") else {}
        entry["usage"] = usage | entry["usage"]


def _field_path(raw: Any, location: tuple[str | int, ...], missing: bool) -> str:
    """Return a field's path, without the names that pydantic adds for the members of a union."""
    path = ""
    for at, part in enumerate(location):
        if isinstance(raw, list) and isinstance(part, int):
            path, raw = f"{path}[{part}]", raw[part]
        elif isinstance(raw, dict) and (part in raw or (missing and at == len(location) - 1)):
            path, raw = f"{path}.{part}", raw.get(part)
    return path.removeprefix(".") or "the payload"


def _unknown_fields(raw: Any, known: Any, path: str) -> Iterator[str]:
    if raw is known:
        return
    if isinstance(raw, list):
        for index, pair in enumerate(zip(raw, known, strict=True)):
            yield from _unknown_fields(*pair, f"{path}[{index}]")
    elif isinstance(raw, dict):
        for name, value in raw.items():
            field = f"{path}.{name}".removeprefix(".")
            yield from _unknown_fields(value, known[name], field) if name in known else [field]
