"""Read `event` from a YAML or JSON file, in which any field may be missing."""

import re
from pathlib import Path
from typing import Any

from runner.errors import BatonError, Code
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation, raise_errors
from runner.language.event import EVENT, complete
from runner.language.types import NUMBER, Type, as_declared, describe, type_of
from runner.language.values import Json, Scalar, parse_json
from runner.language.yaml_reader import read_yaml

MAX_EVENT_BYTES = 2 * 2**20


def read_event_file(name: str) -> dict[str, Any]:
    """Return the event with every field. Its text is taken as it is."""
    found: list[Diagnostic] = []
    root = read_yaml(_read(name), name, found)
    event = event_at(root) if root else {}
    raise_errors(Code.INVALID_INPUTS, found)
    return event


def event_at(location: SourceLocation) -> dict[str, Any]:
    """Return the event that is written there, with every field, and report its errors."""
    value = _checked(location, EVENT)
    event: dict[str, Any] = complete(value if isinstance(value, dict) else {}, EVENT)
    event["kind"] = event["kind"] or "manual"
    return event


def _read(name: str) -> str:
    try:
        with Path(name).open("rb") as file:
            data = file.read(MAX_EVENT_BYTES + 1)
        if len(data) <= MAX_EVENT_BYTES:
            return _joined_pairs(data.decode("utf-8-sig"))
        cause = "it is over the limit of 2 MiB; shorten it"
    except UnicodeError:
        cause = "it is not UTF-8; save it as that"
    except OSError as error:
        cause = f"{error.strerror}; check the path after --event @"
    raise BatonError(Code.INVALID_INPUTS, f"Cannot read {name}: {cause}.")


def _joined_pairs(text: str) -> str:
    """JSON escapes an emoji as two surrogates, which YAML refuses. Write it as one character."""
    try:
        parse_json(text)
    except ValueError:
        return text
    pair = r"\\\\|((?:\\u[dD][89a-fA-F][0-9a-fA-F]{2})+)"
    return re.sub(pair, lambda found: parse_json(f'"{found[1]}"') if found[1] else found[0], text)


def _checked(location: SourceLocation, type: Type) -> Json:
    given = location.value
    if given is None or (isinstance(given, Scalar) and given.value is None):
        return None
    if type.kind == "map" and isinstance(given, dict):
        for key in given.keys() - type.fields.keys():
            hint = location.suggest(key, type.fields)
            location.at(key).error(DiagnosticCode.UNKNOWN_KEY, f"is not a known key{hint}")
        return {key: _checked(location.at(key), each) for key, each in type.fields.items()}
    if type.element and isinstance(given, list):
        return [_checked(location.at(index), type.element) for index in range(len(given))]
    value = as_declared(given, type)
    if type.kind == NUMBER.kind:
        if type_of(value) != NUMBER or not isinstance(value, int) or value < 1:
            location.error(DiagnosticCode.INVALID_VALUE, "must be a whole number, 1 or more")
    elif not (value in type.words if type.words else type_of(value).kind == type.kind):
        location.error(DiagnosticCode.INVALID_VALUE, f"must be {describe(type)}")
    return value
