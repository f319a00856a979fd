"""Git LFS: the files that commits only point to."""

import re
from collections.abc import Iterable
from pathlib import Path

from runner.system.git import joined
from runner.workspace.objects import Change, read_blobs
from runner.workspace.repository import Repository

_LARGEST_POINTER = 1024


def in_use(repository: Repository) -> bool:
    return _store(repository).is_dir()


def object_path(repository: Repository, oid: str) -> Path:
    return _store(repository) / oid[:2] / oid[2:4] / oid


async def stored_objects(repository: Repository, changes: Iterable[Change]) -> dict[str, Change]:
    """The LFS objects that these changes point to and that are on this machine, by id."""
    blobs = {change.blob: change for change in changes if change.blob}
    if not (blobs and in_use(repository)):
        return {}
    listing = ("cat-file", "--batch-check=%(objectname) %(objectsize)")
    sizes = (await repository.git.text(*listing, stdin=joined(blobs, "\n"))).splitlines()
    small = [blob for blob, size in map(str.split, sizes) if int(size) <= _LARGEST_POINTER]
    found = {}
    for blob, content in (await read_blobs(repository.git, small)).items():
        pointer = re.match(
            rb"version https://\S+\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\n", content
        )
        if pointer and object_path(repository, pointer[1].decode()).is_file():
            found[pointer[1].decode()] = blobs[blob]
    return found


async def upload(repository: Repository, oids: list[str]) -> None:
    """Git's pre-push hook would do this, but Baton runs no hooks."""
    at_once = 500
    for first in range(0, len(oids), at_once):
        await repository.origin.run("lfs", "push", "--object-id", "origin", *oids[first:][:at_once])


def _store(repository: Repository) -> Path:
    pinned = repository.pinned
    return pinned.common_dir / (pinned.setting("lfs.storage") or "lfs") / "objects"
