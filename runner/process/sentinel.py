"""Noticing that a runner has begun to stop the job, before its signal reaches Baton.

GitLab's Docker executor enters the container and sends SIGTERM to one process after another, from
the highest id down. It waits up to 6 seconds for each, and gives up after 10 in all. Baton is older
than its steps, so it would hear last, or never. A sentinel is an idle child with a higher id than
theirs, which hears first.
"""

import asyncio
import os
import signal
import socket
import subprocess
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from runner.process.scan import LinuxScanner, last_pid

RENEW_SECONDS = 0.25
KEPT = 12  # the runner lists the ids once, so one that was replaced may still be next in its list
RUNNER_PAUSE = 1.5  # it waits a second before it signals the next process
RUNNER_LIMIT = 10.0
SHORT_STEP = 1.0


class Sentinels:
    """Calls `on_stop` once, when one of them dies of SIGTERM. Only for Linux."""

    def __init__(self, on_stop: Callable[[], None]) -> None:
        self._on_stop = on_stop
        self._loop = asyncio.get_running_loop()
        self._children: deque[tuple[subprocess.Popen[bytes], socket.socket]] = deque()
        self._began = _since_boot()
        self._renew()

    def close(self) -> None:
        self._timer.cancel()
        while self._children:
            self._end_oldest()

    async def wait_for_stop(self, step_seconds: float) -> None:
        """After a failure, give a stop that may have caused it the time to reach a sentinel.

        A process that was younger than every sentinel is signalled before them. A short step does
        not wait without cause, since a fan-out may have thousands that fail.
        """
        if step_seconds >= SHORT_STEP:
            await asyncio.sleep(RUNNER_PAUSE)
        while self._container_was_entered():
            await asyncio.sleep(RENEW_SECONDS)

    def _container_was_entered(self) -> bool:
        """Whether a process has just come from outside, as `docker exec` does. It has no parent."""
        since = max(self._began, _since_boot() - RUNNER_LIMIT) * os.sysconf("SC_CLK_TCK")
        return any(not seen.parent and seen.born > since for seen in LinuxScanner().take(0, None))

    def _renew(self) -> None:
        self._timer = self._loop.call_later(RENEW_SECONDS, self._renew)
        with suppress(OSError):  # with no room for a process, the older ones must do
            if not self._children or self._children[-1][0].pid != last_pid():
                self._start_one()
        if len(self._children) > KEPT:
            self._end_oldest()

    def _start_one(self) -> None:
        ours, theirs = socket.socketpair()  # each side sees the other's end, however it comes
        with theirs:
            child = subprocess.Popen(
                ["/bin/sh", "-c", "read _", "baton-sentinel"],
                cwd="/",
                env={},
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._children.append((child, ours))
        self._loop.add_reader(ours, self._ended, child, ours)

    def _ended(self, child: subprocess.Popen[bytes], line: socket.socket) -> None:
        self._loop.remove_reader(line)
        if child.wait() == -signal.SIGTERM:
            self.close()  # each of the others would cost the runner a second
            self._on_stop()

    def _end_oldest(self) -> None:
        child, line = self._children.popleft()
        self._loop.remove_reader(line)
        line.close()
        child.kill()
        child.wait()


def _since_boot() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)
