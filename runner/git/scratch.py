"""A throw-away repository, to fetch and read origin's data without adding to the user's clone."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from runner.errors import BatonError, Code
from runner.fs.temporary import TemporaryFolder
from runner.git.client import encode_items
from runner.git.config import PinnedConfig, scratch_config
from runner.git.remote import Origin

_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
_SPOOL_LIMIT = 8 * 1024**3


class Spooled(NamedTuple):
    """Where some bytes are in a scratch repository's spool file."""

    start: int
    size: int


class ScratchRepository:
    """It has the clone's origin and credentials, and may be shallow or partial by itself."""

    def __init__(self, pinned: PinnedConfig, folder: Path, spool: IO[bytes], *, is_quick: bool):
        for name in ("objects", "refs"):
            (folder / name).mkdir()
        (folder / "HEAD").write_text("ref: refs/heads/none\n")
        (folder / "config").write_bytes(scratch_config(pinned))
        self.folder, self._spool = folder, spool
        self.git = pinned.git.using(dict.fromkeys(("GIT_DIR", "GIT_COMMON_DIR"), str(folder)))
        own = pinned._replace(git=self.git, git_dir=folder, common_dir=folder)
        self.origin = Origin(own, time_limit=30, pauses=()) if is_quick else Origin(own)

    async def fetch(self, refspecs: Iterable[str], *options: str) -> None:
        wanted = encode_items(refspecs, "\n")
        options += ("--keep", "--refmap=", "--stdin")
        await self.origin.run(*_FETCH, *options, "origin", stdin=wanted)

    async def refs(self) -> dict[str, str]:
        listing = await self.git.text("for-each-ref", "--format=%(refname) %(objectname)")
        return dict(line.split(" ") for line in listing.split("\n") if line)

    async def load(self, names: Iterable[str], kind: str, limit: int) -> dict[str, Spooled]:
        """Copy objects to the spool, except those that are missing, too large or another kind."""
        if not (names := list(dict.fromkeys(names))):
            return {}
        rows = await self.git.text("cat-file", "--batch-check", stdin=encode_items(names, "\n"))
        wanted = {
            name: (row[0], int(row[2]))
            for name, row in zip(names, map(str.split, rows.split("\n")), strict=True)
            if len(row) == 3 and row[1] == kind and int(row[2]) <= limit
        }
        at = self._spool.seek(0, 2)
        if at + sum(size for _, size in wanted.values()) > _SPOOL_LIMIT:
            message = f"What was fetched from origin is over the limit of {_SPOOL_LIMIT >> 30} GiB."
            raise BatonError(Code.RUN_UNREADABLE, message)
        ids = encode_items((object_id for object_id, _ in wanted.values()), "\n")
        await self.git.pipe("cat-file", "--batch", stdin=ids, into=self._spool.write)
        found = {}
        for name, (object_id, size) in wanted.items():
            at += len(f"{object_id} {kind} {size}\n")
            found[name] = Spooled(at, size)
            at += size + 1
        return found

    def read(self, place: Spooled) -> bytes:
        self._spool.seek(place.start)
        return self._spool.read(place.size)

    def lines(self, place: Spooled, limit: int) -> Iterator[tuple[Spooled, bytes]]:
        """Yield each line and its place. One that is over the limit comes in several pieces."""
        at, end = place.start, place.start + place.size
        while at < end:
            self._spool.seek(at)
            line = self._spool.readline(min(limit, end - at))
            yield Spooled(at, len(line)), line
            at += len(line)


@contextmanager
def scratch_repository(
    pinned: PinnedConfig, parent: Path, *, is_quick: bool = False
) -> Iterator[ScratchRepository]:
    """With `is_quick`, it soon gives up on an origin that does not answer."""
    try:
        with TemporaryFolder(parent) as folder, TemporaryFile(dir=folder) as spool:
            yield ScratchRepository(pinned, folder, spool, is_quick=is_quick)
    except OSError as error:
        message = f"Cannot keep a temporary copy of origin's data in {parent}: {error}."
        raise BatonError(Code.SYSTEM_ERROR, message, cause=error) from error
