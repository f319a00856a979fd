"""Masking output that comes in pieces, from one stream or from two that are shown as one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from runner.secrets.encodings import WRAP, Match, in_order

if TYPE_CHECKING:
    from runner.secrets.search import Search

CONTEXT = 8 * WRAP  # a line of wrapped base64, with room for colour codes


class MaskStream:
    """Masks data that comes in pieces. How it is cut makes no difference to the result."""

    def __init__(self, search: Callable[[], Search | None]) -> None:
        self.found: set[str] = set()
        self._search = search
        self._kept = b""  # a little that is decided, to tell wrapped base64 by; then all the rest
        self._decided = 0  # every match that starts before this has been dealt with
        self._sent = 0  # all before this has gone out, as itself or as a label
        self._last_key = ""
        self._parts: list[Match] = []  # of secrets whose other parts are in another stream

    @property
    def held(self) -> bytes:
        return self._kept[self._decided :]

    def feed(self, data: bytes, parts: Sequence[Match] = (), hold: int = 0) -> bytes:
        """All that is safe to show: only what may be the start of a secret is held back.

        `parts` are masked as well, and the last `hold` bytes held. Both count from the end.
        """
        end = len(self._kept) + len(data)
        self._parts += (part.moved(end) for part in parts)
        return self._mask(data, more=True, hold=hold)

    def finish(self, data: bytes = b"") -> bytes:
        return self._mask(data, more=False, hold=0)

    def _mask(self, data: bytes, *, more: bool, hold: int) -> bytes:
        if not (search := self._search()):
            return data
        data = self._kept + data
        matches, undecided = search.scan(data, more=more)
        undecided = max(min(undecided, len(data) - hold), self._decided)
        pieces: list[bytes] = []
        sent = self._sent
        for start, end, key in in_order(matches + self._parts):
            if not self._decided <= start < undecided:
                continue
            self.found.add(key)
            if end <= sent:
                continue
            if start >= sent or key != self._last_key:
                pieces += data[sent:start], f"<REDACTED:{key}>".encode(errors="replace")
            sent, self._last_key = end, key
        pieces.append(data[sent:undecided])
        dropped = max(undecided - CONTEXT, 0)
        self._kept = data[dropped:]
        self._decided = undecided - dropped
        self._sent = max(sent, undecided) - dropped
        self._parts = [part.moved(-dropped) for part in self._parts if part.start >= undecided]
        return b"".join(pieces)


Piece = tuple[int, bytes]  # the stream, 0 or 1, and some of its data


class MaskPair:
    """Standard output and error. A secret is found in each alone, and in both as they came."""

    def __init__(self, search: Callable[[], Search | None]) -> None:
        self._search = search
        self._streams = (MaskStream(search), MaskStream(search))
        self._open: list[Piece] = []  # the last that came, as far as it may be a secret's start

    def feed(self, stream: int, data: bytes) -> list[Piece]:
        """What is now safe to show, of either stream."""
        if any(source != stream for source, _ in self._open) and (search := self._search()):
            return self._join(search, stream, data)
        safe = self._streams[stream].feed(data)
        unbroken = len(data) + sum(len(piece) for _, piece in self._open)
        held = self._streams[stream].held
        self._open = [(stream, held[-unbroken:])] if held and unbroken else []
        return [(stream, safe)]

    def finish(self) -> list[Piece]:
        return [(index, stream.finish()) for index, stream in enumerate(self._streams)]

    def _join(self, search: Search, stream: int, data: bytes) -> list[Piece]:
        pieces, self._open = [*self._open, (stream, data)], []
        joined = b"".join(piece for _, piece in pieces)
        matches, undecided = search.scan(joined, more=True)
        crossing = [match for match in matches if match.start < len(joined) - len(data)]
        parts: tuple[list[Match], list[Match]] = ([], [])
        later, hold, end = [0, 0], [0, 0], len(joined)
        for source, piece in reversed(pieces):
            start = end - len(piece)
            for first, last, key in crossing:
                if first < end and last > start:
                    part = Match(max(first, start), min(last, end), key)
                    parts[source].append(part.moved(-end - later[source]))
            if rest := joined[max(undecided, start) : end]:
                self._open.insert(0, (source, rest))
                hold[source] += len(rest)
            later[source] += len(piece)
            end = start
        return [
            (index, self._streams[index].feed(new, parts[index], hold[index]))
            for index, new in ((1 - stream, b""), (stream, data))
        ]
