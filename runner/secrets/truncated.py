"""Finds secrets that a program has shortened with `...`, as test runners do in their reports."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from os.path import commonprefix

from runner.secrets.encodings import Match

FEWEST = 8  # bytes of a secret, below which ordinary text might spell them
MOST = 256  # pytest leaves at most 240
_DOTS = re.compile(rb"\.\.\.+")

_Parts = list[tuple[bytes, str]]  # sorted, each with its key


class Shortened:
    """A secret's start right before the dots, or a later part right after them."""

    def __init__(self, secrets: Iterable[tuple[str, str]]) -> None:
        values = [(value.strip().encode(errors="surrogatepass"), key) for key, value in secrets]
        self._ends = _ends(values)
        self._starts = _ends([(value[::-1], key) for value, key in values])  # backwards
        # What may stand next to the dots. Most dots are passed over with these alone.
        self._after = {part[:FEWEST] for part, _ in self._ends}
        self._ahead = {part[:FEWEST][::-1] for part, _ in self._starts}

    def scan(self, data: bytes, *, more: bool) -> tuple[list[Match], int]:
        """The matches, and from where `more` data could add one."""
        matches: list[Match] = []
        undecided = len(data)
        for dots in _DOTS.finditer(data):
            start, end = dots.span()
            if data[start - FEWEST : start] in self._ahead:
                matches += self._before(data, start)
            after = data[end : end + FEWEST]
            if after not in self._after and len(after) == FEWEST:
                continue
            for part, key in _starting_with(self._ends, after):
                # It may stop early: pytest's summary shortens a shortened line again.
                size = len(commonprefix([part, data[end : end + len(part)]]))  # noqa: RUF071
                if more and size < len(part) and end + size == len(data):
                    undecided = min(undecided, end)
                elif size >= FEWEST:
                    matches.append(Match(end, end + size, key))
        if more and (last_dots := len(data[-2:]) - len(data[-2:].rstrip(b"."))):
            starts = (match.start for match in self._before(data, len(data) - last_dots))
            undecided = min([undecided, *starts])
        return matches, undecided

    def _before(self, data: bytes, end: int) -> Iterator[Match]:
        for part, key in _starting_with(self._starts, data[max(end - FEWEST, 0) : end][::-1]):
            if data.endswith(part[::-1], 0, end):
                yield Match(end - len(part), end, key)


def _ends(values: list[tuple[bytes, str]]) -> _Parts:
    parts = {
        (value[-size:], key)
        for value, key in values
        for size in range(FEWEST, min(len(value), MOST + 1))
    }
    # One that starts with a dot runs into the others, and is found as the next shorter one.
    return sorted(part for part in parts if not part[0].startswith(b"."))


def _starting_with(parts: _Parts, start: bytes) -> Iterator[tuple[bytes, str]]:
    index = bisect_left(parts, (start,)) if start else len(parts)
    while index < len(parts) and parts[index][0].startswith(start):
        yield parts[index]
        index += 1
