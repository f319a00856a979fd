"""Tracks a process and all its descendants, even daemonized ones, and stops them."""

import asyncio
import fcntl
import os
import signal
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from runner.errors import unknown_format
from runner.process import scan
from runner.process.scan import ProcessInfo, ProcessStart

REGISTRY_FORMAT = "1"  # a file FORMAT-MARK per step, empty or holding "PID START_TIME"
KILL_TIMEOUT = 2.0  # a process blocked on a dead disk survives even SIGKILL
MAX_POLL_INTERVAL = 0.05


class ProcessTree:
    """The processes that carry one mark, the members of their sessions, and their descendants."""

    def __init__(self, pid_registry: Path | None = None, mark: int | None = None) -> None:
        self._scanner = scan.local_scanner()
        self._mark = mark or (1 << 60) + int.from_bytes(os.urandom(7))
        self._entry = pid_registry / f"{REGISTRY_FORMAT}-{self._mark}" if pid_registry else None
        self._entry_fd: int | None = None  # holds the entry's lock while this process lives
        self.recorded_at = 0.0  # an abandoned entry's modification time
        self._start: ProcessStart | None = None
        self._known: set[tuple[int, float]] = set()
        self._unkillable: set[tuple[int, float]] = set()

    @classmethod
    def recorded(cls, pid_registry: Path) -> list[Self]:
        """Return the registered trees whose Baton process has died."""
        trees = []
        for entry in pid_registry.glob("[0-9]*-[0-9]*"):
            version, _, mark = entry.name.partition("-")
            if version != REGISTRY_FORMAT or not mark.isdecimal():
                raise unknown_format(entry, version, REGISTRY_FORMAT)
            tree = cls(pid_registry, int(mark))
            with suppress(FileNotFoundError, BlockingIOError), entry.open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                stat = os.fstat(file.fileno())
                if not stat.st_nlink:  # its step has just ended normally
                    continue
                tree.recorded_at = stat.st_mtime
                with suppress(ValueError):
                    pid, start_time = file.read().split()
                    tree._known.add((int(pid), float(start_time)))
                trees.append(tree)
        return trees

    @contextmanager
    def marking(self, env: Mapping[str, str]) -> Iterator[Mapping[str, str]]:
        """Register the tree, then mark the root process, which must be started in this block."""
        if self._entry:
            if not self._entry.parent.is_dir():
                self._entry.parent.mkdir(parents=True, exist_ok=True)
            # Lock before renaming, or another Baton process could consider it abandoned.
            draft = self._entry.with_name(f"draft{self._mark}")
            self._entry_fd = os.open(draft, os.O_CREAT | os.O_WRONLY, 0o600)
            fcntl.flock(self._entry_fd, fcntl.LOCK_EX)
            draft.rename(self._entry)
        with self._scanner.marking(self._mark, env) as marked:
            yield marked

    def set_root(self, pid: int) -> None:
        """Record the root process. Do not reap it before `stop`, or its pid could be reused."""
        self._start = ProcessStart(pid, time.monotonic())
        if self._entry and (start_time := self._scanner.start_time(pid)):
            with suppress(OSError):  # the file's name already records the mark
                self._entry.write_text(f"{pid} {start_time!r}")

    def forget_root(self) -> None:
        """Go by the mark and the known members alone, once the root's pid is free for reuse."""
        self._start = None

    def is_running(self) -> bool:
        return bool(self._members())

    def forget(self) -> None:
        if self._entry:
            with suppress(OSError):  # a stale entry matches no process
                self._entry.unlink()
        if self._entry_fd is not None:
            os.close(self._entry_fd)
            self._entry_fd = None

    async def stop(self, grace: float) -> None:
        """Send SIGTERM, then SIGKILL after `grace` seconds, and wait for the processes to exit.
        Cancellation skips the rest of the grace period, and is re-raised afterwards."""
        start = time.monotonic()
        terminated: set[int] = set()
        cancel: asyncio.CancelledError | None = None
        while members := self._members():
            waited = time.monotonic() - start
            if waited > grace + KILL_TIMEOUT:
                break
            # Bubblewrap's init process ignores SIGTERM, and might still start the step.
            workers = {member.pid for member in members if not member.is_bubblewrap}
            if waited > grace or cancel or not workers:
                self._signal(members, signal.SIGKILL)
            elif terminated.isdisjoint(workers):
                # Signal again only when these have exited, to spare their clean-up commands.
                self._signal(members, signal.SIGTERM)
                self._signal(members, signal.SIGCONT)
                terminated = workers
            try:
                await asyncio.sleep(min(0.001 + waited / 4, MAX_POLL_INTERVAL))
            except asyncio.CancelledError as error:
                cancel = error
        if cancel:
            raise cancel

    def _members(self) -> list[ProcessInfo]:
        processes = self._scanner.scan(self._mark, self._start)
        root_pid = self._start.pid if self._start else None
        dependents: defaultdict[int, list[ProcessInfo]] = defaultdict(list)
        pending = []
        for process in processes:
            dependents[process.parent].append(process)
            dependents[process.session].append(process)
            is_known = process.identity in self._known
            if process.marked or is_known or root_pid in (process.pid, process.session):
                pending.append(process)
        members: dict[tuple[int, float], ProcessInfo] = {}
        while pending:
            process = pending.pop()
            if process.pid == os.getpid() or process.identity in members:
                continue
            members[process.identity] = process
            # A scan takes time, during which a pid may be reused.
            if process.pid in dependents and self._scanner.is_alive(process):
                candidates = dependents[process.pid]
                pending += (each for each in candidates if each.start_time >= process.start_time)
        self._known.update(members)
        return [each for each in members.values() if each.identity not in self._unkillable]

    def _signal(self, members: list[ProcessInfo], number: signal.Signals) -> None:
        # Signalling a group also reaches a child that is being forked. But any process in a session
        # can join its groups, and an interactive step shares the user's session.
        sessions = {self._start.pid} if self._start else set()
        signalled_groups: set[int] = set()
        # Oldest first: a parent that saw its child die could start a command or a paid API call.
        for process in sorted(members, key=lambda process: (process.start_time, process.pid)):
            if not self._scanner.is_alive(process):
                continue
            if process.pid == process.session:
                sessions.add(process.pid)
            try:
                if process.pid == process.group != os.getpgrp() and process.session in sessions:
                    os.killpg(process.pid, number)
                    signalled_groups.add(process.pid)
                else:
                    os.kill(process.pid, 0 if process.group in signalled_groups else number)
            except ProcessLookupError:
                pass
            except PermissionError:  # started through sudo
                self._unkillable.add(process.identity)
