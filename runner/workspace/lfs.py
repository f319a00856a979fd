"""Git LFS: the files that commits only point to."""

import asyncio
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from runner.errors import BatonError, Code
from runner.fs.atomic import replacing
from runner.fs.temporary import TemporaryFolder
from runner.fs.tree_files import naming
from runner.git.client import joined
from runner.git.objects import Change, changes_in, read_blobs
from runner.workspace.repository import FROM_ORIGIN, Repository

_LARGEST_POINTER = 1024


def in_use(repository: Repository) -> bool:
    return _store(repository).is_dir()


def object_path(repository: Repository, oid: str) -> Path:
    return _in_store(_store(repository), oid)


async def stored_objects(repository: Repository, changes: Iterable[Change]) -> dict[str, Change]:
    """The LFS objects that these changes point to and that are on this machine, by id."""
    pointers = await _pointers(repository, changes) if in_use(repository) else {}
    return {oid: each for oid, each in pointers.items() if object_path(repository, oid).is_file()}


async def upload(repository: Repository, commit: str, base: str) -> None:
    """See that origin has the objects of every commit since `base`, or raise.

    Git's pre-push hook would do this, but Baton runs no hooks.
    """
    if not (in_use(repository) or repository.pinned.setting("filter.lfs.clean")):
        return
    changes = await changes_in(repository.git, await repository.commits([commit], [base]))
    if not (pointers := await _pointers(repository, changes)):
        return
    here = [oid for oid in pointers if object_path(repository, oid).is_file()]
    folder = await _origins_store(repository)
    for oid in pointers.keys() - here:
        if not await _is_on_origin(repository, oid, pointers[oid], folder):
            raise BatonError(
                Code.GIT_FAILED,
                f"The LFS object of {naming([pointers[oid].path])} is not in this clone, nor to be "
                "had from origin. Go on in the clone where the step ran, or retry the step.",
            )
    if folder:
        await asyncio.to_thread(_copy, _store(repository), folder, here)
        return
    at_once = 500
    for first in range(0, len(here), at_once):
        await repository.origin.run("lfs", "push", "--object-id", "origin", *here[first:][:at_once])


async def _pointers(repository: Repository, changes: Iterable[Change]) -> dict[str, Change]:
    blobs = {change.blob: change for change in changes if change.blob}
    if not blobs:
        return {}
    listing = ("cat-file", "--batch-check=%(objectname) %(objectsize)")
    sizes = (await repository.git.text(*listing, stdin=joined(blobs, "\n"))).splitlines()
    small = [blob for blob, size in map(str.split, sizes) if int(size) <= _LARGEST_POINTER]
    found = {}
    for blob, content in (await read_blobs(repository.git, small)).items():
        pointer = re.match(
            rb"version https://\S+\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\n", content
        )
        if pointer:
            found[pointer[1].decode()] = blobs[blob]
    return found


async def _is_on_origin(
    repository: Repository, oid: str, change: Change, folder: Path | None
) -> bool:
    """Also true for a file that only looks like a pointer."""
    git = repository.git
    if not await git.text("rev-list", "-1", change.commit, "--not", *FROM_ORIGIN):
        return True  # whoever pushed that commit has seen to it
    with TemporaryFolder() as scratch:
        indexed = git.using({"GIT_INDEX_FILE": f"{scratch}/index"})
        await indexed.run("read-tree", change.commit)
        options = ("--cached", "-z", "--stdin", "filter")
        if (await indexed.items("check-attr", *options, stdin=joined([change.path])))[2] != "lfs":
            return True
    if folder:
        return _in_store(folder, oid).is_file()
    # git-lfs has no way to ask but to download.
    pointer = await git.run("cat-file", "blob", change.blob or "")
    fetching = git.using({"GIT_LFS_SKIP_SMUDGE": "0"})
    everything = ("-c", "lfs.fetchinclude=", "-c", "lfs.fetchexclude=")
    try:
        await fetching.pipe(*everything, "lfs", "smudge", into=len, stdin=pointer)
    except BatonError:
        return False
    return object_path(repository, oid).is_file()


async def _origins_store(repository: Repository) -> Path | None:
    """Where origin keeps its objects, if it is a folder and no LFS server is named.

    There git-lfs would take Baton's settings for origin's, and copy each object onto itself.
    """
    git = repository.git
    url = await git.text("remote", "get-url", "--push", "origin")
    if url.startswith("file://"):
        url = unquote(url.removeprefix("file://"))
    if not url.startswith(("/", "~")):
        return None
    if not re.search(r"(?m)^Endpoint=file://", await git.text("lfs", "env")):
        return None
    for suffix in ("/.git", "", ".git/.git", ".git"):
        done = await git.attempt(
            "rev-parse", "--resolve-git-dir", f"{Path(url).expanduser()}{suffix}"
        )
        if not done.returncode:
            git_dir = Path(os.fsdecode(done.stdout).removesuffix("\n"))
            if (git_dir / "commondir").exists():
                git_dir /= (git_dir / "commondir").read_text().strip()
            options = (f"--file={git_dir}/config", "--default=lfs", "lfs.storage")
            return git_dir / await git.text("config", *options) / "objects"
    raise BatonError(Code.GIT_FAILED, f"Origin, {url}, is not a git repository.")


def _copy(source: Path, target: Path, oids: list[str]) -> None:
    for oid in oids:
        if (file := _in_store(target, oid)).is_file():
            continue
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with replacing(file) as draft:
                shutil.copyfile(_in_store(source, oid), draft)
        except OSError as error:
            message = f"An LFS object could not be copied to origin: {error}."
            raise BatonError(Code.GIT_FAILED, message, cause=error) from None


def _in_store(store: Path, oid: str) -> Path:
    return store / oid[:2] / oid[2:4] / oid


def _store(repository: Repository) -> Path:
    pinned = repository.pinned
    return pinned.common_dir / (pinned.setting("lfs.storage") or "lfs") / "objects"
