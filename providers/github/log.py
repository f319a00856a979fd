"""The job log format of GitHub Actions: groups, annotations and masks as workflow commands."""

from providers.log import Level, Log
from providers.sanitize import sanitize_text

_ANNOTATION_CHARACTERS = 4096
_SHORTEST_MASK = 8


class GitHubLog(Log):
    def _annotation(self, level: Level, text: str, file: str, line: int | None, title: str) -> str:
        given = {"file": file, "line": str(line or ""), "title": title}
        properties = (f"{key}={_escape_property(value)}" for key, value in given.items() if value)
        name = f"{level} {','.join(properties)}".rstrip()
        return f"::{name}::{_escape_data(sanitize_text(text)[:_ANNOTATION_CHARACTERS])}\n"

    def mask(self, value: str) -> None:
        # The runner masks each line of a value separately, even a lone brace, and drops any job
        # output that contains masked text.
        if len(value) >= _SHORTEST_MASK and value.isprintable():
            self._command(f"::add-mask::{_escape_data(value)}\n")

    def _group_start(self, title: str) -> str:
        return f"::group::{_escape_data(title)}\n"

    def _group_end(self) -> str:
        return "::endgroup::\n"


def _escape_data(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")


def _escape_property(text: str) -> str:
    return _escape_data(sanitize_text(text)).replace(":", "%3A").replace(",", "%2C")
