"""Keeps the folders of `setup.cache` from one worktree to the next.

No step sees these folders. A worktree gets copies, and only a trusted setup's copy comes back.
"""

import asyncio
import hashlib
import json
import logging
import os
import stat
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import NamedTuple

from runner.errors import check_format
from runner.fs.file_info import stamp
from runner.fs.files import remove, walk, write_atomic
from runner.fs.locks import locked
from runner.process.supervise import Command, capture

logger = logging.getLogger(__name__)

FOLDER = "setup-caches"
FORMAT = 1
MAX_AGE = 30 * 24 * 3600  # Package caches only grow, so each starts afresh after this.


class CacheEntry(NamedTuple):
    created: float
    source: str  # identifies the files that the setup ran on


class CacheStore:
    def __init__(self, parent: Path) -> None:
        self.folder = parent / FOLDER
        self.is_ci_cache = False  # the CI restored it before this job, and saves it afterwards
        self.home_is_trusted = True  # no agent or branch has run outside the sandbox in this job
        self.home_folders: set[Path] = set()  # those that the real home lacked before setup
        self._state = b""  # of a CI cache, as Baton last left it

    @contextmanager
    def as_ci_cache(self) -> Iterator[None]:
        """Watch the folder during a job: unlike Baton's home, every later job will trust it."""
        self.is_ci_cache = True
        self._create()
        try:
            yield
        finally:
            self._empty_if_changed()

    async def restore(self, key: str, target: Path, draft: Path) -> CacheEntry | None:
        """Copy a kept folder to `target`, which must not exist. Return None if there is none.

        The copy is made at `draft`, so that a kill never leaves half of one at `target`.
        """
        async with self._locked():
            entry = self._entry(key)
            if entry:
                try:
                    await _copy(self.folder / key / "files", draft)
                except OSError:  # it is damaged, or the disk is full: both are better without it
                    await asyncio.to_thread(self._remove_old, key)
                    self._remember()
                    raise
                draft.rename(target)
            return entry

    async def save(
        self, key: str, folder: Path, entry: CacheEntry, slot: Path, is_trusted: Callable[[], bool]
    ) -> bool:
        """Keep a copy of `folder`, if it is still trusted once it is copied. Return whether it was.

        What is kept stays if it came from the same files. `slot` has the worktree and its home.
        """
        async with self._locked():
            if not is_trusted() or ((kept := self._entry(key)) and kept.source == entry.source):
                return False
            draft = self.folder / ".draft"
            try:
                draft.mkdir(exist_ok=True)
                await _copy(folder, draft / "files")
                if not is_trusted():
                    return False
                await asyncio.to_thread(_make_portable, draft / "files", folder, slot)
                record = {"format": FORMAT, **entry._asdict()}
                write_atomic(draft / "entry.json", json.dumps(record).encode())
                await asyncio.to_thread(self._remove_old, key)
                draft.rename(self.folder / key)
            finally:
                remove(draft)
                self._remember()
            return True

    async def clear(self, older_than: float, *, dry_run: bool) -> int:
        """Remove the folders that were kept that many seconds ago or more. Return how many."""
        if not self.folder.is_dir():
            return 0
        async with self._locked():
            old = self._kept_before(time.time() - older_than)
            for folder in () if dry_run else (*old, self.folder / ".draft"):
                await asyncio.to_thread(_remove_entry, folder)
            return len(old)

    @asynccontextmanager
    async def _locked(self) -> AsyncIterator[None]:
        async with locked(self.folder / ".lock"):
            self._empty_if_changed()
            yield

    def _entry(self, key: str) -> CacheEntry | None:
        file = self.folder / key / "entry.json"
        try:
            record = json.loads(file.read_bytes())
            check_format(file, record["format"], FORMAT)
            entry = CacheEntry(float(record["created"]), record["source"])
        except (OSError, ValueError, LookupError, TypeError):
            return None
        return entry if time.time() - entry.created < MAX_AGE else None

    def _kept_before(self, moment: float) -> list[Path]:
        return [each for each in self.folder.glob("[0-9a-f]*") if each.lstat().st_mtime <= moment]

    def _remove_old(self, replaced: str) -> None:
        for folder in (self.folder / replaced, *self._kept_before(time.time() - MAX_AGE)):
            _remove_entry(folder)

    def _create(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        write_atomic(self.folder / ".gitignore", b"*\n")  # it may be in the checkout
        if not (self.folder / ".lock").exists():
            (self.folder / ".lock").touch()
        self._remember()

    def _remember(self) -> None:
        self._state = self._fingerprint()

    def _fingerprint(self) -> bytes:
        digest = hashlib.sha256()
        for entry in walk(self.folder) if self.is_ci_cache else ():
            digest.update(ascii((entry.path, stamp(Path(entry)))).encode())
        return digest.digest() if self.is_ci_cache else b""

    def _empty_if_changed(self) -> None:
        if self._fingerprint() != self._state:
            logger.warning(f"A step changed {self.folder}, so setup's caches were dropped.")
            remove(self.folder)
            self._create()


def _remove_entry(folder: Path) -> None:
    remove(folder / "entry.json")  # first, so that half a folder is never restored
    remove(folder)


def _make_portable(copy: Path, source: Path, slot: Path) -> None:
    """Cut the copy's links to where steps write, such as uv's, and let Go's folders be deleted."""
    copy.chmod(copy.stat().st_mode | stat.S_IRWXU)
    source, slot = source.resolve(), slot.resolve()
    for entry in walk(copy):
        path = Path(entry)
        if entry.is_dir(follow_symlinks=False):
            path.chmod(entry.stat().st_mode | stat.S_IRWXU)
        elif entry.is_symlink() and (target := path.readlink()).is_absolute():
            target = Path(os.path.realpath(target.parent), target.name)
            if target.is_relative_to(source):
                path.unlink()
                path.symlink_to(os.path.relpath(copy / target.relative_to(source), path.parent))
            elif target.is_relative_to(slot):
                path.unlink()


async def _copy(source: Path, target: Path) -> None:
    """Copy with `cp`, which a cancelled job can stop. A hard link would let a step write back."""
    remove(target)
    try:
        argv = ["cp", "-RPp", str(source), str(target)]
        done = await capture(Command(argv, Path("/"), {"PATH": os.environ.get("PATH", os.defpath)}))
        if done.returncode:
            raise OSError(os.fsdecode(done.stderr).strip().partition("\n")[0])
    except BaseException:
        remove(target)
        raise
