"""JSON values in expressions and templates: parsing, truthiness and conversion to text."""

import json
import math
import re
from typing import Any, Final, NoReturn, TypeAlias

Json: TypeAlias = Any

MAX_DEPTH = 100
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep, which is the limit"


class _Unknown:
    def __repr__(self) -> str:
        return "UNKNOWN"

    def __reduce__(self) -> str:
        return "UNKNOWN"  # copying or pickling keeps the singleton


UNKNOWN: Final[Json] = _Unknown()
"""A value that a dry run does not know. It may sit inside lists and maps."""


def truthy(value: Json) -> bool:
    return isinstance(value, list | dict) or bool(value)


def is_number(value: Json) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def number_kept_as_text(text: str) -> int | float | None:
    """Parse text such as `80.50` or `007`, which stayed text to keep its digits. Else None."""
    if len(text) > 400 or not re.fullmatch(r"-?[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?", text):
        return None
    number = int(text) if text.lstrip("-").isdigit() else float(text)
    return None if to_text(number) == text else number


def has_unknown(value: Json) -> bool:
    pending = [value]
    while pending:
        each = pending.pop()
        if each is UNKNOWN:
            return True
        if isinstance(each, list | dict):
            pending.extend(each.values() if isinstance(each, dict) else each)
    return False


def to_text(value: Json) -> str:
    """Return a string unchanged, null as "", and anything else as compact JSON."""
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=lambda _: "?")


def parse_json(text: str) -> Json:
    """Parse one JSON value, or raise ValueError. A lone surrogate becomes U+FFFD."""
    try:
        value = json.loads(text.removeprefix("\ufeff"), parse_constant=_refuse, parse_float=_finite)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    except json.JSONDecodeError as error:
        raise ValueError(f"{error.msg} at line {error.lineno}, column {error.colno}") from None
    _check_depth(value)
    if re.search(r"\\u[dD][89a-fA-F]|[\ud800-\udfff]", text):
        return json.loads(whole_characters(json.dumps(value, ensure_ascii=False)))
    return value


def whole_characters(text: str) -> str:
    """Replace lone surrogates, which cannot be encoded, with U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _check_depth(value: Json) -> None:
    level = [value] if isinstance(value, list | dict) else []
    for _ in range(MAX_DEPTH):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if isinstance(outer, dict) else outer)
            if isinstance(inner, list | dict)
        ]
        if not level:
            return
    raise ValueError(TOO_DEEP)


def _refuse(word: str) -> NoReturn:
    raise ValueError(f"{word[:40]} is not a number that JSON can hold")


def _finite(word: str) -> float:
    number = float(word)
    return number if math.isfinite(number) else _refuse(word)
