"""Sanitize log output so that no CI runner interprets it as commands."""

import re

# Each pattern starts with a literal and only runs after a substring search finds a candidate.
# Otherwise `re` takes 20 times as long.
_ESCAPE = r"\x1b\[[ -?]*[@-~]?"
_UNFINISHED_ESCAPE = r"\x1b(?:\[[ -?]*)?"
_ASCII_CONTROLS = bytes([*range(0x09), 0x0B, 0x0C, *range(0x0E, 0x20), 0x7F])
_OTHER_CONTROLS = {b"\xc2": rb"\xc2[\x80-\x9f]", b"\xef": rb"\xef\xbb\xbf"}  # C1, and the BOM
# Each pattern matches a runner command's prefix up to its last character. A normal space is
# inserted there, because .NET's string comparisons ignore zero-width characters.
_COMMAND_PREFIXES = {
    "::": r"\n[^\S\n]*+:(?=:)",
    "#": r"##(?:vso|teamcity)?(?=\[)",
    "section_": r"section_(?:start|end)(?=:)",
}
_LONGEST_PREFIX = len("section_start")


class LogSanitizer:
    """Removes control sequences and disables runner commands, even across chunk boundaries.

    It buffers no text, so there is nothing to flush. Use one per destination, as the last filter:
    two sanitized streams that are joined in mid-line could form a command.
    """

    def __init__(self) -> None:
        self._escape = ""  # The start of a control sequence that the next chunk continues.
        self._after_return = False
        self._line = ""  # Enough of the current line to detect a prefix that spans chunks.
        self.at_line_start = True

    def feed(self, chunk: str) -> str:
        text = self._with_plain_line_ends(self._without_controls(chunk))
        if not text:
            return ""
        joined = f"\n{self._line}{text}"
        for needle, prefix in _COMMAND_PREFIXES.items():
            if needle in joined:
                joined = re.sub(prefix, r"\g<0> ", joined)
        sanitized = joined[1 + len(self._line) :]
        line = joined.rpartition("\n")[2]
        self.at_line_start = not line
        could_open = line.lstrip() in ("", ":")
        self._line = line.lstrip() if could_open else "." + line[-_LONGEST_PREFIX:]
        return sanitized

    def _without_controls(self, chunk: str) -> str:
        text, self._escape = self._escape + chunk, ""
        if (last := text.rfind("\x1b")) >= 0:
            if re.fullmatch(_UNFINISHED_ESCAPE, text[last:]):
                self._escape = text[last : last + 2]
            text = re.sub(_ESCAPE, "", text)
        data = text.encode(errors="surrogatepass")
        if any(map(data.__contains__, _ASCII_CONTROLS)):
            data = data.translate(None, _ASCII_CONTROLS)
        for needle, control in _OTHER_CONTROLS.items():
            if needle in data:
                data = re.sub(control, b"", data)
        return data.decode(errors="surrogatepass")

    def _with_plain_line_ends(self, text: str) -> str:
        if not text:
            return ""
        rest = text.removeprefix("\n") if self._after_return else text
        self._after_return = text.endswith("\r")
        return normalize_newlines(rest)


def normalize_newlines(text: str) -> str:
    """Convert CRLF and CR to LF."""
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def sanitize_text(text: str) -> str:
    """Sanitize a complete text."""
    return LogSanitizer().feed(text)
