"""Parses a command's outputs, from $BATON_OUTPUT or else from its standard output."""

import re
from pathlib import Path

from runner.engine.reports import MAX_OUTPUT_BYTES
from runner.fs.untrusted_paths import open_regular
from runner.language.types import Type
from runner.language.values import Json, parse_json, to_text

_VERSION = rb"(?=\D*\d)\S+"  # one word with a digit
_NUMBER = r"-?\d+(\.\d+)?([eE][+-]?\d+)?"


class OutputsTooLargeError(ValueError):
    """Unlike other invalid outputs, these also fail a command in a run of format 1."""


def read_outputs(file: Path, printed: bytearray, declared: Type | None, *, are_read: bool) -> Json:
    """Return the outputs, or raise ValueError with a clause that completes "..., but".

    `are_read` says that an expression reads the outputs as a whole.
    """
    try:
        with open_regular(file) as opened:
            written = opened.read(MAX_OUTPUT_BYTES + 1)
    except FileNotFoundError:
        written = b""
    except (OSError, ValueError):
        raise ValueError("$BATON_OUTPUT is not a plain file that can be read") from None
    data = written if written.strip() else printed
    from_file = data is written
    if len(data) > MAX_OUTPUT_BYTES:
        if from_file or declared:
            raise OutputsTooLargeError(
                "its outputs are over the limit of 16 MiB; pass large files as `artifacts`"
            )
        return None
    try:
        return _parse_value(data.decode(), declared) if data or declared else None
    except ValueError as error:
        if from_file:
            raise ValueError(
                f"$BATON_OUTPUT does not hold one JSON value: {error}. "
                'Write one, such as {"name": "value"}, and not name=value'
            ) from None
        if not (declared or are_read):
            return None
        lines = data.decode("utf-8-sig", "replace").strip().splitlines()
        if declared and declared.is_text and len(lines) == 1:
            return lines[0]
        if declared:
            raise ValueError(
                "it declares `output`, and neither wrote JSON to $BATON_OUTPUT nor printed one "
                f"JSON value and nothing else ({error})"
            ) from None
        if lines:
            raise ValueError(
                "its `outputs` are read, and what it printed is not JSON. For one line of text, "
                "declare `output: string`. For more, read its `log`, or write JSON to $BATON_OUTPUT"
            ) from None
        return None


def check_fields(names: list[str], outputs: Json, printed: bytearray) -> None:
    """Raise ValueError if the command seems to give one of these fields, but not as JSON.

    Having no outputs is not an error, since a command may have them only sometimes.
    """
    if isinstance(outputs, dict | list):
        return
    for name in names:
        word = re.escape(name.encode())
        is_named = re.search(rb'(?m)"%b"\s*:|^%b=' % (word, word), printed)
        if is_named or outputs is not None or re.fullmatch(_VERSION, printed.strip()):
            raise ValueError(
                f"`outputs.{name}` is read from it, and it gave no JSON object. Write one, such "
                f'as {{"{name}": "value"}}, to $BATON_OUTPUT, or print that and nothing else'
            )


def _parse_value(text: str, declared: Type | None) -> Json:
    """Parse JSON. A bare number that would be reformatted stays text: it may be a version."""
    word, kind = text.removeprefix("\ufeff").strip(), declared.kind if declared else "json"
    is_number = re.fullmatch(_NUMBER, word, re.ASCII)
    if declared and declared.is_text and (is_number or word in ("true", "false")):
        return word
    if not (is_number and kind == "json"):
        return parse_json(text)
    try:
        number = parse_json(word)
    except ValueError:  # 007, or 1e999
        return word
    return number if to_text(number) == word else word
