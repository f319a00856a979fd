"""Resolves plain YAML scalars to numbers, booleans and null, by the YAML 1.2 core schema."""

import math
import re

from runner.language.values import Json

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
