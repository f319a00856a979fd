"""Size-limited excerpts of logs and diffs, for the HTML page."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

_KINDS = {"+": "added", "-": "removed", "@": "hunk", "\\": "hunk"}


class Excerpt:
    """Keeps the first `head` and last `tail` bytes of a stream of masked data."""

    def __init__(self, head: int, tail: int) -> None:
        self._room = head, tail
        self._head, self._tail = b"", b""
        self.size = 0

    def add(self, data: bytes) -> None:
        head, tail = self._room
        self.size += len(data)
        taken = head - len(self._head)
        self._head += data[:taken]
        if tail:
            self._tail = (self._tail + data[taken:])[-tail:]

    def parts(self) -> tuple[str, int, str]:
        """Return (start, number of bytes omitted, end), cut at line boundaries."""
        head, tail = self._head, self._tail
        if self.size == len(head) + len(tail):
            return (head + tail).decode(errors="replace"), 0, ""
        head, tail = head.rpartition(b"\n")[0] or head, tail.partition(b"\n")[2] or tail
        cut = self.size - len(head) - len(tail)
        return head.decode(errors="replace"), cut, tail.decode(errors="replace")


class PassExcerpts(NamedTuple):
    """The log and the diff of one pass, which are not stored in the run's history."""

    log: Excerpt
    diff: Excerpt
    no_diff: str | None  # why an expected diff is unavailable


class FileDiff(NamedTuple):
    name: str
    added: int
    removed: int
    runs: list[tuple[str, str]]  # (kind, text) for each run of lines of the same kind


def file_diffs(patch: str) -> Iterator[FileDiff]:
    for part in re.split(r"(?m)^diff --git ", patch)[1:]:
        first, *lines = part.removesuffix("\n").split("\n")
        start = next((at for at, line in enumerate(lines) if line.startswith("@@")), len(lines))
        about = [line for line in lines[:start] if not line.startswith(("index ", "--- ", "+++ "))]
        grouped = groupby(lines[start:], lambda line: _KINDS.get(line[:1], "same"))
        runs = [("hunk", about), *((kind, list(run)) for kind, run in grouped)]
        same = re.fullmatch(r"a/(.*) b/\1", first)
        yield FileDiff(
            same[1] if same else first,
            sum(len(run) for kind, run in runs if kind == "added"),
            sum(len(run) for kind, run in runs if kind == "removed"),
            [(kind, "\n".join(run) + "\n") for kind, run in runs if run],
        )
