"""Merges and commits that are made without a worktree."""

import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from runner.system.git import Git, with_settings
from runner.workspace.author import missing_identity
from runner.workspace.repository import Repository
from runner.workspace.trailers import stamp

_USAGE = 129


class ConflictError(Exception):
    def __init__(self, paths: Sequence[str]) -> None:
        super().__init__(", ".join(paths))
        self.paths = list(paths)


class Maker(NamedTuple):
    """Whose commit it is, for its trailers."""

    run: str
    workflow: str


async def write_commit(
    repository: Repository,
    tree: str,
    parents: Sequence[str],
    subject: str,
    by: Maker,
    trailer: str = "",
) -> str:
    """It is signed if the user's commits are."""
    git, stamped = await stamp(_with_identity(repository), by.workflow)
    signing = "-S" if repository.pinned.enabled("commit.gpgsign") else "--no-gpg-sign"
    options = [signing, *(word for parent in parents for word in ("-p", parent))]
    message = f"{subject}\n\nBaton-Run: {by.run}\n{stamped}" + (trailer and f"{trailer}\n")
    return await git.text("commit-tree", *options, tree, stdin=os.fsencode(message))


async def tree_of(repository: Repository, commit: str) -> str:
    return await repository.git.text("rev-parse", f"{commit}^{{tree}}")


async def merged_tree(
    repository: Repository, ours: str, theirs: str, shared: str | None = None
) -> str:
    """The tree of a merge. Raises ConflictError.

    Both sides count as having grown from `shared`, so what one of them lacks of it is taken out.
    """
    await repository.connect(ours, theirs, *filter(None, [shared]))
    if shared:
        git, flags = _with_identity(repository), ("--no-gpg-sign", "-m", "-", "-p", shared)
        ours, theirs = [
            await git.text("commit-tree", *flags, "-p", side, f"{side}^{{tree}}")
            for side in (ours, theirs)
        ]
    options = ("--write-tree", "-z", "--name-only", "--no-messages")
    done = await repository.git.attempt("merge-tree", *options, ours, theirs)
    if done.returncode == _USAGE:
        return await _merged_by_old_git(repository, ours, theirs)
    tree, *paths = os.fsdecode(done.stdout).removesuffix("\0").split("\0")
    if not tree:
        raise repository.git.failure("merge-tree", done)
    if done.returncode:
        raise ConflictError(paths)
    return tree


async def _merged_by_old_git(repository: Repository, ours: str, theirs: str) -> str:
    """Before 2.38 a merge needs an index and a folder, though the folder may be empty."""
    with TemporaryDirectory(prefix="baton-merge-") as scratch:
        folder = Path(scratch, "tree")
        folder.mkdir()
        places = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_WORK_TREE": str(folder)}
        whole = with_settings(repository.git.env, [("core.sparsecheckout", "false")])
        git = repository.git.using(places | whole | {"GIT_LFS_SKIP_SMUDGE": "1"}, folder)
        await git.run("read-tree", ours)
        done = await git.attempt("merge-recursive", "--", ours, theirs)
        if done.returncode == 1:
            entries = await git.items("ls-files", "-z", "--unmerged")
            raise ConflictError(sorted({entry.partition("\t")[2] for entry in entries}))
        if done.returncode:
            raise git.failure("merge-recursive", done)
        return await git.text("write-tree")


def _with_identity(repository: Repository) -> Git:
    git = repository.git
    return git.using(with_settings(git.env, missing_identity(repository.pinned)))
