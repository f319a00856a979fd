"""Non-blocking output, in bounded memory, to a reader that may stall or disconnect."""

import os
import select
import threading
import time
from collections import deque

CAPACITY = 32 * 2**20
_OVERHEAD = 64  # the memory that a queued chunk uses beyond its data
_BATCH_SIZE = 2**18
_NOTICE = (
    b"\nbaton: %d bytes are left out here, since they were not read in time. See `baton logs`.\n"
)


class BufferedWriter:
    """Writes from a thread, because O_NONBLOCK would affect every process that shares the
    descriptor. When the queue exceeds `CAPACITY`, its oldest lines are dropped."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._queue: deque[bytes] = deque()
        self._size = self._dropped = 0
        self._in_dropped_line = self._writing = self._closed = False
        self._last_progress = time.monotonic()  # reset by each write, and after idling
        self._changed = threading.Condition()
        threading.Thread(target=self._write_loop, daemon=True).start()

    def write(self, data: bytes) -> None:
        with self._changed:
            if self._closed:
                return
            if self._is_idle():
                self._last_progress = time.monotonic()
            self._queue.append(data)
            self._size += len(data) + _OVERHEAD
            # Drop whole lines: a CI runner could interpret the rest of a line as a command.
            while self._queue and (self._size > CAPACITY or self._in_dropped_line):
                lost = self._dequeue()
                self._dropped += len(lost)
                self._in_dropped_line = not lost.endswith(b"\n")
            self._changed.notify_all()

    def has_room(self, size: int) -> bool:
        return self._size + size + _OVERHEAD <= CAPACITY

    def drain(self, stall: float = float("inf"), at_most: float = float("inf")) -> bool:
        """Return whether all is written within `at_most` seconds, with no pause over `stall`."""
        deadline = time.monotonic() + at_most
        with self._changed:
            while not self._is_idle():
                remaining = min(self._last_progress + stall, deadline) - time.monotonic()
                if remaining <= 0:
                    return False
                self._changed.wait(min(remaining, 1))
        return True

    def close(self) -> None:
        """Discard the queued data and stop the thread."""
        with self._changed:
            self._closed = True
            self._queue.clear()
            self._size = self._dropped = 0
            self._changed.notify_all()

    def _is_idle(self) -> bool:
        return not (self._queue or self._dropped or self._writing)

    def _dequeue(self) -> bytes:
        self._size -= len(self._queue[0]) + _OVERHEAD
        return self._queue.popleft()

    def _write_loop(self) -> None:
        while (batch := self._next_batch()) is not None:
            rest = memoryview(batch)
            while rest:
                try:
                    rest = rest[os.write(self._fd, rest[:_BATCH_SIZE]) :]
                    self._last_progress = time.monotonic()
                except BlockingIOError:  # another process made it non-blocking
                    select.select([], [self._fd], [])
                except OSError:  # the reader closed its end
                    self.close()
                    break

    def _next_batch(self) -> bytearray | None:
        with self._changed:
            self._writing = False
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._closed or not self._is_idle())
            if self._closed:
                return None
            batch = bytearray(_NOTICE % self._dropped if self._dropped else b"")
            self._dropped, self._writing = 0, True
            while self._queue and len(batch) < _BATCH_SIZE:
                batch += self._dequeue()
            return batch
