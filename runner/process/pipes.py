"""A child's pipes and its exit, watched by the event loop with no thread.

asyncio's own subprocesses take a thread each before Python 3.12, and do not report an exit
until every process that inherited the pipes has closed them.
"""

import asyncio
import os
from collections.abc import Callable
from typing import Self

CHUNK = 1 << 16  # one read for each turn of the loop, so that a flood starves nothing
PIPE_CAPACITY = 1 << 20  # the most that a pipe can be made to hold
LONGEST_POLL = 0.02


class Pipes:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._sinks: dict[int, Callable[[bytes], None]] = {}
        self._input: int | None = None
        self._child_ends: list[int] = []
        self._failure: Exception | None = None
        self._changed = asyncio.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_child_ends()
        self._close_input()
        for fd in list(self._sinks):
            self._close_output(fd)

    def collect(self, sink: Callable[[bytes], None]) -> int:
        """A descriptor for the child to write to."""
        ours, theirs = os.pipe()
        os.set_blocking(ours, False)
        self._child_ends.append(theirs)
        self._sinks[ours] = sink
        return theirs

    def feed(self, data: bytes) -> int:
        """A descriptor for the child to read `data` from."""
        theirs, self._input = os.pipe()
        os.set_blocking(self._input, False)
        self._child_ends.append(theirs)
        self._unsent = memoryview(data)
        self._loop.add_writer(self._input, self._write, self._input)
        return theirs

    def started(self) -> None:
        """Begin to read. It is put off until now, when the child is busy starting."""
        self._close_child_ends()
        for fd in self._sinks:
            self._loop.add_reader(fd, self._read, fd, CHUNK)

    async def until_exit(self, pid: int) -> None:
        """The child is left unreaped, so that no other process can be given its id."""
        try:
            exited = getattr(os, "pidfd_open")(pid)  # noqa: B009 (Linux only)
        except (AttributeError, OSError):
            await self._poll(pid)
            return
        self._loop.add_reader(exited, self._changed.set)
        try:
            while not _has_exited(pid):
                await self._change()
        finally:
            self._loop.remove_reader(exited)
            os.close(exited)

    async def until_closed(self, seconds: float) -> None:
        deadline = self._loop.time() + seconds
        while self._sinks and (left := deadline - self._loop.time()) > 0:
            await self._change_within(left)

    def drain(self) -> None:
        """Pass on what the pipes hold now, without waiting for whoever still has them open."""
        for fd in list(self._sinks):
            self._read(fd, PIPE_CAPACITY)

    def check(self) -> None:
        """Raise what a sink raised."""
        if self._failure:
            raise self._failure

    async def _poll(self, pid: int) -> None:
        began = self._loop.time()
        while not _has_exited(pid):
            await self._change_within(min((self._loop.time() - began) / 4, LONGEST_POLL))

    async def _change(self) -> None:
        await self._changed.wait()
        self._changed.clear()
        self.check()

    async def _change_within(self, seconds: float) -> None:
        timer = self._loop.call_later(seconds, self._changed.set)
        try:
            await self._change()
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
        elif not self._failure:
            try:
                self._sinks[fd](data)
            except Exception as error:
                self._failure = error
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
