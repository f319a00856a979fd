"""Makes invisible characters in a gate's question visible, so that an approver sees all of it."""

import re
import unicodedata

_COLOUR = r"\x1b\[[0-9;]*m"
_NOT_PLAIN = r"[^\t\n -~]"
_HIDDEN_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")
# Marks and fillers that are drawn as nothing, though Unicode does not class them as controls.
_BLANK = (
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U000e0000-\U000e0fff]"
)
_JOINERS = "\u200c\u200d\ufe0e\ufe0f"  # part of the spelling of emoji and of several scripts


def reveal_hidden(question: str) -> str:
    """Write each character that a terminal or browser would hide as <U+…>. Mask the text first."""
    text = re.sub(_COLOUR, "", question).replace("\r\n", "\n")

    def shown(found: re.Match[str]) -> str:
        character, at = found[0], found.start()
        before = text[max(at - 2, 0) : at].removesuffix("\ufe0f" * (character == "\u200d"))[-1:]
        if character in _JOINERS and not before.isascii() and not _is_hidden(before):
            return character
        return f"<U+{ord(character):04X}>" if _is_hidden(character) else character

    return re.sub(_NOT_PLAIN, shown, text)


def _is_hidden(character: str) -> bool:
    hidden = unicodedata.category(character) in _HIDDEN_CATEGORIES
    return hidden or bool(re.match(_BLANK, character))
