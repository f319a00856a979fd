"""Finds secrets, and the starts of secrets, in bytes."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from itertools import accumulate, product

from ahocorasick_rs import BytesAhoCorasick, Implementation

from runner.secrets.control_chars import origins, seen
from runner.secrets.encodings import BREAKS, Encoding, Match, spellings
from runner.secrets.truncated import Shortened

# The automaton knows only the start of each spelling, so that a long secret is as cheap as a short.
ANCHOR = 16
# It reads only every few bytes of the data, as long as that shows it this many of each anchor.
SAMPLED = 4
MOST_UNSEEN = 2**14  # bytes of colour codes inside one secret that are waited for


class Search:
    """Secrets can be added at any time, and streams that are under way then find them too."""

    def __init__(self, secrets: list[tuple[str, str]], *, shortened: bool) -> None:
        self._secrets = secrets  # the caller's list, which only grows
        self._shortened = shortened
        self._batches: list[tuple[int, _Batch]] = []  # each with where in the list it starts
        self._built = 0

    def scan(self, data: bytes, *, more: bool) -> tuple[list[Match], int]:
        """The matches, as it is and as it reads; and from where `more` data could add one."""
        if self._built < len(self._secrets):
            self._build()
        found = [batch.scan(data, more=more) for _, batch in self._batches]
        undecided = min((each for _, each in found), default=len(data))
        return [match for matches, _ in found for match in matches], undecided

    def _build(self) -> None:
        # A batch is built again only to grow by half, so adding n secrets costs n log n.
        start, self._built = self._built, len(self._secrets)
        while self._batches and start - self._batches[-1][0] <= 2 * (self._built - start):
            start = self._batches.pop()[0]
        self._batches.append((start, _Batch(self._secrets[start:], self._shortened)))


class _Batch:
    """One pass over the data less its line breaks serves LF, CRLF and wrapped base64 alike."""

    def __init__(self, secrets: list[tuple[str, str]], shortened: bool) -> None:
        self._shortened = Shortened(secrets) if shortened else None
        by_anchor: defaultdict[bytes, list[Encoding]] = defaultdict(list)
        for key, value in secrets:
            for spelling in set(spellings(key, value)):
                by_anchor[spelling.text[:ANCHOR]].append(spelling)
        self._anchors = sorted(by_anchor)
        self._spellings = [by_anchor[anchor] for anchor in self._anchors]
        self._slack = max((each.slack for group in self._spellings for each in group), default=0)
        self._stride = max(min(map(len, self._anchors), default=0) // SAMPLED, 1)
        self._samples = list(product(range(len(self._anchors)), range(self._stride)))
        self._automaton = BytesAhoCorasick(
            [self._anchors[anchor][skip :: self._stride] for anchor, skip in self._samples],
            implementation=Implementation.DFA,
        )

    def scan(self, data: bytes, *, more: bool) -> tuple[list[Match], int]:
        matches, undecided = self._scan(data, more)
        if len(visible := seen(data)) == len(data):
            return matches, undecided
        hidden, open_from = self._scan(visible, more)
        if hidden:
            ends = origins(data, visible, [at for m in hidden for at in (m.start, m.end - 1)])
            matches += (
                Match(ends[2 * n], ends[2 * n + 1] + 1, m.key) for n, m in enumerate(hidden)
            )
        if open_from < len(visible):
            [start] = origins(data, visible, [open_from])
            if (len(data) - start) - (len(visible) - open_from) <= MOST_UNSEEN:
                undecided = min(undecided, start)
        return matches, undecided

    def _scan(self, data: bytes, more: bool) -> tuple[list[Match], int]:
        flat = data.replace(b"\n", b"").replace(b"\r", b"")
        undecided = self._short_start(data) if more else len(data)
        matches: list[Match] = []
        if self._shortened:
            matches, open_from = self._shortened.scan(data, more=more)
            undecided = min(undecided, open_from)
        hits = self._anchors_in(flat)
        if not hits:
            return matches, undecided

        line_ends = list(accumulate(map(len, data.replace(b"\r", b"\n").split(b"\n"))))
        for anchor, at in hits:
            start = at + bisect_right(line_ends, at)
            for spelling in self._spellings[anchor]:
                last = at + len(spelling.text) - 1
                if flat.startswith(spelling.text, at):
                    end = last + bisect_right(line_ends, last) + 1
                    if end - start == len(spelling.text) or spelling.allows_breaks(
                        data, start, end
                    ):
                        matches.append(Match(start, end, spelling.key))
                elif (
                    more
                    and last >= len(flat)
                    and spelling.text.startswith(flat[at:])
                    and spelling.allows_breaks(data, start, len(data))
                ):
                    undecided = min(undecided, start)
        return matches, undecided

    def _anchors_in(self, flat: bytes) -> list[tuple[int, int]]:
        """Each anchor that occurs, and where."""
        stride, hits = self._stride, []
        found = self._automaton.find_matches_as_indexes(flat[::stride], overlapping=True)
        for sample, place, _ in found:
            anchor, skip = self._samples[sample]
            at = place * stride - skip
            if at >= 0 and flat.startswith(self._anchors[anchor], at):
                hits.append((anchor, at))
        return hits

    def _short_start(self, data: bytes) -> int:
        """Where the data ends in the start of a spelling, too short for the automaton to see."""
        earliest = size = len(data)
        tail = b""
        for start in range(size - 1, max(size - ANCHOR - self._slack, 0) - 1, -1):
            if data[start] in BREAKS:
                continue
            tail = data[start : start + 1] + tail
            if len(tail) == ANCHOR:
                break
            index = bisect_left(self._anchors, tail)
            while index < len(self._anchors) and self._anchors[index].startswith(tail):
                if any(
                    len(spelling.text) > len(tail) and spelling.allows_breaks(data, start, size)
                    for spelling in self._spellings[index]
                ):
                    earliest = start
                    break
                index += 1
        return earliest
