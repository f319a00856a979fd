"""Finds secrets that a program has truncated with `...`, as test runners do in their reports."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from os.path import commonprefix

from runner.secrets.encodings import Match

MIN_FRAGMENT = 8  # a shorter fragment could occur in ordinary text
MAX_FRAGMENT = 256  # pytest keeps at most 240 bytes
_DOTS = re.compile(rb"\.\.\.+")

_Fragments = list[tuple[bytes, str]]  # sorted (fragment, secret name) pairs


class TruncatedSearch:
    """Matches a secret's prefix just before the dots, or a later part just after them."""

    def __init__(self, secrets: Iterable[tuple[str, str]]) -> None:
        values = [(value.strip().encode(errors="surrogatepass"), name) for name, value in secrets]
        self._suffixes = _suffixes(values)
        self._prefixes = _suffixes([(value[::-1], name) for value, name in values])  # reversed
        # The bytes that can be adjacent to the dots. These sets rule out most dots cheaply.
        self._after_dots = {part[:MIN_FRAGMENT] for part, _ in self._suffixes}
        self._before_dots = {part[:MIN_FRAGMENT][::-1] for part, _ in self._prefixes}

    def scan(self, data: bytes, *, more: bool) -> tuple[list[Match], int]:
        """Return the matches, and the offset from which `more` data could complete another."""
        matches: list[Match] = []
        undecided = len(data)
        for dots in _DOTS.finditer(data):
            start, end = dots.span()
            if data[start - MIN_FRAGMENT : start] in self._before_dots:
                matches += self._prefix_matches(data, start)
            after = data[end : end + MIN_FRAGMENT]
            if after not in self._after_dots and len(after) == MIN_FRAGMENT:
                continue
            for part, name in _starting_with(self._suffixes, after):
                # The match may end early: pytest's summary truncates a truncated line again.
                size = len(commonprefix([part, data[end : end + len(part)]]))  # noqa: RUF071
                if more and size < len(part) and end + size == len(data):
                    undecided = min(undecided, end)
                elif size >= MIN_FRAGMENT:
                    matches.append(Match(end, end + size, name))
        if more and (last_dots := len(data[-2:]) - len(data[-2:].rstrip(b"."))):
            starts = (match.start for match in self._prefix_matches(data, len(data) - last_dots))
            undecided = min([undecided, *starts])
        return matches, undecided

    def _prefix_matches(self, data: bytes, end: int) -> Iterator[Match]:
        reversed_tail = data[max(end - MIN_FRAGMENT, 0) : end][::-1]
        for part, name in _starting_with(self._prefixes, reversed_tail):
            if data.endswith(part[::-1], 0, end):
                yield Match(end - len(part), end, name)


def _suffixes(values: list[tuple[bytes, str]]) -> _Fragments:
    parts = {
        (value[-size:], name)
        for value, name in values
        for size in range(MIN_FRAGMENT, min(len(value), MAX_FRAGMENT + 1))
    }
    # A leading dot merges with the ellipsis, so the next shorter suffix matches instead.
    return sorted(part for part in parts if not part[0].startswith(b"."))


def _starting_with(parts: _Fragments, start: bytes) -> Iterator[tuple[bytes, str]]:
    index = bisect_left(parts, (start,)) if start else len(parts)
    while index < len(parts) and parts[index][0].startswith(start):
        yield parts[index]
        index += 1
