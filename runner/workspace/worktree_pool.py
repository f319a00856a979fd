"""The pool of reusable worktree folders (slots), shared by all Baton processes of a clone."""

import asyncio
import hashlib
import json
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TypedDict
from weakref import WeakValueDictionary

from runner.errors import check_format
from runner.fs.files import write_atomic
from runner.fs.locks import locked, try_lock
from runner.workspace.loans import is_lent

_FORMAT = 1


class SlotRecord(TypedDict, total=False):
    """The contents of slot.json. Times are `file_system_time` values."""

    format: int
    branch: str  # absent if the slot is idle or temporary
    pristine: tuple[str, int]  # the commit of its last clean checkout, and the time
    setups: dict[str, str]  # each finished setup -> a digest of the files that it watches
    setup_began: int  # kept across retries, until the setup's output has been checked
    keys_since: int  # when a sandboxed step got secrets; kept until its home is scanned
    uncommitted: tuple[str, list[str]]  # an attempt with unsaved work, and paths to exclude
    holds: bool  # a ref in the user's repository may be protecting its commit from gc
    laid: dict[str, str]  # the fingerprints of the overlay's files
    prompt_began: int  # kept until the prompt's ignored files have been reported


class Slot:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.record = self._read()
        self._lock: int | None = None

    @property
    def is_free(self) -> bool:
        return "branch" not in self.record and not is_lent(self.folder)

    def try_lock(self) -> bool:
        try:
            self._lock = try_lock(self.folder / "lock")
        except FileNotFoundError:  # it has just been removed
            return False
        self.record = self._read()
        return self._lock is not None

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def update(self, fields: SlotRecord) -> None:
        self.record |= fields
        self.save()

    def remove(self, *fields: str) -> None:
        for field in fields:
            self.record.pop(field, None)  # type: ignore[misc]
        self.save()

    def save(self) -> None:
        content = json.dumps(self.record | {"format": _FORMAT})
        write_atomic(self.folder / "slot.json", content.encode())

    def _read(self) -> SlotRecord:
        try:
            record: SlotRecord = json.loads((self.folder / "slot.json").read_bytes())
        except (FileNotFoundError, ValueError):
            return {}  # incomplete, so it will be rebuilt
        check_format(self.folder, record.get("format", 0), _FORMAT)
        return record


class WorktreePool:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._idle: list[Path] = []
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def lock_branch(self, branch: str) -> AsyncIterator[None]:
        """Lock a branch against every other step, in any process."""
        async with (
            self._locks.setdefault(branch, asyncio.Lock()),
            locked(self._branch_file(branch)),
        ):
            yield

    def slot_for(self, branch: str) -> Slot | None:
        """Return the slot assigned to a branch. Hold the branch's lock to change it."""
        file = self._branch_file(branch)
        name = file.read_text() if file.exists() else ""
        slot = Slot(self._home / name) if name else None
        return slot if slot and slot.record.get("branch") == branch else None

    def acquire(self) -> Slot:
        """Lock and return an idle slot, or a new one."""
        for slot in self.idle_slots():
            return slot
        while True:
            slot = Slot(self._home / os.urandom(6).hex())
            slot.folder.mkdir(parents=True)
            if slot.try_lock():
                return slot

    def idle_slots(self) -> Iterator[Slot]:
        """Lock and yield each idle slot. The caller must unlock it."""
        for folder in self._candidates():
            slot = Slot(folder)
            if slot.is_free and slot.try_lock():
                if slot.is_free:
                    yield slot
                else:
                    slot.unlock()

    def assign(self, slot: Slot, branch: str) -> None:
        self._branch_file(branch).write_text(slot.folder.name)
        slot.update({"branch": branch})

    def release(self, slot: Slot) -> None:
        if slot.record.pop("branch", None):
            slot.save()
        self._idle.append(slot.folder)

    def record_ref(self, run: str, ref: str) -> None:
        """Record a ref before creating it, so that `clean` knows that it is Baton's."""
        self.refs_file(run).parent.mkdir(parents=True, exist_ok=True)
        with self.refs_file(run).open("ab") as file:
            file.write(os.fsencode(f"{ref}\n"))

    def recorded_refs(self, run: str) -> list[str]:
        file = self.refs_file(run)
        return os.fsdecode(file.read_bytes()).split("\n")[:-1] if file.exists() else []

    def refs_file(self, run: str) -> Path:
        return self._home / "refs-v1" / _file_name(run)

    def forget(self, branch: str) -> None:
        self._branch_file(branch).unlink(missing_ok=True)

    def _candidates(self) -> Iterator[Path]:
        while self._idle:
            yield self._idle.pop()
        yield from list(self._home.glob("[0-9a-f]" * 12))

    def _branch_file(self, branch: str) -> Path:
        return self._home / "branches" / _file_name(branch)


def _file_name(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
