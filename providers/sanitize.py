"""Make a stream of output plain text to every CI runner."""

import re

# Every pattern here starts with a literal, and is tried only where a quicker search finds a sign
# of it. Otherwise `re` takes 20 times as long.
_ESCAPE = r"\x1b\[[ -?]*[@-~]?"
_UNFINISHED_ESCAPE = r"\x1b(?:\[[ -?]*)?"
_ASCII_CONTROLS = bytes([*range(0x09), 0x0B, 0x0C, *range(0x0E, 0x20), 0x7F])
_OTHER_CONTROLS = {b"\xc2": rb"\xc2[\x80-\x9f]", b"\xef": rb"\xef\xbb\xbf"}  # C1, and the BOM
# Each is what comes before the last character of a command's opening. A visible space goes after
# it, because .NET's string comparisons skip characters that have no width.
_OPENINGS = {
    "::": r"\n[^\S\n]*+:(?=:)",
    "#": r"##(?:vso|teamcity)?(?=\[)",
    "section_": r"section_(?:start|end)(?=:)",
}
_LONGEST_OPENING = len("section_start")


class LogSanitizer:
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
        joined = f"\n{self._line}{text}"
        for sign, opening in _OPENINGS.items():
            if sign in joined:
                joined = re.sub(opening, r"\g<0> ", joined)
        guarded = joined[1 + len(self._line) :]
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
        data = text.encode(errors="surrogatepass")
        if any(map(data.__contains__, _ASCII_CONTROLS)):
            data = data.translate(None, _ASCII_CONTROLS)
        for sign, control in _OTHER_CONTROLS.items():
            if sign in data:
                data = re.sub(control, b"", data)
        return data.decode(errors="surrogatepass")

    def _with_plain_line_ends(self, text: str) -> str:
        if not text:
            return ""
        rest = text.removeprefix("\n") if self._after_return else text
        self._after_return = text.endswith("\r")
        return with_newlines(rest)


def with_newlines(text: str) -> str:
    """Every line end as LF."""
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def plain(text: str) -> str:
    """A whole text, guarded."""
    return LogSanitizer().feed(text)
