"""A job's log: text, folded groups and annotations."""

import time
from collections.abc import Callable
from typing import Literal

from providers.platforms import Platform
from providers.sanitize import LogSanitizer, plain

Level = Literal["error", "warning", "notice"]
Write = Callable[[str], object]

_ANNOTATION_CHARACTERS = 4096
_SHORTEST_MASK = 8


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


class GitHubLog(Log):
    def annotate(
        self,
        level: Level,
        message: str,
        *,
        file: str = "",
        line: int | None = None,
        title: str = "",
    ) -> None:
        given = {"file": file, "line": str(line or ""), "title": title}
        properties = ",".join(f"{key}={_property(value)}" for key, value in given.items() if value)
        name = f"{level} {properties}".rstrip()
        self._command(f"::{name}::{_data(plain(message)[:_ANNOTATION_CHARACTERS])}\n")

    def mask(self, value: str) -> None:
        # The runner hides each line of a value by itself, even a lone brace, and drops every job
        # output that holds what it hides.
        if len(value) >= _SHORTEST_MASK and value.isprintable():
            self._command(f"::add-mask::{_data(value)}\n")

    def _opening(self, title: str) -> str:
        return f"::group::{_data(title)}\n"

    def _closing(self) -> str:
        return "::endgroup::\n"


class GitLabLog(Log):
    def _opening(self, title: str) -> str:
        return f"{self._marker('start')}[collapsed=true]\r\x1b[0K{title}\n"

    def _closing(self) -> str:
        return f"{self._marker('end')}\r\x1b[0K\n"

    def _marker(self, edge: str) -> str:
        return f"\x1b[0Ksection_{edge}:{int(self._clock())}:baton_{self._groups}"


def open_log(platform: Platform, write: Write, clock: Callable[[], float] = time.time) -> Log:
    """The platform's log. `write` must pass its text on unchanged."""
    return {"github": GitHubLog, "gitlab": GitLabLog, "generic": Log}[platform.kind](write, clock)


def _data(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(text: str) -> str:
    return _data(plain(text)).replace(":", "%3A").replace(",", "%2C")
