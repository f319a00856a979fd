"""Detects that a CI runner is stopping the job, before the runner's signal reaches Baton.

GitLab's Docker executor enters the container and sends SIGTERM to one process at a time, from the
highest pid down. It waits up to 6 seconds for each, and gives up after 10 in total. Baton is older
than its steps, so it would be signalled last, or never. A sentinel is an idle child with a higher
pid than the steps, so it is signalled first.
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
MAX_SENTINELS = 12  # the runner lists pids only once, so an older sentinel may be its next target
RUNNER_PAUSE = 1.5  # the runner waits a second before it signals the next process
RUNNER_LIMIT = 10.0
SHORT_STEP_SECONDS = 1.0


class Sentinels:
    """Keeps sentinels running, and calls `on_stop` once if SIGTERM kills one. Linux only."""

    def __init__(self, on_stop: Callable[[], None]) -> None:
        self._on_stop = on_stop
        self._loop = asyncio.get_running_loop()
        self._children: deque[tuple[subprocess.Popen[bytes], socket.socket]] = deque()
        self._created_at = _since_boot()
        self._renew()

    def close(self) -> None:
        self._timer.cancel()
        while self._children:
            self._kill_oldest()

    async def wait_for_stop(self, step_seconds: float) -> None:
        """After a step fails, wait in case a job stop caused it and has yet to reach a sentinel.

        A process younger than every sentinel is signalled before them. A short step waits only if
        there is a sign of a stop, since a fan-out may have thousands of failing steps.
        """
        if step_seconds >= SHORT_STEP_SECONDS:
            await asyncio.sleep(RUNNER_PAUSE)
        while self._container_was_entered():
            await asyncio.sleep(RENEW_SECONDS)

    def _container_was_entered(self) -> bool:
        """Return whether a process without a parent just started, as under `docker exec`."""
        since = max(self._created_at, _since_boot() - RUNNER_LIMIT) * os.sysconf("SC_CLK_TCK")
        processes = LinuxScanner().scan(0, None)
        return any(not process.parent and process.start_time > since for process in processes)

    def _renew(self) -> None:
        self._timer = self._loop.call_later(RENEW_SECONDS, self._renew)
        with suppress(OSError):  # if no process can be started, rely on the older ones
            if not self._children or self._children[-1][0].pid != last_pid():
                self._start_one()
        if len(self._children) > MAX_SENTINELS:
            self._kill_oldest()

    def _start_one(self) -> None:
        parent_end, child_end = socket.socketpair()  # each side gets EOF when the other exits
        with child_end:
            child = subprocess.Popen(
                ["/bin/sh", "-c", "read _", "baton-sentinel"],
                cwd="/",
                env={},
                stdin=child_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._children.append((child, parent_end))
        self._loop.add_reader(parent_end, self._on_exit, child, parent_end)

    def _on_exit(self, child: subprocess.Popen[bytes], connection: socket.socket) -> None:
        self._loop.remove_reader(connection)
        if child.wait() == -signal.SIGTERM:
            self.close()  # each of the others would cost the runner a second
            self._on_stop()

    def _kill_oldest(self) -> None:
        child, connection = self._children.popleft()
        self._loop.remove_reader(connection)
        connection.close()
        child.kill()
        child.wait()


def _since_boot() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)
