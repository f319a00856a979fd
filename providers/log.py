"""Write a CI job's log: text, collapsible groups and annotations."""

from collections.abc import Callable
from typing import Literal

from providers.sanitize import LogSanitizer, sanitize_text

Level = Literal["error", "warning", "notice"]
Write = Callable[[str], object]


class Log:
    """A plain-text log, which forges subclass. All of a job's output goes through one Log."""

    def __init__(self, write: Write, clock: Callable[[], float]) -> None:
        self._write = write
        self._clock = clock
        self._sanitizer = LogSanitizer()
        self._groups = 0
        self._in_group = False

    def text(self, chunk: str) -> None:
        """Write a chunk of untrusted text, sanitized so that it cannot act as a runner command."""
        if sanitized := self._sanitizer.feed(chunk):
            self._write(sanitized)

    def group(self, title: str) -> None:
        """Start a collapsible group. Groups do not nest, so this ends any open one."""
        self.end_group()
        self._groups += 1
        self._in_group = True
        self._command(self._group_start(sanitize_text(" ".join(title.split()))))

    def end_group(self) -> None:
        if self._in_group:
            self._in_group = False
            self._command(self._group_end())

    def annotate(
        self,
        level: Level,
        message: str,
        *,
        file: str = "",
        line: int | None = None,
        title: str = "",
    ) -> None:
        """Report a diagnostic. `file` is relative to the repository's root."""
        self._command(self._annotation(level, message, file, line, title))

    def mask(self, value: str) -> None:
        """Ask the CI runner to mask a value for the rest of the job, if it supports that."""

    def _annotation(self, level: Level, text: str, file: str, line: int | None, title: str) -> str:
        location = f"{file}:{line}" if file and line else file
        return sanitize_text(": ".join(filter(None, (location, level, title, text)))) + "\n"

    def _group_start(self, title: str) -> str:
        return f"== {title}\n"

    def _group_end(self) -> str:
        return ""

    def _command(self, command: str) -> None:
        self._write(command if self._sanitizer.at_line_start else f"\n{command}")
        self._sanitizer = LogSanitizer()
