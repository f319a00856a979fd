"""Make a stream of output plain text to every CI runner."""

import re

_ESCAPE = r"\x1b(?:\[[ -?]*[@-~]?)?"
_UNFINISHED_ESCAPE = r"\x1b(?:\[[ -?]*)?"
_CONTROL = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufeff]"
# Each is what comes before the last character of a command's opening. A visible space goes after
# it, because .NET's string comparisons skip characters that have no width.
_OPENING = r"(?m)^[^\S\n]*:(?=:)|##(?:vso|teamcity)?(?=\[)|section_(?:start|end)(?=:)"
_SIGNS = ("::", "##", "section_")
_LONGEST_OPENING = len("section_start")


class Guard:
    """Drops control sequences and breaks runner commands, however the chunks are cut.

    It holds no text back, so there is nothing to flush. Use one for each destination, last: two
    guarded streams that are joined in the middle of a line could spell a command between them.
    """

    def __init__(self) -> None:
        self._escape = ""  # The start of a control sequence that the next chunk continues.
        self._after_return = False
        self._line = ""  # Enough of the current line to see an opening that spans chunks.
        self.at_line_start = True

    def feed(self, chunk: str) -> str:
        text = self._with_plain_line_ends(self._without_controls(chunk))
        if not text:
            return ""
        joined = self._line + text
        if any(sign in joined for sign in _SIGNS):
            joined = re.sub(_OPENING, r"\g<0> ", joined)
        guarded = joined[len(self._line) :]
        line = joined.rpartition("\n")[2]
        self.at_line_start = not line
        could_open = line.lstrip() in ("", ":")
        self._line = line.lstrip() if could_open else "." + line[-_LONGEST_OPENING:]
        return guarded

    def _without_controls(self, chunk: str) -> str:
        text, self._escape = self._escape + chunk, ""
        if (last := text.rfind("\x1b")) >= 0:
            if re.fullmatch(_UNFINISHED_ESCAPE, text[last:]):
                self._escape = text[last : last + 2]
            text = re.sub(_ESCAPE, "", text)
        return re.sub(_CONTROL, "", text)

    def _with_plain_line_ends(self, text: str) -> str:
        if not text:
            return ""
        rest = text.removeprefix("\n") if self._after_return else text
        self._after_return = text.endswith("\r")
        return rest.replace("\r\n", "\n").replace("\r", "\n")


def plain(text: str) -> str:
    """A whole text, guarded."""
    return Guard().feed(text)
