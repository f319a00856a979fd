"""Searches bytes for secrets in every encoding, and for a partial secret at the end of a chunk."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from itertools import accumulate, chain, product

from ahocorasick_rs import BytesAhoCorasick, Implementation

from runner.secrets.control_chars import original_offsets, strip_controls
from runner.secrets.encodings import BREAKS, Encoding, Match, encodings_of
from runner.secrets.truncated import TruncatedSearch

# The automaton holds only this prefix of each encoding, so long secrets cost no more than short.
ANCHOR_LENGTH = 16
# It reads every nth byte of the data, with n chosen so that it sees this many bytes of an anchor.
MIN_SAMPLES = 4
MAX_CONTROL_BYTES = 2**14  # the most bytes of colour codes to buffer inside a partial secret


class SecretSearch:
    """An index of a growing list of secrets. Open streams also find those that are added later."""

    def __init__(self, secrets: list[tuple[str, str]], *, truncated: bool) -> None:
        self._secrets = secrets  # the caller's list, which only grows
        self._truncated = truncated
        self._batches: list[tuple[int, _Batch]] = []  # (index of its first secret, batch)
        self._indexed_count = 0

    def scan(self, data: bytes, *, more: bool) -> tuple[list[Match], int]:
        """Return the matches, with and without control characters, and the first undecided offset.
        If `more` data follows, it could complete a match that starts at or after that offset."""
        if self._indexed_count < len(self._secrets):
            self._build()
        found = [batch.scan(data, more=more) for _, batch in self._batches]
        undecided = min((each for _, each in found), default=len(data))
        return [match for matches, _ in found for match in matches], undecided

    def _build(self) -> None:
        # A batch is rebuilt only when it grows by half, so adding n secrets costs O(n log n).
        start, self._indexed_count = self._indexed_count, len(self._secrets)
        while self._batches and start - self._batches[-1][0] <= 2 * (self._indexed_count - start):
            start = self._batches.pop()[0]
        self._batches.append((start, _Batch(self._secrets[start:], self._truncated)))


class _Batch:
    """Searches with line breaks removed, so one pass handles LF, CRLF and wrapped base64."""

    def __init__(self, secrets: list[tuple[str, str]], truncated: bool) -> None:
        self._truncated = TruncatedSearch(secrets) if truncated else None
        by_anchor: defaultdict[bytes, list[Encoding]] = defaultdict(list)
        for name, value in secrets:
            for encoding in set(encodings_of(name, value)):
                by_anchor[encoding.text[:ANCHOR_LENGTH]].append(encoding)
        self._anchors = sorted(by_anchor)
        self._encodings = [by_anchor[anchor] for anchor in self._anchors]
        encodings = chain.from_iterable(self._encodings)
        self._max_breaks = max((each.max_breaks for each in encodings), default=0)
        self._stride = max(min(map(len, self._anchors), default=0) // MIN_SAMPLES, 1)
        self._samples = list(product(range(len(self._anchors)), range(self._stride)))
        self._automaton = BytesAhoCorasick(
            [self._anchors[anchor][skip :: self._stride] for anchor, skip in self._samples],
            implementation=Implementation.DFA,
        )

    def scan(self, data: bytes, *, more: bool) -> tuple[list[Match], int]:
        matches, undecided = self._scan(data, more)
        if len(visible := strip_controls(data)) == len(data):
            return matches, undecided
        hidden, undecided_from = self._scan(visible, more)
        if hidden:
            visible_ends = [offset for m in hidden for offset in (m.start, m.end - 1)]
            ends = original_offsets(data, visible, visible_ends)
            matches += (
                Match(ends[2 * n], ends[2 * n + 1] + 1, m.name) for n, m in enumerate(hidden)
            )
        if undecided_from < len(visible):
            [start] = original_offsets(data, visible, [undecided_from])
            if (len(data) - start) - (len(visible) - undecided_from) <= MAX_CONTROL_BYTES:
                undecided = min(undecided, start)
        return matches, undecided

    def _scan(self, data: bytes, more: bool) -> tuple[list[Match], int]:
        flat = data.replace(b"\n", b"").replace(b"\r", b"")
        undecided = self._partial_anchor_start(data) if more else len(data)
        matches: list[Match] = []
        if self._truncated:
            matches, undecided_from = self._truncated.scan(data, more=more)
            undecided = min(undecided, undecided_from)
        hits = self._anchors_in(flat)
        if not hits:
            return matches, undecided

        line_ends = list(accumulate(map(len, data.replace(b"\r", b"\n").split(b"\n"))))
        for anchor, at in hits:
            start = at + bisect_right(line_ends, at)
            for encoding in self._encodings[anchor]:
                last = at + len(encoding.text) - 1
                if flat.startswith(encoding.text, at):
                    end = last + bisect_right(line_ends, last) + 1
                    unbroken = end - start == len(encoding.text)
                    if unbroken or encoding.allows_breaks(data, start, end):
                        matches.append(Match(start, end, encoding.name))
                elif (
                    more
                    and last >= len(flat)
                    and encoding.text.startswith(flat[at:])
                    and encoding.allows_breaks(data, start, len(data))
                ):
                    undecided = min(undecided, start)
        return matches, undecided

    def _anchors_in(self, flat: bytes) -> list[tuple[int, int]]:
        """Return (anchor index, offset) for each occurrence of an anchor."""
        stride, hits = self._stride, []
        found = self._automaton.find_matches_as_indexes(flat[::stride], overlapping=True)
        for sample, sampled_offset, _ in found:
            anchor, skip = self._samples[sample]
            at = sampled_offset * stride - skip
            if at >= 0 and flat.startswith(self._anchors[anchor], at):
                hits.append((anchor, at))
        return hits

    def _partial_anchor_start(self, data: bytes) -> int:
        """Return the offset of a trailing partial secret that is shorter than an anchor."""
        earliest = size = len(data)
        tail = b""
        for start in range(size - 1, max(size - ANCHOR_LENGTH - self._max_breaks, 0) - 1, -1):
            if data[start] in BREAKS:
                continue
            tail = data[start : start + 1] + tail
            if len(tail) == ANCHOR_LENGTH:
                break
            index = bisect_left(self._anchors, tail)
            while index < len(self._anchors) and self._anchors[index].startswith(tail):
                if any(
                    len(encoding.text) > len(tail) and encoding.allows_breaks(data, start, size)
                    for encoding in self._encodings[index]
                ):
                    earliest = start
                    break
                index += 1
        return earliest
