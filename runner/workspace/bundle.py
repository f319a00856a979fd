"""The commits that origin lacks, as one ordinary git bundle (see gitformat-bundle).

It always reaches back to what origin has, so the newest bundle is the only one needed. Baton writes
the header itself, because `git bundle` takes only refs, and a branch may be past what was reported.
LFS objects travel in it as a tree of blobs.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from runner.errors import BatonError, Code
from runner.system.git import Git, joined, words
from runner.workspace import lfs
from runner.workspace.objects import changes_in, checked
from runner.workspace.repository import FROM_ORIGIN, Repository
from runner.workspace.slots import Slots

_BASE = "refs/baton/base"
_LFS = "refs/baton/lfs"
_LONGEST_LINE = 4096


async def write_bundle(
    repository: Repository,
    file: Path,
    base: str,
    branches: Mapping[str, str],
    on_origin: Sequence[str],
) -> bool:
    """Use `Bundler.write`, which checks the branches first."""
    git = repository.git
    heads = {f"refs/heads/{branch}": checked(commit) for branch, commit in branches.items()}
    known = [*on_origin, *repository.origin.boundary()]
    if not await repository.lacking([base]):
        if await _only_here(repository, base, known):
            heads[_BASE] = base
        else:
            known.append(base)
    revisions = joined([*heads.values(), *(f"^{commit}" for commit in known)], "\n")
    options = ("--boundary", "--stdin", "--not", *FROM_ORIGIN)
    listed = (await git.text("rev-list", *options, stdin=revisions)).split() if heads else []
    commits = [commit for commit in listed if commit[0] != "-"]
    needed = [commit[1:] for commit in listed if commit[0] == "-"]
    # A branch may point to a commit that origin has only under another name.
    needed += sorted(set(heads.values()) - {*commits, *needed})
    if not heads:
        file.unlink(missing_ok=True)
        return False
    with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
        if lfs.in_use(repository):
            git = await _add_lfs_tree(repository, commits, heads, Path(scratch))
        header = ["# v2 git bundle"]
        if repository.pinned.setting("extensions.objectformat") == "sha256":
            header = ["# v3 git bundle", "@object-format=sha256"]
        header += [
            *(f"-{commit} " for commit in needed),
            *(f"{c} {r}" for r, c in heads.items()),
            "",
        ]
        draft = Path(scratch, "bundle")
        with draft.open("wb") as output:
            output.write(joined(header, "\n"))
            wanted = joined([*heads.values(), *(f"^{commit}" for commit in needed)], "\n")
            packing = ("--revs", "--stdout", "--quiet", "--delta-base-offset")
            await git.pipe("pack-objects", *packing, into=output.write, stdin=wanted)
        draft.replace(file)
    return True


async def read_bundle(repository: Repository, file: Path, run: str, base: str) -> list[str]:
    """Take in a bundle's commits, after fetching what they grew from, and give their tips.

    It moves no branch.
    """
    needed, heads = _read_header(file)
    if _BASE in heads:
        await repository.ensure(*needed)
    else:
        await repository.ensure(*needed, base=base)
    tree = heads.pop(_LFS, None)
    tips = sorted(set(heads.values()))
    done = await repository.git.attempt("bundle", "unbundle", str(file.absolute()))
    if not done.returncode:
        revisions = joined([*tips, *(f"^{commit}" for commit in needed)], "\n")
        options = ("--objects", "--quiet", "--stdin")
        done = await repository.git.attempt("rev-list", *options, stdin=revisions)
    if done.returncode:
        raise _damaged(file, words(done))
    if tree:
        await _store_lfs_objects(repository, tree, file)
    refs = {f"refs/baton/received/{_digest(run)}/{commit}": commit for commit in tips}
    for ref in refs:
        Slots(repository.home).note(run, ref)
    updates = (f"update {ref} {commit}" for ref, commit in refs.items())
    await repository.git.run("update-ref", "--stdin", stdin=joined(updates, "\n"))
    return tips


async def _only_here(repository: Repository, base: str, known: list[str]) -> bool:
    """Whether the base is a local commit. Where no ref tells of origin, it is taken not to be."""
    git = repository.git
    if not await git.text("for-each-ref", "--count=1", "refs/remotes/origin"):
        return False
    revisions = joined([base, *(f"^{commit}" for commit in known)], "\n")
    return bool(await git.text("rev-list", "-1", "--stdin", "--not", *FROM_ORIGIN, stdin=revisions))


async def _add_lfs_tree(
    repository: Repository, commits: list[str], heads: dict[str, str], scratch: Path
) -> Git:
    """Gives a Git that also sees the tree, which is kept out of the user's repository."""
    oids = list(await lfs.stored_objects(repository, await changes_in(repository.git, commits)))
    if not oids:
        return repository.git
    (scratch / "info").mkdir()
    (scratch / "info/alternates").write_bytes(bytes(repository.pinned.common_dir / "objects"))
    git = repository.git.using({"GIT_OBJECT_DIRECTORY": str(scratch.absolute())})
    paths = joined((str(lfs.object_path(repository, oid)) for oid in oids), "\n")
    blobs = await git.text("hash-object", "-w", "--no-filters", "--stdin-paths", stdin=paths)
    rows = (f"100644 blob {blob}\t{oid}" for blob, oid in zip(blobs.split(), oids, strict=True))
    heads[_LFS] = await git.text("mktree", stdin=joined(rows, "\n"))
    return git


async def _store_lfs_objects(repository: Repository, tree: str, file: Path) -> None:
    for oid in await repository.git.items("ls-tree", "-z", "--name-only", tree):
        if not re.fullmatch("[0-9a-f]{64}", oid):
            raise _damaged(file, "an LFS object has no valid name")
        target = lfs.object_path(repository, oid)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f"draft-{os.getpid()}")
        try:
            with draft.open("w+b") as output:
                await repository.git.pipe("cat-file", "blob", f"{tree}:{oid}", into=output.write)
                output.seek(0)
                if hashlib.file_digest(output, "sha256").hexdigest() != oid:
                    raise _damaged(file, f"the LFS object {oid} has other content")
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _read_header(file: Path) -> tuple[list[str], dict[str, str]]:
    """The commits that it needs, and those that it brings, by ref."""
    needed, heads = [], {}
    with file.open("rb") as bundle:
        if not re.fullmatch(rb"# v[23] git bundle\n", bundle.readline(_LONGEST_LINE)):
            raise _damaged(file, "it is not a git bundle")
        while (line := os.fsdecode(bundle.readline(_LONGEST_LINE))) != "\n":
            found = re.fullmatch(r"@.*\n|(-?)([0-9a-f]{40}|[0-9a-f]{64}) (.*)\n", line)
            if not found:
                raise _damaged(file, "its header is cut off")
            if found[1]:
                needed.append(found[2])
            elif found[2]:
                heads[found[3]] = found[2]
    return needed, heads


def _digest(run: str) -> str:
    return hashlib.sha256(run.encode()).hexdigest()[:12]


def _damaged(file: Path, cause: str) -> BatonError:
    message = f"Cannot read {file}: {cause}. Use another handoff of this run, or download it again."
    return BatonError(Code.RUN_UNREADABLE, message)
