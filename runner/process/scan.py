"""Finds a step's descendants in the process table, by a mark that they all inherit."""

import os
import resource
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple, Protocol

RLIMIT_LOCKS = 10  # inherited by children, but not enforced since Linux 2.4
MARK_VARIABLE = "BATON_PROCESS_MARK"
MAX_PID_RANGE = 512
SHORT_STEP_SECONDS = 1.0  # too short for pids to wrap around
MAX_PASSES = 4


class ProcessInfo(NamedTuple):
    pid: int
    start_time: float
    parent: int
    group: int
    session: int
    marked: bool
    is_bubblewrap: bool = False

    @property
    def identity(self) -> tuple[int, float]:
        return self.pid, self.start_time  # unique even after the pid is reused


class ProcessStart(NamedTuple):
    pid: int
    clock: float  # time.monotonic()


class ProcessScanner(Protocol):
    @contextmanager
    def marking(self, mark: int, env: Mapping[str, str]) -> Iterator[Mapping[str, str]]:
        """Mark any process that is started in this block with the yielded environment."""

    def scan(self, mark: int, since: ProcessStart | None) -> list[ProcessInfo]:
        """List live processes, including at least all that started at or after `since`."""

    def start_time(self, pid: int) -> float | None:
        """Return a process's start time, or None if the mark is enough to find it again."""

    def is_alive(self, process: ProcessInfo) -> bool:
        """Return whether the process is still running, and its pid has not been reused."""


class LinuxScanner:
    """Marks with a resource limit, which survives setsid, `env -i` and a changed process title."""

    @contextmanager
    def marking(self, mark: int, env: Mapping[str, str]) -> Iterator[Mapping[str, str]]:
        before = resource.getrlimit(RLIMIT_LOCKS)
        resource.setrlimit(RLIMIT_LOCKS, (mark, before[1]))
        try:
            yield env
        finally:
            resource.setrlimit(RLIMIT_LOCKS, before)

    def scan(self, mark: int, since: ProcessStart | None) -> list[ProcessInfo]:
        # Pids are assigned in order, so a short step's descendants lie in a small range.
        last = last_pid()
        pids: Iterable[int]
        is_recent = since and time.monotonic() - since.clock < SHORT_STEP_SECONDS
        if since and is_recent and 0 <= last - since.pid < MAX_PID_RANGE:
            pids = range(since.pid, last + 1)
        else:
            pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]  # noqa: PTH208
        found: list[ProcessInfo] = []
        for _ in range(MAX_PASSES):  # a daemon may fork and exit during the scan
            found += filter(None, (_read_process(pid, mark) for pid in pids))
            first, last = last + 1, last_pid()
            if not (pids := range(first, last + 1)[:MAX_PID_RANGE]):
                break
        return found

    def start_time(self, pid: int) -> float | None:
        return None

    def is_alive(self, process: ProcessInfo) -> bool:
        current = _read_process(process.pid, 0)
        return current is not None and current.start_time == process.start_time


class PortableScanner:
    """Marks with an environment variable, which a process can unset."""

    @contextmanager
    def marking(self, mark: int, env: Mapping[str, str]) -> Iterator[Mapping[str, str]]:
        yield {**env, MARK_VARIABLE: str(mark)}

    def scan(self, mark: int, since: ProcessStart | None) -> list[ProcessInfo]:
        import psutil

        # Start times are coarse and the wall clock drifts, so allow a minute's margin.
        oldest = time.time() - (time.monotonic() - since.clock) - 60 if since else 0
        found = []
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                start_time = process.create_time()
                if start_time < oldest or process.status() == psutil.STATUS_ZOMBIE:
                    continue
                marked = False
                with suppress(psutil.Error):  # an exiting process has no environment
                    marked = process.environ().get(MARK_VARIABLE) == str(mark)
                group, session = os.getpgid(pid), os.getsid(pid)
                found.append(ProcessInfo(pid, start_time, process.ppid(), group, session, marked))
        return found

    def start_time(self, pid: int) -> float | None:
        import psutil

        try:
            return psutil.Process(pid).create_time()
        except psutil.Error:
            return None

    def is_alive(self, process: ProcessInfo) -> bool:
        return self.start_time(process.pid) == process.start_time


@cache
def local_scanner() -> ProcessScanner:
    if sys.platform == "linux" and resource.getrlimit(RLIMIT_LOCKS)[1] == resource.RLIM_INFINITY:
        return LinuxScanner()
    return PortableScanner()


def last_pid() -> int:
    return int(_read("/proc/loadavg").split()[-1])


def _read_process(pid: int, mark: int) -> ProcessInfo | None:
    try:
        name, _, fields = _read(f"/proc/{pid}/stat").rpartition(b")")
        stat = fields.split()  # from field 3 of proc(5)
        is_thread = stat[35] == b"-1"
        is_dead = stat[0] in b"ZX" and int(stat[17]) <= 1
        if is_thread or is_dead:
            return None
        marked = b"%-25s %d " % (b"Max file locks", mark) in _read(f"/proc/{pid}/limits")
    except (OSError, IndexError):
        return None
    parent, group, session = map(int, stat[1:4])
    return ProcessInfo(pid, int(stat[19]), parent, group, session, marked, name.endswith(b"(bwrap"))


def _read(path: str) -> bytes:
    fd = os.open(path, os.O_RDONLY)  # a fifth of the cost of Path.read_bytes
    try:
        return os.read(fd, 4096)
    finally:
        os.close(fd)
