"""Handles `::add-mask::VALUE` lines, with which a step registers a secret at run time."""

import re
from collections.abc import Callable

from runner.secrets.control_chars import strip_controls
from runner.secrets.detection import MIN_GUESSED_LENGTH, MIN_MASKED_LENGTH, is_plain_word

LABEL = "ADD_MASK"
MAX_LINE_LENGTH = 1 << 20
_MAX_LOOKAHEAD = 4096  # bytes of a line to buffer while it may still become a command
_COMMANDS = (b"::add-mask::", b"##[add-mask]")
_COMMAND = rb"(?:::add-mask::|##\[add-mask\])"
# A line that starts with + is a shell trace of the command, or a diff that quotes it.
_LINE = rb"(?m)^(?:[ \t]*%b(.*)\n?|(\+.*?%b).*)" % (_COMMAND, _COMMAND)


class AddMaskFilter:
    """Removes add-mask commands from a chunked stream, and passes their values to `on_value`."""

    def __init__(self, on_value: Callable[[str], None]) -> None:
        self._on_value = on_value
        self._buffer = b""  # the start of a line that may be a command
        self._mid_line = False  # the start of the current line has already been emitted

    def feed(self, data: bytes) -> bytes:
        emitted = b""
        if self._mid_line:
            rest, newline, data = data.partition(b"\n")
            emitted = rest + newline
            if not newline:
                return emitted
        data = self._buffer + data
        end = data.rfind(b"\n") + 1
        lines, last = data[:end], data[end:]
        self._mid_line = not _may_be_command(last)
        self._buffer = b"" if self._mid_line else last[:MAX_LINE_LENGTH]
        return emitted + self._without_commands(lines) + last * self._mid_line

    def finish(self) -> bytes:
        last, self._buffer = self._buffer, b""
        return self._without_commands(last)

    def _without_commands(self, lines: bytes) -> bytes:
        return re.sub(_LINE, self._handle_command, lines) if b"add-mask" in lines else lines

    def _handle_command(self, line: re.Match[bytes]) -> bytes:
        if line[2]:
            return line[2] + b"***"
        escaped = strip_controls(line[1]).decode(errors="surrogateescape").strip()
        value = escaped.replace("%0D", "\r").replace("%0A", "\n").replace("%25", "%")
        # Also mask each line separately, unless it is common text such as a lone brace.
        parts = (part.strip() for part in value.splitlines())
        long = (p for p in parts if len(p) >= MIN_GUESSED_LENGTH and not is_plain_word(p))
        for each in dict.fromkeys((value, escaped, *long)):
            if len(each) >= MIN_MASKED_LENGTH:
                self._on_value(each)
        return b""


def _may_be_command(start: bytes) -> bool:
    text = start.lstrip(b" \t")
    if text.startswith(_COMMANDS) or (re.match(rb"\++ ", start) and b"add-mask" in start):
        return True
    return len(start) < _MAX_LOOKAHEAD and (
        any(command.startswith(text) for command in _COMMANDS)
        or bool(re.match(rb"\++( |\Z)", start))
    )
