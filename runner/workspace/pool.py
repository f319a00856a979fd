"""The folders that worktrees live in, which several Baton processes share.

The kernel holds the locks, so a killed process leaves none behind.
"""

import asyncio
import fcntl
import hashlib
import json
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypedDict
from weakref import WeakValueDictionary

from runner.errors import check_format
from runner.fs.atomic import write_atomic

_FORMAT = 1
_POLL = 0.05


class Record(TypedDict, total=False):
    format: int
    branch: str  # absent while the slot is in the pool, or is a throw-away
    pristine: tuple[str, int]  # the commit that it last held exactly, and since when
    setups: dict[str, str]  # each setup that finished, and the state of what it watches
    setup_began: int  # until it has been checked, however many tries that takes
    keys_since: int  # a sandboxed step has had keys since then, and its home is not yet checked
    uncommitted: tuple[str, list[str]]  # an attempt whose work waits here, and the paths not its
    holds: bool  # a ref in the user's repository keeps, or has kept, its commit from gc
    laid: dict[str, str]  # the fingerprints of the overlay's files
    prompt_began: int  # until the ignored files that it wrote have been named


def _try_lock(file: Path) -> int | None:
    descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


class Slot:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.record = self._read()
        self._lock: int | None = None

    def try_lock(self) -> bool:
        try:
            self._lock = _try_lock(self.folder / "lock")
        except FileNotFoundError:  # it has just been removed
            return False
        self.record = self._read()
        return self._lock is not None

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def save(self) -> None:
        write_atomic(
            self.folder / "slot.json", json.dumps(self.record | {"format": _FORMAT}).encode()
        )

    def _read(self) -> Record:
        try:
            record: Record = json.loads((self.folder / "slot.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return {}  # half made, so it is built anew
        check_format(self.folder, record.get("format", 0), _FORMAT)
        return record


class WorktreePool:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._idle: list[Path] = []
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def turn(self, branch: str) -> AsyncIterator[None]:
        """Wait until no other step, in any process, is on the branch."""
        pointer = self._pointer(branch)
        pointer.parent.mkdir(parents=True, exist_ok=True)
        async with self._turns.setdefault(branch, asyncio.Lock()):
            while (lock := _try_lock(pointer)) is None:
                await asyncio.sleep(_POLL)
            try:
                yield
            finally:
                os.close(lock)

    def of(self, branch: str) -> Slot | None:
        """The slot that holds a branch's copy. Only who has the branch's turn may change it."""
        pointer = self._pointer(branch)
        name = pointer.read_text() if pointer.exists() else ""
        slot = Slot(self._home / name) if name else None
        return slot if slot and slot.record.get("branch") == branch else None

    def take(self) -> Slot:
        """A locked slot from the pool, or a new one."""
        for slot in self.pool():
            return slot
        while True:
            slot = Slot(self._home / os.urandom(6).hex())
            slot.folder.mkdir(parents=True)
            if slot.try_lock():
                return slot

    def pool(self) -> Iterator[Slot]:
        """Each slot that nobody uses or keeps, locked."""
        for folder in self._candidates():
            slot = Slot(folder)
            if "branch" not in slot.record and slot.try_lock():
                if "branch" in slot.record:
                    slot.unlock()
                else:
                    yield slot

    def assign(self, slot: Slot, branch: str) -> None:
        self._pointer(branch).write_text(slot.folder.name)
        slot.record["branch"] = branch
        slot.save()

    def give_back(self, slot: Slot) -> None:
        if slot.record.pop("branch", None):
            slot.save()
        self._idle.append(slot.folder)

    def note(self, run: str, ref: str) -> None:
        """Record a ref before making it, so that `clean` knows it for Baton's."""
        self.notes(run).parent.mkdir(parents=True, exist_ok=True)
        with self.notes(run).open("ab") as file:
            file.write(os.fsencode(f"{ref}\n"))

    def notes(self, run: str) -> Path:
        return self._home / "refs-v1" / _file_name(run)

    def forget(self, branch: str) -> None:
        self._pointer(branch).unlink(missing_ok=True)

    def _candidates(self) -> Iterator[Path]:
        while self._idle:
            yield self._idle.pop()
        yield from list(self._home.glob("[0-9a-f]" * 12))

    def _pointer(self, branch: str) -> Path:
        return self._home / "branches" / _file_name(branch)


def _file_name(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
