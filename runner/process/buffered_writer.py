"""Writing to a reader that may stall or go away, with no wait and in bounded memory."""

import os
import select
import threading
import time
from collections import deque

CAPACITY = 32 * 2**20
_OVERHEAD = 64  # what a waiting piece costs beyond its bytes
_BATCH = 2**18
_GAP = b"\nbaton: %d bytes are left out here, since they were not read in time. See `baton logs`.\n"


class BufferedWriter:
    """A thread does the writing, because making the descriptor non-blocking would also change it
    for every process that shares it. Past `CAPACITY`, the oldest lines that wait are dropped."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._waiting: deque[bytes] = deque()
        self._size = self._dropped = 0
        self._in_dropped_line = self._writing = self._closed = False
        self._moved = time.monotonic()  # when the reader last took something, or had nothing to
        self._change = threading.Condition()
        threading.Thread(target=self._pump, daemon=True).start()

    def write(self, data: bytes) -> None:
        with self._change:
            if self._closed:
                return
            if self._idle():
                self._moved = time.monotonic()
            self._waiting.append(data)
            self._size += len(data) + _OVERHEAD
            # Whole lines: the rest of one could read as a command to a CI runner.
            while self._waiting and (self._size > CAPACITY or self._in_dropped_line):
                lost = self._take()
                self._dropped += len(lost)
                self._in_dropped_line = not lost.endswith(b"\n")
            self._change.notify_all()

    def has_room(self, size: int) -> bool:
        return self._size + size + _OVERHEAD <= CAPACITY

    def drain(self, stall: float = float("inf"), at_most: float = float("inf")) -> bool:
        """Whether all is written. It waits `at_most`, and until nothing has moved for `stall`."""
        deadline = time.monotonic() + at_most
        with self._change:
            while not self._idle():
                if (left := min(self._moved + stall, deadline) - time.monotonic()) <= 0:
                    return False
                self._change.wait(min(left, 1))
        return True

    def close(self) -> None:
        """Drop what waits."""
        with self._change:
            self._closed = True
            self._waiting.clear()
            self._size = self._dropped = 0
            self._change.notify_all()

    def _idle(self) -> bool:
        return not (self._waiting or self._dropped or self._writing)

    def _take(self) -> bytes:
        self._size -= len(self._waiting[0]) + _OVERHEAD
        return self._waiting.popleft()

    def _pump(self) -> None:
        while (batch := self._next_batch()) is not None:
            rest = memoryview(batch)
            while rest:
                try:
                    rest = rest[os.write(self._fd, rest[:_BATCH]) :]
                    self._moved = time.monotonic()
                except BlockingIOError:  # another process made it non-blocking
                    select.select([], [self._fd], [])
                except OSError:  # the reader has gone
                    self.close()
                    break

    def _next_batch(self) -> bytearray | None:
        with self._change:
            self._writing = False
            self._change.notify_all()
            self._change.wait_for(lambda: self._closed or not self._idle())
            if self._closed:
                return None
            batch = bytearray(_GAP % self._dropped if self._dropped else b"")
            self._dropped, self._writing = 0, True
            while self._waiting and len(batch) < _BATCH:
                batch += self._take()
            return batch
