"""A job's log: text, folded groups and annotations."""

from collections.abc import Callable
from typing import Literal

from providers.sanitize import LogSanitizer, plain

Level = Literal["error", "warning", "notice"]
Write = Callable[[str], object]


class Log:
    """The log of a CI that has no commands. All of a job's output goes through one Log."""

    def __init__(self, write: Write, clock: Callable[[], float]) -> None:
        self._write = write
        self._clock = clock
        self._guard = LogSanitizer()
        self._groups = 0
        self._in_group = False

    def text(self, chunk: str) -> None:
        """Write any text, cut anywhere. Nothing in it acts as a command."""
        if guarded := self._guard.feed(chunk):
            self._write(guarded)

    def group(self, title: str) -> None:
        """Start a folded group. Groups do not nest, so this ends one that is open."""
        self.end_group()
        self._groups += 1
        self._in_group = True
        self._command(self._opening(plain(" ".join(title.split()))))

    def end_group(self) -> None:
        if self._in_group:
            self._in_group = False
            self._command(self._closing())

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
        place = f"{file}:{line}" if file and line else file
        self._command(plain(": ".join(filter(None, (place, level, title, message)))) + "\n")

    def mask(self, value: str) -> None:
        """Have the platform hide a value for the rest of the job, if it can."""

    def _opening(self, title: str) -> str:
        return f"== {title}\n"

    def _closing(self) -> str:
        return ""

    def _command(self, command: str) -> None:
        self._write(command if self._guard.at_line_start else f"\n{command}")
        self._guard = LogSanitizer()
