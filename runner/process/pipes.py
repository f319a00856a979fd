"""Reads and writes a child's pipes and waits for its exit, on the event loop.

asyncio's own subprocesses need a thread each before Python 3.12, and do not report an exit until
every process that inherited the pipes has closed them.
"""

import asyncio
import os
from collections.abc import Callable
from typing import Self

CHUNK = 1 << 16  # one read per event loop iteration, so heavy output starves no other task
PIPE_CAPACITY = 1 << 20  # the largest size that a pipe can be given
MAX_POLL_INTERVAL = 0.02


class Pipes:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._sinks: dict[int, Callable[[bytes], None]] = {}
        self._input: int | None = None
        self._child_ends: list[int] = []
        self._sink_error: Exception | None = None
        self._changed = asyncio.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_child_ends()
        self._close_input()
        for fd in list(self._sinks):
            self._close_output(fd)

    def collect(self, sink: Callable[[bytes], None]) -> int:
        """Return a descriptor for the child to write to. Its output is passed to `sink`."""
        parent_end, child_end = os.pipe()
        os.set_blocking(parent_end, False)
        self._child_ends.append(child_end)
        self._sinks[parent_end] = sink
        return child_end

    def feed(self, data: bytes) -> int:
        """Return a descriptor from which the child can read `data`."""
        child_end, self._input = os.pipe()
        os.set_blocking(self._input, False)
        self._child_ends.append(child_end)
        self._unsent = memoryview(data)
        self._loop.add_writer(self._input, self._write, self._input)
        return child_end

    def start_reading(self) -> None:
        """Start reading. Call it after the spawn, so that it overlaps with the child's start-up."""
        self._close_child_ends()
        for fd in self._sinks:
            self._loop.add_reader(fd, self._read, fd, CHUNK)

    async def until_exit(self, pid: int) -> None:
        """Wait for the child to exit. It is not reaped, so its pid cannot be reused yet."""
        try:
            pidfd = getattr(os, "pidfd_open")(pid)  # noqa: B009 (Linux only)
        except (AttributeError, OSError):
            start = self._loop.time()
            while not _has_exited(pid):
                await self._wait_at_most(min((self._loop.time() - start) / 4, MAX_POLL_INTERVAL))
            return
        self._loop.add_reader(pidfd, self._changed.set)
        try:
            while not _has_exited(pid):
                await self._wait_for_change()
        finally:
            self._loop.remove_reader(pidfd)
            os.close(pidfd)

    async def until_closed(self, seconds: float) -> None:
        deadline = self._loop.time() + seconds
        while self._sinks and (remaining := deadline - self._loop.time()) > 0:
            await self._wait_at_most(remaining)

    def drain(self) -> None:
        """Read what the pipes hold now, without waiting for the writers to close them."""
        for fd in list(self._sinks):
            self._read(fd, PIPE_CAPACITY)

    def discard_output(self) -> None:
        """Keep reading, so that a writer neither blocks nor gets SIGPIPE, but call no sink."""
        self._sinks = {fd: lambda data: None for fd in self._sinks}

    def raise_sink_error(self) -> None:
        """Re-raise the exception that a sink raised, if any."""
        if self._sink_error:
            raise self._sink_error

    async def _wait_for_change(self) -> None:
        await self._changed.wait()
        self._changed.clear()
        self.raise_sink_error()

    async def _wait_at_most(self, seconds: float) -> None:
        timer = self._loop.call_later(seconds, self._changed.set)
        try:
            await self._wait_for_change()
        finally:
            timer.cancel()

    def _read(self, fd: int, size: int) -> None:
        try:
            data = os.read(fd, size)
        except BlockingIOError:
            return
        if not data:
            self._close_output(fd)
            if not self._sinks:
                self._changed.set()
        elif not self._sink_error:
            try:
                self._sinks[fd](data)
            except Exception as error:
                self._sink_error = error
                self._changed.set()

    def _write(self, fd: int) -> None:
        try:
            self._unsent = self._unsent[os.write(fd, self._unsent[:CHUNK]) :]
        except BlockingIOError:
            return
        except BrokenPipeError:  # a child need not read its input
            self._unsent = self._unsent[:0]
        if not self._unsent:
            self._close_input()

    def _close_child_ends(self) -> None:
        while self._child_ends:
            os.close(self._child_ends.pop())

    def _close_input(self) -> None:
        if self._input is not None:
            self._loop.remove_writer(self._input)
            os.close(self._input)
            self._input = None

    def _close_output(self, fd: int) -> None:
        self._loop.remove_reader(fd)
        os.close(fd)
        del self._sinks[fd]


def _has_exited(pid: int) -> bool:
    if waitid := getattr(os, "waitid", None):  # macOS has it from Python 3.13
        try:
            return waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        except ChildProcessError:  # with SIGCHLD ignored, the system reaps it
            return True
    import psutil

    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
