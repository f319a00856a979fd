"""Marks that a process hands down to all its descendants, and the search for them."""

import os
import resource
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple, Protocol

RLIMIT_LOCKS = 10  # Linux keeps this limit and hands it down, but has not enforced it since 2.4
MARK_VARIABLE = "BATON_PROCESS_MARK"
FEW_PIDS = 512
BRIEF = 1.0  # seconds; too short for process ids to come full circle
RECOUNTS = 4


class Seen(NamedTuple):
    pid: int
    born: float  # with the id, this names one process for good
    parent: int
    group: int
    session: int
    marked: bool
    is_bubblewrap: bool = False


class ProcessStart(NamedTuple):
    pid: int
    clock: float  # time.monotonic()


class ProcessScanner(Protocol):
    @contextmanager
    def marking(self, mark: int, env: Mapping[str, str]) -> Iterator[Mapping[str, str]]:
        """A process that starts in this block, with the environment yielded, bears the mark."""

    def take(self, mark: int, since: ProcessStart | None) -> list[Seen]:
        """Living processes: at least all those that began with `since` or after it."""

    def creation(self, pid: int) -> float | None:
        """When a process began, where its mark alone may not be enough to find it again."""

    def lives(self, seen: Seen) -> bool:
        """Whether its id still names the same process."""


class LinuxScanner:
    """The mark is a resource limit, which outlasts setsid, `env -i` and a rewritten title."""

    @contextmanager
    def marking(self, mark: int, env: Mapping[str, str]) -> Iterator[Mapping[str, str]]:
        before = resource.getrlimit(RLIMIT_LOCKS)
        resource.setrlimit(RLIMIT_LOCKS, (mark, before[1]))
        try:
            yield env
        finally:
            resource.setrlimit(RLIMIT_LOCKS, before)

    def take(self, mark: int, since: ProcessStart | None) -> list[Seen]:
        # Ids are given out in order, so a brief step's descendants lie in a short range.
        last = last_pid()
        pids: Iterable[int]
        if since and time.monotonic() - since.clock < BRIEF and 0 <= last - since.pid < FEW_PIDS:
            pids = range(since.pid, last + 1)
        else:
            pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]  # noqa: PTH208
        seen: list[Seen] = []
        for _ in range(RECOUNTS):  # a daemon may fork and exit while we look
            seen += filter(None, (_inspect(pid, mark) for pid in pids))
            first, last = last + 1, last_pid()
            if not (pids := range(first, last + 1)[:FEW_PIDS]):
                break
        return seen

    def creation(self, pid: int) -> float | None:
        return None

    def lives(self, seen: Seen) -> bool:
        now = _inspect(seen.pid, 0)
        return now is not None and now.born == seen.born


class PortableScanner:
    """The mark is an environment variable, which a process can drop."""

    @contextmanager
    def marking(self, mark: int, env: Mapping[str, str]) -> Iterator[Mapping[str, str]]:
        yield {**env, MARK_VARIABLE: str(mark)}

    def take(self, mark: int, since: ProcessStart | None) -> list[Seen]:
        import psutil

        # Birth times are coarse, and the wall clock drifts: allow a minute.
        oldest = time.time() - (time.monotonic() - since.clock) - 60 if since else 0
        seen = []
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                born = process.create_time()
                if born < oldest or process.status() == psutil.STATUS_ZOMBIE:
                    continue
                marked = False
                with suppress(psutil.Error):  # one that is exiting has none, but is not yet gone
                    marked = process.environ().get(MARK_VARIABLE) == str(mark)
                seen.append(
                    Seen(pid, born, process.ppid(), os.getpgid(pid), os.getsid(pid), marked)
                )
        return seen

    def creation(self, pid: int) -> float | None:
        import psutil

        try:
            return psutil.Process(pid).create_time()
        except psutil.Error:
            return None

    def lives(self, seen: Seen) -> bool:
        return self.creation(seen.pid) == seen.born


@cache
def local_scanner() -> ProcessScanner:
    if sys.platform == "linux" and resource.getrlimit(RLIMIT_LOCKS)[1] == resource.RLIM_INFINITY:
        return LinuxScanner()
    return PortableScanner()


def last_pid() -> int:
    return int(_read("/proc/loadavg").split()[-1])


def _inspect(pid: int, mark: int) -> Seen | None:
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
    return Seen(pid, int(stat[19]), parent, group, session, marked, name.endswith(b"(bwrap"))


def _read(path: str) -> bytes:
    fd = os.open(path, os.O_RDONLY)  # a fifth of the cost of Path.read_bytes
    try:
        return os.read(fd, 4096)
    finally:
        os.close(fd)
