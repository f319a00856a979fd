"""Render a commit message from its parts, so that no value in it acts on a forge or on Baton."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from providers.markdown import (
    _CLOSING_BY_KEY,
    _MENTION,
    _REFERENCE,
    CLOSING_WORD,
    WORD_JOINER,
    printable,
)

MAX_VALUE_CHARACTERS = 4000
# The joiner goes after the first group of each pattern.
SKIP_CI = r"(?i)(\[)\s{0,9}(?:skip[ _-]+(?:ci|actions)|(?:ci|actions)[ _-]+skip|no[ _-]+ci)\s*+\]"
_TRAILER = r"(?m)(?<=\n)([^\S\n]*+[\w-]++)[^\S\n]*+:(?!//)"
_ACTIVE = (
    SKIP_CI,
    _TRAILER,
    r"(?i)\A\s*+(baton-\w++|skip-checks|[\w-]{1,40}-by)\s*+:",  # a subject that looks like one
    r"(?i)\b(skip-checks)\s*+:",
    r"(?m)^(-)--",  # git takes the rest for a patch
    r"\A\s*+(fixup|squash|amend)!",
    f"({_MENTION.removeprefix('(?i)')})",
)
_CLOSING = (
    f"(?i)({_REFERENCE.removeprefix('(?i)')})",
    rf"(?i)({_CLOSING_BY_KEY.removeprefix('(?i)')}):? +(?:issues? +)?\w++-",
    rf"(?i)({CLOSING_WORD.removeprefix('(?i)')}\w{{0,3}})(?=:?\s++(?:issues? +)?\S{{0,200}}[#/]\d)",
)

# What a whole message can make a forge do. An address at the end of a trailer mentions nobody.
_ACTIONS = {
    "close an issue": (
        rf"({CLOSING_WORD.removeprefix('(?i)')}\w{{0,3}})(?=:?(?: +(?:issues? +)?[a-z]\w+-\d"
        rf"|\s++(?:issues? +)?\S{{0,200}}?{_REFERENCE.removeprefix('(?i)')}))"
    ),
    "mention someone": rf"({_MENTION.removeprefix('(?i)')})(?![\w-]++(?>\.[\w-]++)++>)",
    "skip the project's checks": SKIP_CI.removeprefix("(?i)"),
    "skip the project's checks by a trailer": r"\b(skip-checks)\s*+:",
}
_OWN_TRAILER = r"(?m)^(baton-\w++):"


def actions_in(message: str) -> set[str]:
    """Describe what a commit with this message would make a forge do."""
    return {name for name, each in _ACTIONS.items() if re.search(each, message, re.IGNORECASE)}


def defuse_message(message: str) -> str:
    """Disable the actions in a message that a step wrote itself, and copies of Baton's trailers."""
    for pattern in (*_ACTIONS.values(), _OWN_TRAILER):
        message = re.sub(pattern, _with_joiner, message, flags=re.IGNORECASE)
    return message


def _with_joiner(found: re.Match[str]) -> str:
    return found[1] + WORD_JOINER + found[0][len(found[1]) :]


def render_commit_message(parts: Iterable[Mapping[str, Any]], mask: Callable[[str], str]) -> str:
    """Render parts `{as: literal | text, text}`. The result is empty if they hold no words."""
    text, is_value = "", bytearray()
    for part in parts:
        piece = printable(mask(part["text"]))
        if part["as"] != "literal" and len(piece) > MAX_VALUE_CHARACTERS:
            piece = piece[: MAX_VALUE_CHARACTERS - 1] + "…"
        text += piece
        is_value += bytes([part["as"] != "literal"]) * len(piece)
    # Search the whole text, since a value may only complete what its neighbours begin.
    patterns = _ACTIVE + (_CLOSING if re.search(CLOSING_WORD, text) else ())
    found = (each for pattern in patterns for each in re.finditer(pattern, text, re.IGNORECASE))
    cuts = sorted({each.end(1) for each in found if any(is_value[each.start() : each.end()])})
    pieces = (text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True))
    lines = [line.rstrip() for line in mask(WORD_JOINER.join(pieces)).strip().split("\n")]
    return "\n\n".join(filter(None, (lines[0], "\n".join(lines[1:]).strip("\n"))))
