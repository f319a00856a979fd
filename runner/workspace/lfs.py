"""Git LFS support: finding the objects that commits point to, and uploading them."""

import asyncio
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from runner.errors import BatonError, Code
from runner.fs.file_info import format_paths
from runner.fs.files import atomic_replace
from runner.fs.temporary import TemporaryFolder
from runner.git.client import encode_items
from runner.git.objects import Change, list_changes, read_blobs
from runner.workspace.repository import FROM_ORIGIN, Repository, batches

_MAX_POINTER_SIZE = 1024
_POINTER = re.compile(rb"version https://\S+\n(?:ext-.*\n)*oid sha256:([0-9a-f]{64})\n")


def in_use(repository: Repository) -> bool:
    return _store(repository).is_dir()


def object_path(repository: Repository, oid: str) -> Path:
    return _in_store(_store(repository), oid)


async def stored_objects(repository: Repository, changes: Iterable[Change]) -> dict[str, Change]:
    """Return the locally stored LFS objects that these changes point to, by object id."""
    pointers = await _find_pointers(repository, changes) if in_use(repository) else {}
    return {oid: each for oid, each in pointers.items() if object_path(repository, oid).is_file()}


async def upload(repository: Repository, commit: str, *bases: str) -> None:
    """Upload the LFS objects of every commit since `bases`. Raise if one is unavailable.

    Git's pre-push hook would do this, but Baton runs no hooks.
    """
    if not (in_use(repository) or repository.pinned.setting("filter.lfs.clean")):
        return
    changes = await list_changes(repository.git, await repository.commits([commit], bases))
    if not (pointers := await _find_pointers(repository, changes)):
        return
    local = [oid for oid in pointers if object_path(repository, oid).is_file()]
    folder = await _origin_store(repository)
    for oid in pointers.keys() - local:
        if not await _is_on_origin(repository, oid, pointers[oid], folder):
            raise BatonError(
                Code.GIT_FAILED,
                f"The LFS object of {format_paths([pointers[oid].path])} is not in this clone, "
                "nor to be had from origin. Go on in the clone where the step ran, or retry the "
                "step.",
            )
    if folder:
        await asyncio.to_thread(_copy_to_origin, _store(repository), folder, local)
        return
    for batch in batches(local):
        await repository.origin.run("lfs", "push", "--object-id", "origin", *batch)


def copy_object(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with atomic_replace(target) as draft:
        shutil.copyfile(source, draft)


def link_local_origin(repository: Repository, git_dir: Path) -> None:
    """Let git-lfs read the objects of an origin that is a local folder, as an alternate.

    Otherwise it mistakes Baton's settings for origin's, and looks for them in this clone. Git
    ignores this alternates file, since it finds objects through GIT_COMMON_DIR.
    """
    if origin := _local_origin(repository):
        (git_dir / "objects/info").mkdir(parents=True)
        alternates = encode_items([str(origin.resolve() / "objects")], "\n")
        (git_dir / "objects/info/alternates").write_bytes(alternates)


async def copy_from_local_origin(repository: Repository, changes: Iterable[Change]) -> None:
    """Like `link_local_origin`, for the user's own git directory, which gets no alternate."""
    if origin := _local_origin(repository):
        for oid in await _find_pointers(repository, changes):
            source, target = _in_store(origin / "lfs/objects", oid), object_path(repository, oid)
            if source.is_file() and not target.is_file():
                await asyncio.to_thread(copy_object, source, target)


def _local_origin(repository: Repository) -> Path | None:
    """Return origin's git directory, if that is a local folder with LFS objects."""
    url = repository.origin.url
    folder = repository.root / os.path.expanduser(_url_to_path(url))  # noqa: PTH111 (never raises)
    for origin in (folder / ".git", folder, Path(f"{folder}.git")) if url else ():
        if os.path.isdir(origin / "lfs/objects"):  # noqa: PTH112 (never raises)
            return origin
    return None


def _url_to_path(url: str) -> str:
    return unquote(url.removeprefix("file://")) if url.startswith("file://") else url


async def _find_pointers(repository: Repository, changes: Iterable[Change]) -> dict[str, Change]:
    blobs = {change.blob: change for change in changes if change.blob}
    if not blobs:
        return {}
    listing = ("cat-file", "--batch-check=%(objectname) %(objectsize)")
    sizes = (await repository.git.text(*listing, stdin=encode_items(blobs, "\n"))).splitlines()
    small = [blob for blob, size in map(str.split, sizes) if int(size) <= _MAX_POINTER_SIZE]
    found = {}
    for blob, content in (await read_blobs(repository.git, small)).items():
        if pointer := _POINTER.match(content):
            found[pointer[1].decode()] = blobs[blob]
    return found


async def _is_on_origin(
    repository: Repository, oid: str, change: Change, folder: Path | None
) -> bool:
    """Whether origin has the object. Also true for a file that only looks like a pointer."""
    git = repository.git
    if not await git.text("rev-list", "-1", change.commit, "--not", *FROM_ORIGIN):
        return True  # whoever pushed that commit uploaded its objects
    with TemporaryFolder() as scratch:
        indexed = git.using({"GIT_INDEX_FILE": f"{scratch}/index"})
        await indexed.run("read-tree", change.commit)
        options = ("--cached", "-z", "--stdin", "filter")
        if (await indexed.items("check-attr", *options, stdin=encode_items([change.path])))[
            2
        ] != "lfs":
            return True
    if folder:
        return _in_store(folder, oid).is_file()
    # git-lfs can only check for an object by downloading it.
    pointer = await git.run("cat-file", "blob", change.blob or "")
    fetching = git.using({"GIT_LFS_SKIP_SMUDGE": "0"})
    everything = ("-c", "lfs.fetchinclude=", "-c", "lfs.fetchexclude=")
    try:
        await fetching.pipe(*everything, "lfs", "smudge", into=len, stdin=pointer)
    except BatonError:
        return False
    return object_path(repository, oid).is_file()


async def _origin_store(repository: Repository) -> Path | None:
    """Return origin's LFS store, if origin is a local folder and no LFS server is configured.

    There git-lfs would mistake Baton's settings for origin's, and copy each object onto itself.
    """
    git = repository.git
    url = _url_to_path(await git.text("remote", "get-url", "--push", "origin"))
    if not url.startswith(("/", "~")):
        return None
    if not re.search(r"(?m)^Endpoint=file://", await git.text("lfs", "env")):
        return None
    for suffix in ("/.git", "", ".git/.git", ".git"):
        candidate = f"{Path(url).expanduser()}{suffix}"
        done = await git.attempt("rev-parse", "--resolve-git-dir", candidate)
        if not done.returncode:
            git_dir = Path(os.fsdecode(done.stdout).removesuffix("\n"))
            if (git_dir / "commondir").exists():
                git_dir /= (git_dir / "commondir").read_text().strip()
            options = (f"--file={git_dir}/config", "--default=lfs", "lfs.storage")
            return git_dir / await git.text("config", *options) / "objects"
    raise BatonError(Code.GIT_FAILED, f"Origin, {url}, is not a git repository.")


def _copy_to_origin(source: Path, target: Path, oids: list[str]) -> None:
    for oid in oids:
        try:
            if not (file := _in_store(target, oid)).is_file():
                copy_object(_in_store(source, oid), file)
        except OSError as error:
            message = f"An LFS object could not be copied to origin: {error}."
            raise BatonError(Code.GIT_FAILED, message, cause=error) from None


def _in_store(store: Path, oid: str) -> Path:
    return store / oid[:2] / oid[2:4] / oid


def _store(repository: Repository) -> Path:
    pinned = repository.pinned
    return pinned.common_dir / (pinned.setting("lfs.storage") or "lfs") / "objects"
