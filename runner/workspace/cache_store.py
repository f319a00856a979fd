"""Keeps the folders of `setup.cache` from one worktree to the next.

No step sees these folders. A worktree gets copies, and only a trusted setup's copy comes back.
"""

import asyncio
import hashlib
import json
import logging
import os
import time
from collections.abc import AsyncIterator, Iterator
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

    async def restore(self, key: str, target: Path) -> CacheEntry | None:
        """Copy a kept folder to `target`, which must not exist. Return None if there is none."""
        async with self._locked():
            entry = self._entry(key)
            if entry:
                draft = target.with_name(f".{target.name}.baton-draft")
                await _copy(self.folder / key / "files", draft)
                draft.rename(target)
            return entry

    async def save(self, key: str, folder: Path, entry: CacheEntry) -> bool:
        """Keep a copy of `folder`. Return False if what is kept came from the same files."""
        async with self._locked():
            if (kept := self._entry(key)) and kept.source == entry.source:
                return False
            draft = self.folder / ".draft"
            try:
                draft.mkdir(exist_ok=True)
                await _copy(folder, draft / "files")
                record = {"format": FORMAT, **entry._asdict()}
                write_atomic(draft / "entry.json", json.dumps(record).encode())
                await asyncio.to_thread(self._remove_old, key)
                draft.rename(self.folder / key)
            finally:
                self._remember()
            return True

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

    def _remove_old(self, replaced: str) -> None:
        for folder in self.folder.glob("[0-9a-f]*"):
            if folder.name == replaced or time.time() - folder.lstat().st_mtime > MAX_AGE:
                remove(folder / "entry.json")  # first, so that half a folder is never restored
                remove(folder)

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
