"""Values in workflow files: JSON, YAML scalars and durations, to and from text."""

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
        return json.loads(replace_surrogates(json.dumps(value, ensure_ascii=False)))
    return value


def replace_surrogates(text: str) -> str:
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


_MILLISECONDS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
PATTERN = "".join(rf"(?:([0-9]{{1,9}}(?:\.[0-9]{{1,9}})?){unit})?" for unit in _MILLISECONDS)


def parse_duration(text: str) -> float:
    """Return a duration in seconds, or raise ValueError."""
    match = re.fullmatch(PATTERN, text)
    if not text or not match:
        raise ValueError(
            f'"{text[:40]}" is not a duration; write a number with a unit, '
            "such as 500ms, 30s, 10m, 1h30m or 7d"
        )
    counts = zip(match.groups("0"), _MILLISECONDS.values(), strict=True)
    milliseconds = sum(float(count) * size for count, size in counts)
    if milliseconds < 1:
        raise ValueError(f'"{text}" leaves no time; a duration is at least 1ms')
    return milliseconds / 1000


def format_duration(seconds: float) -> str:
    left = max(0, round(seconds * 1000))
    text = ""
    for unit, size in _MILLISECONDS.items():
        count, left = divmod(left, size)
        text += f"{count}{unit}" if count else ""
    return text or "0s"


_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_WHOLE = r"[-+]?[0-9]{1,500}|(0o[0-7]{1,500}|0x[0-9a-fA-F]{1,400})"
_FRACTION = r"[-+]?(?:\.[0-9]+|[0-9]++(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?"


class Scalar(str):
    """The source text of a number, boolean or null, with the parsed value in `value`."""

    value: Json


def resolve(text: str) -> str:
    """Return a Scalar, or the text if it is a string. Non-JSON values like .inf are strings."""
    if text in _WORDS:
        value: Json = _WORDS[text]
    elif text[0] not in "+-.0123456789":
        return text
    elif whole := re.fullmatch(_WHOLE, text):
        value = int(text, 0 if whole[1] else 10)
    elif re.fullmatch(_FRACTION, text) and math.isfinite(float(text)):
        value = float(text)
    else:
        return text
    scalar = Scalar(text)
    scalar.value = value
    return scalar
