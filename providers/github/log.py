"""A job's log with GitHub's workflow commands."""

from providers.log import Level, Log
from providers.sanitize import plain

_ANNOTATION_CHARACTERS = 4096
_SHORTEST_MASK = 8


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


def _data(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _property(text: str) -> str:
    return _data(plain(text)).replace(":", "%3A").replace(",", "%2C")
