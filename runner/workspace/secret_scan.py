"""Looking for known secrets in commits and files."""

import asyncio
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from runner.fs.files import walk
from runner.fs.tree_files import naming
from runner.git.objects import Change, changes_in, read_blobs, stream_objects
from runner.secrets.masker import Masker
from runner.workspace.lfs import object_path, stored_objects
from runner.workspace.repository import Repository

_PIECE = 1 << 20
# A password such as "localhost" is not leaked by what Baton writes into every commit.
_BATONS_OWN_WORDS = (
    rb"(?m)Baton baton@localhost|^Apply step |^Baton-(Run: r[0-9a-f]{12}$|Step: |Pass: "
    rb"|Workflow: |Committer: [0-9a-f]{12}$)|^Merge baton/r[0-9a-f]{12}/"
)


class Leak(NamedTuple):
    key: str
    where: str  # masked


async def leak_in_commits(
    repository: Repository, commits: Sequence[str], masker: Masker
) -> Leak | None:
    """A secret that any of the commits brings: in a file, a file's name or its message."""
    changes = await changes_in(repository.git, commits)

    def leak(key: str, what: str, change: Change) -> Leak:
        return Leak(key, f"{what} {naming([masker.text(change.path)])}")

    for change in changes:
        if not change.before and (key := masker.find(os.fsencode(change.path))):
            return leak(key, "the name of the file", change)
    hits = await _scan(repository, [*commits, *(c.blob for c in changes if c.blob)], masker)
    for commit in commits:
        if commit in hits and (key := await _in_message(repository, commit, masker)):
            return Leak(key, f"the message of commit {commit[:12]}")
    for change in changes:
        if change.blob in hits and (key := await _added(repository, change, hits, masker)):
            return leak(key, "the file", change)
    for oid, change in (await stored_objects(repository, changes)).items():
        if key := await _in_file(object_path(repository, oid), masker):
            return leak(key, "the LFS file", change)
    return None


async def leak_in_files(top: Path, since: int, masker: Masker) -> Leak | None:
    """A secret in anything beneath `top` that was made or changed since a `file_clock` time."""

    def touched() -> list[os.DirEntry[str]]:
        return [e for e in walk(top) if e.stat(follow_symlinks=False).st_ctime_ns >= since]

    for entry in await asyncio.to_thread(touched):
        key = masker.find(os.fsencode(entry.name))
        if entry.is_symlink():
            key = key or masker.find(bytes(Path(entry).readlink()))
        elif entry.is_file() and os.access(entry, os.R_OK):
            key = key or await _in_file(Path(entry), masker)
        if key:
            return Leak(key, naming([masker.text(os.path.relpath(entry, top))]))
    return None


async def _in_file(path: Path, masker: Masker) -> str | None:
    search = masker.stream()
    with path.open("rb") as file:
        while not search.found and (piece := file.read(_PIECE)):
            search.feed(piece)
            await asyncio.sleep(0)
    search.finish()
    return min(search.found, default=None)


async def _scan(repository: Repository, names: list[str], masker: Masker) -> dict[str, set[str]]:
    """The keys found in each object that has any."""
    hits = {}
    search = masker.stream()

    def receive(name: str, piece: bytes, last: bool) -> None:
        nonlocal search
        search.feed(piece)
        if last:
            search.finish()
            if search.found:
                hits[name] = search.found
            search = masker.stream()

    await stream_objects(repository.git, names, receive)
    return hits


async def _in_message(repository: Repository, commit: str, masker: Masker) -> str | None:
    """Ids are left out: a short secret of digits would sooner or later turn up in one."""
    options = ("--no-walk", "--format=%an %ae %cn %ce%n%B")
    text = (await repository.git.run("rev-list", *options, commit)).partition(b"\n")[2]
    return masker.find(re.sub(_BATONS_OWN_WORDS, b"\n", text))


async def _added(
    repository: Repository, change: Change, hits: dict[str, set[str]], masker: Masker
) -> str | None:
    """A value that the file held already, such as a test password, counts only on a new line."""
    blob = change.blob or ""
    known = set().union(*(await _scan(repository, list(change.before), masker)).values())
    if new := hits[blob] - known:
        return min(new)
    contents = await read_blobs(repository.git, [blob, *change.before])
    old = {line for name in change.before for line in contents[name].split(b"\n")}
    return masker.find(b"\n".join(line for line in contents[blob].split(b"\n") if line not in old))
