"""Move the records that have a ref each into the archive, and write those that are missing."""

import random
import time
from collections.abc import Iterable, Iterator, Mapping

from runner.errors import BatonError, Code
from runner.git.scratch import ScratchRepository
from runner.records import run_refs
from runner.records.envelope import encode_line
from runner.records.layout import ARCHIVE, COVERED, INDEX, RECORDS, TIP_LENGTH, Entry, StoredRecords
from runner.records.record import DAY
from runner.store.encryption import StateKey
from runner.store.ref_tree import IDENTITY, write_blob, write_tree

MAX_MOVED = 500  # refs in one push
_MAX_BYTES = 32 * 1024**2  # of the records in one push
_RECENT_SECONDS = DAY + 2 * 3600  # with room for clocks that differ


class Packing:
    """One attempt, on records that were fetched with the extent "packing"."""

    def __init__(self, stored: StoredRecords, key: StateKey | None) -> None:
        self._stored, self._scratch, self._key = stored, stored.scratch, key
        self._now = time.time()
        self._lines: list[bytes] = []
        self._recent: list[bytes] = []
        self._size = 0
        self._covered = set(stored.indexed)
        self._moved: list[str] = []
        self.is_full = False  # more is left than one push takes

    def move_added(self) -> None:
        """A ref that holds no record is left for a person to look at."""
        for ref, entry in self._stored.added.items():
            if entry:
                self.is_full |= len(self._moved) >= MAX_MOVED
                if self.is_full:
                    return
                line = self._scratch.read(entry.place).removesuffix(b"\n") + b"\n"
                self._add(line, entry.label["tip"], entry.label["updated"])
                self._moved.append(ref)

    async def add_missing(self, at_most: int | None) -> None:
        """Add the records of uncovered run refs. A random choice gets past the unreadable ones."""
        tips = list(self._stored.uncovered().items())
        tips = random.sample(tips, len(tips))[:at_most]
        async for record, tip, is_encrypted in run_refs.derive(
            self._scratch, dict(tips), self._key, []
        ):
            if self._size >= _MAX_BYTES:
                return
            # A job that is at work writes its own.
            if record["status"] != "running" or record["updated"] < self._now - DAY:
                line = encode_line(record, tip, self._key if is_encrypted else None)
                self._add(line, tip, record["updated"])

    async def push(self) -> bool:
        """Return False if another packing came first. Raise if origin refuses."""
        if not self._lines:
            return True
        stored, scratch = self._stored, self._scratch
        present = {tip[:TIP_LENGTH] for tip in stored.tips.values()}
        # A run that ended since the listing has a tip that is not in it.
        moved = (entry.label["tip"][:TIP_LENGTH] for entry in self._moved_entries())
        covered = sorted((self._covered & present) | set(filter(None, moved)))
        index = {
            RECORDS: b"".join([*self._still_recent(stored.packed), *self._recent]),
            COVERED: "".join(f"{tip}\n" for tip in covered).encode(),
        }
        batch = {RECORDS: b"".join(self._lines)}
        updates = {
            ARCHIVE: await _commit(scratch, batch, stored.refs.get(ARCHIVE)),
            INDEX: await _commit(scratch, index, None),
            **dict.fromkeys(self._moved),
        }
        leases = {ref: stored.refs.get(ref) for ref in (ARCHIVE, INDEX)}
        results = (await scratch.origin.push(updates, leases=leases, atomic=True)).values()
        failed = [each for each in results if not each.ok]
        # Each server has its own words for a race that is lost in the middle of a push.
        if failed and (await scratch.origin.ls_remote(ARCHIVE)).get(ARCHIVE) == leases[ARCHIVE]:
            raise BatonError(Code.GIT_FAILED, f"Origin did not take them: {failed[0].reason}")
        return not failed

    def _add(self, line: bytes, tip: str, updated: float) -> None:
        self._lines.append(line)
        self._covered.add(tip[:TIP_LENGTH])
        self._size += len(line)
        self.is_full |= self._size >= _MAX_BYTES
        if self._is_recent(updated):
            self._recent.append(line)

    def _moved_entries(self) -> Iterator[Entry]:
        return filter(None, map(self._stored.added.get, self._moved))

    def _still_recent(self, entries: Iterable[Entry]) -> Iterator[bytes]:
        recent = (each for each in entries if self._is_recent(each.label["updated"]))
        return (self._scratch.read(each.place).removesuffix(b"\n") + b"\n" for each in recent)

    def _is_recent(self, updated: float) -> bool:
        return abs(self._now - updated) < _RECENT_SECONDS


async def _commit(
    scratch: ScratchRepository, files: Mapping[str, bytes], parent: str | None
) -> str:
    git = scratch.git
    tree = await write_tree(
        git, {name: await write_blob(git, data) for name, data in files.items()}
    )
    options = ("--no-gpg-sign", *(("-p", parent) if parent else ()), "-m", "Baton records", tree)
    return await git.text("commit-tree", *options, env=IDENTITY)
