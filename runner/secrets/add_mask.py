"""The `::add-mask::VALUE` lines with which a step names a secret that it has fetched."""

import re
from collections.abc import Callable

from runner.secrets.control_chars import seen
from runner.secrets.detection import SHORTEST_GUESSED, SHORTEST_MASKED, is_plain_word

LABEL = "ADD_MASK"
LONGEST_LINE = 1 << 20
_LONGEST_WAIT = 4096  # for the start of a line to turn out a command
_COMMANDS = (b"::add-mask::", b"##[add-mask]")
_COMMAND = rb"(?:::add-mask::|##\[add-mask\])"
# A line with + in front is the shell's trace of the command, or a diff that quotes it.
_LINE = rb"(?m)^(?:[ \t]*%b(.*)\n?|(\+.*?%b).*)" % (_COMMAND, _COMMAND)


class AddMaskFilter:
    """Takes the commands out of one stream, however it is cut, and tells of their values."""

    def __init__(self, on_value: Callable[[str], None]) -> None:
        self._on_value = on_value
        self._held = b""  # the start of a line that may be a command
        self._in_line = False  # the start of this line has been passed on

    def feed(self, data: bytes) -> bytes:
        passed = b""
        if self._in_line:
            rest, newline, data = data.partition(b"\n")
            passed = rest + newline
            if not newline:
                return passed
        data = self._held + data
        end = data.rfind(b"\n") + 1
        lines, last = data[:end], data[end:]
        self._in_line = not _may_be_command(last)
        self._held = b"" if self._in_line else last[:LONGEST_LINE]
        return passed + self._without_commands(lines) + last * self._in_line

    def finish(self) -> bytes:
        last, self._held = self._held, b""
        return self._without_commands(last)

    def _without_commands(self, lines: bytes) -> bytes:
        return re.sub(_LINE, self._take, lines) if b"add-mask" in lines else lines

    def _take(self, line: re.Match[bytes]) -> bytes:
        if line[2]:
            return line[2] + b"***"
        given = seen(line[1]).decode(errors="surrogateescape").strip()
        value = given.replace("%0D", "\r").replace("%0A", "\n").replace("%25", "%")
        # Each line by itself too, unless it is one that any text has, such as a lone brace.
        parts = (part.strip() for part in value.splitlines())
        long = (p for p in parts if len(p) >= SHORTEST_GUESSED and not is_plain_word(p))
        for each in dict.fromkeys((value, given, *long)):
            if len(each) >= SHORTEST_MASKED:
                self._on_value(each)
        return b""


def _may_be_command(start: bytes) -> bool:
    text = start.lstrip(b" \t")
    if text.startswith(_COMMANDS) or (re.match(rb"\++ ", start) and b"add-mask" in start):
        return True
    return len(start) < _LONGEST_WAIT and (
        any(command.startswith(text) for command in _COMMANDS)
        or bool(re.match(rb"\++( |\Z)", start))
    )
