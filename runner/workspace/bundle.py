"""Writes and reads the git bundle that carries unpushed commits from one job to the next.

A bundle holds everything that origin lacks, so only the newest is ever needed. LFS objects are
stored in it as a tree of blobs.
"""

import asyncio
import hashlib
import re
import tempfile
from collections.abc import Collection, Container, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from runner.errors import BatonError
from runner.fs.files import atomic_replace
from runner.git.bundle_format import (
    BundleHeader,
    damaged_bundle_error,
    extract_pack,
    read_header,
    write_bundle_file,
)
from runner.git.client import Git, encode_items, error_output
from runner.git.objects import list_changes, validate_commit_id
from runner.workspace import lfs
from runner.workspace.kept_refs import SET_ASIDE, is_kept_ref, keep, kept_refs
from runner.workspace.repository import HEADS, Repository, revisions
from runner.workspace.worktree_pool import WorktreePool

_BASE = "refs/baton/base"
_LFS = "refs/baton/lfs"


class _Pack(NamedTuple):
    file: Path
    objects: set[str]
    prerequisites: list[str]


async def write_bundle(
    repository: Repository,
    file: Path,
    base: str,
    refs: Mapping[str, str],
    on_origin: Sequence[str],
    earlier: Path | None = None,
) -> bool:
    """Write a bundle of `refs`, unchecked: callers should go through `Bundler.write`.

    If it shares objects with the `earlier` bundle, it starts with that pack, to save storage.
    """
    git = repository.git
    heads = {ref: validate_commit_id(commit) for ref, commit in refs.items()}
    known = [*on_origin, *repository.origin.boundary()]
    if not await repository.missing_commits([base]):
        if await _is_local_only(repository, base, known):
            heads[_BASE] = base
        else:
            known.append(base)
    if not heads:
        file.unlink(missing_ok=True)
        return False
    listed = await repository.not_from_origin(heads.values(), known, "--boundary")
    commits = [commit for commit in listed if commit[0] != "-"]
    prerequisites = [commit[1:] for commit in listed if commit[0] == "-"]
    # A branch may point to a commit that origin has only under another name.
    prerequisites += sorted(set(heads.values()) - {*commits, *prerequisites})
    object_format = repository.pinned.setting("extensions.objectformat") or "sha1"
    with tempfile.TemporaryDirectory(dir=file.parent.absolute()) as folder:
        scratch = Path(folder)
        if lfs.in_use(repository):
            git = await _add_lfs_tree(repository, commits, heads, scratch)
        objects = await _list_objects(git, BundleHeader(prerequisites, heads))
        old = await _read_pack(git, earlier, scratch, object_format) if earlier else None
        packs = [scratch / "new.pack"]
        if old and not old.objects.isdisjoint(objects):
            objects = {name: row for name, row in objects.items() if name not in old.objects}
            # Keep the old pack's prerequisites, so that none of its commits lacks a parent.
            inherited = (commit for commit in old.prerequisites if commit not in objects)
            prerequisites = list(dict.fromkeys([*prerequisites, *inherited]))
            packs.insert(0, old.file)
        with packs[-1].open("wb") as output:
            packing = ("--stdout", "--quiet", "--delta-base-offset")
            wanted = encode_items(objects.values(), "\n")
            await git.pipe("pack-objects", *packing, into=output.write, stdin=wanted)
        draft = scratch / "bundle"
        header = BundleHeader(prerequisites, heads)
        await asyncio.to_thread(write_bundle_file, draft, header, packs, object_format)
        draft.replace(file)
    return True


async def read_bundle(
    repository: Repository, file: Path, run: str, base: str, watched: Collection[str] = ()
) -> None:
    """Fetch a bundle's prerequisites, import its commits and restore its kept refs.

    No branch is moved. The `watched` heads and targets need no history down to the base.
    """
    prerequisites, heads = read_header(file)
    if _BASE in heads or not set(prerequisites).isdisjoint(watched):
        await repository.fetch_missing(*prerequisites)
    else:
        await repository.fetch_missing(*prerequisites, base=base)
    tree = heads.pop(_LFS, None)
    tips = sorted(set(heads.values()))
    done = await repository.git.attempt("bundle", "unbundle", str(file.absolute()))
    if not done.returncode:
        options = ("--objects", "--quiet", "--stdin")
        done = await repository.git.attempt(
            "rev-list", *options, stdin=revisions(tips, prerequisites)
        )
    if done.returncode:
        raise damaged_bundle_error(file, error_output(done))
    if tree:
        await _store_lfs_objects(repository, tree, file)
    digest = hashlib.sha256(run.encode()).hexdigest()[:12]
    refs = {f"refs/baton/received/{digest}/{commit}": commit for commit in tips}
    for ref in refs:
        WorktreePool(repository.home).record_ref(run, ref)
    updates = (f"update {ref} {commit}" for ref, commit in refs.items())
    await repository.git.run("update-ref", "--stdin", stdin=encode_items(updates, "\n"))
    for ref in filter(is_kept_ref, heads):
        await keep(repository, run, ref, heads[ref])


async def read_superseded_bundle(
    repository: Repository, file: Path, run: str, base: str, reported: Container[str]
) -> None:
    """Save a superseded job's bundle: branch tips that were not `reported` become kept refs."""
    heads = read_header(file).heads
    unreported = {c for ref, c in heads.items() if ref.startswith(HEADS) and c not in reported}
    existing = (await kept_refs(repository, run)).values()
    if unreported or any(is_kept_ref(ref) and c not in existing for ref, c in heads.items()):
        await read_bundle(repository, file, run, base)
    for commit in sorted(unreported):
        await keep(repository, run, f"{SET_ASIDE}{commit[:12]}", commit)


async def _list_objects(git: Git, header: BundleHeader) -> dict[str, str]:
    """Map each object id to its input line for pack-objects, whose path helps to find deltas."""
    wanted = revisions(header.heads.values(), header.prerequisites)
    rows = (await git.text("rev-list", "--objects", "--stdin", stdin=wanted)).split("\n")
    return {row.partition(" ")[0]: row for row in rows if row}


async def _read_pack(git: Git, bundle: Path, scratch: Path, object_format: str) -> _Pack | None:
    """Extract a bundle's pack. Return None if it is unreadable, which only costs space."""
    pack, option = scratch / "old.pack", f"--object-format={object_format}"
    try:
        await asyncio.to_thread(extract_pack, bundle, pack)
        await git.run("index-pack", option, str(pack))
        index = await git.text("show-index", option, stdin=pack.with_suffix(".idx").read_bytes())
    except BatonError:
        return None
    return _Pack(
        pack, {row.split()[1] for row in index.splitlines()}, read_header(bundle).prerequisites
    )


async def _is_local_only(repository: Repository, base: str, known: list[str]) -> bool:
    """Whether origin lacks the base. Assumed false in a clone with no remote-tracking refs."""
    if base in known:
        return False
    has_tracking = await repository.git.text("for-each-ref", "--count=1", "refs/remotes/origin")
    return bool(has_tracking and await repository.not_from_origin([base], known, "-1"))


async def _add_lfs_tree(
    repository: Repository, commits: list[str], heads: dict[str, str], scratch: Path
) -> Git:
    """Add a tree of LFS objects to `heads`, stored in `scratch`. Return a Git that can read it."""
    oids = list(await lfs.stored_objects(repository, await list_changes(repository.git, commits)))
    if not oids:
        return repository.git
    (scratch / "info").mkdir()
    (scratch / "info/alternates").write_bytes(bytes(repository.pinned.common_dir / "objects"))
    git = repository.git.using({"GIT_OBJECT_DIRECTORY": str(scratch.absolute())})
    paths = encode_items((str(lfs.object_path(repository, oid)) for oid in oids), "\n")
    blobs = await git.text("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=paths)
    rows = (f"100644 blob {blob}\t{oid}" for blob, oid in zip(blobs.split(), oids, strict=True))
    heads[_LFS] = await git.text("mktree", stdin=encode_items(rows, "\n"))
    return git


async def _store_lfs_objects(repository: Repository, tree: str, file: Path) -> None:
    for oid in await repository.git.items("ls-tree", "-z", "--name-only", tree):
        if not re.fullmatch("[0-9a-f]{64}", oid):
            raise damaged_bundle_error(file, "an LFS object has no valid name")
        target = lfs.object_path(repository, oid)
        target.parent.mkdir(parents=True, exist_ok=True)
        with atomic_replace(target) as draft, draft.open("w+b") as output:
            await repository.git.pipe("cat-file", "blob", f"{tree}:{oid}", into=output.write)
            output.seek(0)
            if hashlib.file_digest(output, "sha256").hexdigest() != oid:
                raise damaged_bundle_error(file, f"the LFS object {oid} has other content")
