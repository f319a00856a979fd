"""A process with all its descendants, wherever they have moved, and how to stop them."""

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
from runner.process.scan import ProcessStart, Seen

LEDGER_FORMAT = "1"  # a file named FORMAT-MARK for each step, empty or holding "PID BIRTH"
KILL_PATIENCE = 2.0  # a process that waits on a dead disk outlasts even SIGKILL
LONGEST_PAUSE = 0.05


class ProcessTree:
    """Those that bear one mark, those in their sessions, and the children of all these."""

    def __init__(self, ledger: Path | None = None, mark: int | None = None) -> None:
        self._census = scan.local_scanner()
        self._mark = mark or (1 << 60) + int.from_bytes(os.urandom(7))
        self._entry = ledger / f"{LEDGER_FORMAT}-{self._mark}" if ledger else None
        self._held: int | None = None  # the entry, locked for as long as this Baton lives
        self.recorded_at = 0.0  # of one that was abandoned, by the file system's clock
        self._start: ProcessStart | None = None
        self._known: set[tuple[int, float]] = set()
        self._out_of_reach: set[tuple[int, float]] = set()

    @classmethod
    def recorded(cls, ledger: Path) -> list[Self]:
        """Those on record whose Baton has died."""
        families = []
        for entry in ledger.glob("[0-9]*-[0-9]*"):
            version, _, mark = entry.name.partition("-")
            if version != LEDGER_FORMAT or not mark.isdecimal():
                raise unknown_format(entry, version, LEDGER_FORMAT)
            family = cls(ledger, int(mark))
            with suppress(FileNotFoundError, BlockingIOError), entry.open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                facts = os.fstat(file.fileno())
                if not facts.st_nlink:  # it has just ended in the usual way
                    continue
                family.recorded_at = facts.st_mtime
                with suppress(ValueError):
                    pid, born = file.read().split()
                    family._known.add((int(pid), float(born)))
                families.append(family)
        return families

    @contextmanager
    def marking(self, env: Mapping[str, str]) -> Iterator[Mapping[str, str]]:
        """Start the first process in this block. It is on record before it exists."""
        if self._entry:
            if not self._entry.parent.is_dir():
                self._entry.parent.mkdir(parents=True, exist_ok=True)
            # Locked before it has its name, or another Baton might take it for abandoned.
            draft = self._entry.with_name(f"draft{self._mark}")
            self._held = os.open(draft, os.O_CREAT | os.O_WRONLY, 0o600)
            fcntl.flock(self._held, fcntl.LOCK_EX)
            draft.rename(self._entry)
        with self._census.marking(self._mark, env) as marked:
            yield marked

    def begin(self, pid: int) -> None:
        """The caller must not reap it before `stop`, or its id could pass to a stranger."""
        self._start = ProcessStart(pid, time.monotonic())
        if self._entry and (born := self._census.creation(pid)):
            with suppress(OSError):  # the mark is on record already
                self._entry.write_text(f"{pid} {born!r}")

    def forget(self) -> None:
        if self._entry:
            with suppress(OSError):  # a stale entry matches no process
                self._entry.unlink()
        if self._held is not None:
            os.close(self._held)
            self._held = None

    async def stop(self, grace: float) -> None:
        """SIGTERM, and SIGKILL after `grace` seconds. A cancel cuts that short, and is itself
        put off until all are gone."""
        began = time.monotonic()
        asked: set[int] = set()
        cancel: asyncio.CancelledError | None = None
        while members := self._members():
            waited = time.monotonic() - began
            if waited > grace + KILL_PATIENCE:
                break
            # A sandbox's first process is deaf to SIGTERM, and might yet start the step.
            working = {member.pid for member in members if not member.is_bubblewrap}
            if waited > grace or cancel or not working:
                self._signal(members, signal.SIGKILL)
            elif asked.isdisjoint(working):
                # What a process starts in order to clean up is spared while that process lives.
                self._signal(members, signal.SIGTERM)
                self._signal(members, signal.SIGCONT)
                asked = working
            try:
                await asyncio.sleep(min(0.001 + waited / 4, LONGEST_PAUSE))
            except asyncio.CancelledError as error:
                cancel = error
        if cancel:
            raise cancel

    def _members(self) -> list[Seen]:
        everyone = self._census.take(self._mark, self._start)
        first = self._start.pid if self._start else None
        followers: defaultdict[int, list[Seen]] = defaultdict(list)
        pending = []
        for seen in everyone:
            followers[seen.parent].append(seen)
            followers[seen.session].append(seen)
            if seen.marked or first in (seen.pid, seen.session) or _name(seen) in self._known:
                pending.append(seen)
        members: dict[tuple[int, float], Seen] = {}
        while pending:
            seen = pending.pop()
            if seen.pid == os.getpid() or _name(seen) in members:
                continue
            members[_name(seen)] = seen
            # A census takes time, in which an id may pass from one process to another.
            if seen.pid in followers and self._census.lives(seen):
                pending += (each for each in followers[seen.pid] if each.born >= seen.born)
        self._known.update(members)
        return [seen for name, seen in members.items() if name not in self._out_of_reach]

    def _signal(self, members: list[Seen], number: signal.Signals) -> None:
        # A signal to a group also reaches a child that is being forked at that moment. But anyone
        # in a session can join its groups, and a step with the terminal is in the person's.
        sessions = {self._start.pid} if self._start else set()
        reached: set[int] = set()
        # Oldest first: a parent that saw its child die would go on, to a command or a paid request.
        for seen in sorted(members, key=lambda seen: (seen.born, seen.pid)):
            if not self._census.lives(seen):
                continue
            if seen.pid == seen.session:
                sessions.add(seen.pid)
            try:
                if seen.pid == seen.group != os.getpgrp() and seen.session in sessions:
                    os.killpg(seen.pid, number)
                    reached.add(seen.pid)
                else:
                    os.kill(seen.pid, 0 if seen.group in reached else number)
            except ProcessLookupError:
                pass
            except PermissionError:  # started through sudo
                self._out_of_reach.add(_name(seen))


def _name(seen: Seen) -> tuple[int, float]:
    return seen.pid, seen.born
