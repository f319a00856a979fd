"""Masks chunked output, from one stream or from stdout and stderr interleaved."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from runner.secrets.encodings import WRAP, Match, sorted_matches

if TYPE_CHECKING:
    from runner.secrets.search import SecretSearch

CONTEXT_BYTES = 8 * WRAP  # a line of wrapped base64, with room for colour codes


class MaskStream:
    """Masks a stream. The result does not depend on where the chunks are split."""

    def __init__(self, search: Callable[[], SecretSearch | None]) -> None:
        self.found: set[str] = set()
        self._search = search
        self._buffer = b""  # recent context, to recognize wrapped base64, then the undecided data
        self._decided = 0  # every match that starts before this offset has been handled
        self._sent = 0  # everything before this offset has been emitted, as is or masked
        self._last_name = ""
        self._parts: list[Match] = []  # fragments of secrets that continue in the other stream

    @property
    def held(self) -> bytes:
        return self._buffer[self._decided :]

    def feed(self, data: bytes, parts: Sequence[Match] = (), hold: int = 0) -> bytes:
        """Return the masked output so far, holding back only what may be the start of a secret.

        Also mask `parts` and hold back the last `hold` bytes. Both count from the end of `data`.
        """
        end = len(self._buffer) + len(data)
        self._parts += (part.shifted(end) for part in parts)
        return self._mask(data, more=True, hold=hold)

    def finish(self, data: bytes = b"") -> bytes:
        return self._mask(data, more=False, hold=0)

    def _mask(self, data: bytes, *, more: bool, hold: int) -> bytes:
        if not (search := self._search()):
            return data
        data = self._buffer + data
        matches, undecided = search.scan(data, more=more)
        undecided = max(min(undecided, len(data) - hold), self._decided)
        pieces: list[bytes] = []
        sent = self._sent
        for start, end, name in sorted_matches(matches + self._parts):
            if not self._decided <= start < undecided:
                continue
            self.found.add(name)
            if end <= sent:
                continue
            if start >= sent or name != self._last_name:
                pieces += data[sent:start], f"<REDACTED:{name}>".encode(errors="replace")
            sent, self._last_name = end, name
        pieces.append(data[sent:undecided])
        dropped = max(undecided - CONTEXT_BYTES, 0)
        self._buffer = data[dropped:]
        self._decided = undecided - dropped
        self._sent = max(sent, undecided) - dropped
        self._parts = [part.shifted(-dropped) for part in self._parts if part.start >= undecided]
        return b"".join(pieces)


Piece = tuple[int, bytes]  # the stream's index (0 or 1) and a chunk of its data


class MaskPair:
    """Masks stdout and stderr. Finds a secret in either stream, or split across the two."""

    def __init__(self, search: Callable[[], SecretSearch | None]) -> None:
        self._search = search
        self._streams = (MaskStream(search), MaskStream(search))
        self._pending: list[Piece] = []  # the latest chunks, if they may start a secret

    def feed(self, stream: int, data: bytes) -> list[Piece]:
        """Return the output of both streams that is now safe to show."""
        if any(source != stream for source, _ in self._pending) and (search := self._search()):
            return self._feed_interleaved(search, stream, data)
        safe = self._streams[stream].feed(data)
        unbroken = len(data) + sum(len(piece) for _, piece in self._pending)
        held = self._streams[stream].held
        self._pending = [(stream, held[-unbroken:])] if held and unbroken else []
        return [(stream, safe)]

    def finish(self) -> list[Piece]:
        return [(index, stream.finish()) for index, stream in enumerate(self._streams)]

    def _feed_interleaved(self, search: SecretSearch, stream: int, data: bytes) -> list[Piece]:
        pieces, self._pending = [*self._pending, (stream, data)], []
        joined = b"".join(piece for _, piece in pieces)
        matches, undecided = search.scan(joined, more=True)
        crossing = [match for match in matches if match.start < len(joined) - len(data)]
        parts: tuple[list[Match], list[Match]] = ([], [])
        later, hold, end = [0, 0], [0, 0], len(joined)
        for source, piece in reversed(pieces):
            start = end - len(piece)
            for first, last, name in crossing:
                if first < end and last > start:
                    part = Match(max(first, start), min(last, end), name)
                    parts[source].append(part.shifted(-end - later[source]))
            if rest := joined[max(undecided, start) : end]:
                self._pending.insert(0, (source, rest))
                hold[source] += len(rest)
            later[source] += len(piece)
            end = start
        return [
            (index, self._streams[index].feed(new, parts[index], hold[index]))
            for index, new in ((1 - stream, b""), (stream, data))
        ]
