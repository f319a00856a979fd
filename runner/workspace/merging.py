"""Merges and commits that are made without a worktree."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from runner.fs.temporary import TemporaryFolder
from runner.git.client import Git, joined, with_settings
from runner.workspace.repository import Repository
from runner.workspace.step_settings import missing_identity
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


class Logged(NamedTuple):
    id: str
    parents: list[str]
    lines: list[str]  # of its message


async def log(repository: Repository, tip: str, without: str) -> list[Logged]:
    """The commits in `tip` and not in `without`, newest first."""
    if not (commits := await repository.commits([tip], [without])):
        return []
    options = ("--no-walk=unsorted", "--stdin", "--format=%P%n%B%x00")
    listed = await repository.git.items("rev-list", *options, stdin=joined(commits[::-1], "\n"))
    entries = (entry.lstrip("\n").split("\n") for entry in listed)
    return [Logged(head.split()[1], parents.split(), lines) for head, parents, *lines in entries]


async def write_commit(
    repository: Repository,
    tree: str,
    parents: Sequence[str],
    subject: str,
    by: Maker,
    trailer: str = "",
    at: int | None = None,
) -> str:
    """It is signed if the user's commits are. `at` is its time, if that is not to be now."""
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"@{at} +0000") if at else {}
    git, stamped = await stamp(_with_identity(repository).using(dates), by.workflow)
    signing = "-S" if repository.pinned.enabled("commit.gpgsign") else "--no-gpg-sign"
    options = [signing, *(word for parent in parents for word in ("-p", parent))]
    message = f"{subject}\n\nBaton-Run: {by.run}\n{stamped}" + (trailer and f"{trailer}\n")
    return await git.text("commit-tree", *options, tree, stdin=os.fsencode(message))


async def scratch_commit(repository: Repository, tree: str, parents: Sequence[str]) -> str:
    """One that serves only to work out a merge."""
    options = ["--no-gpg-sign", "-m", "-", *(word for each in parents for word in ("-p", each))]
    return await _with_identity(repository).text("commit-tree", *options, tree)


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
        ours, theirs = [
            await scratch_commit(repository, f"{side}^{{tree}}", [shared, side])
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


async def with_repeated_work(
    repository: Repository, tip: str, work: str, delivered: Collection[str], by: Maker
) -> str:
    """`tip`, merged with those `delivered` commits under `work` whose changes it has already.

    A step that ran again after its job was lost pushes nothing, if its first result had landed.
    So its commit is merged only now, or a later edit of its files would conflict.
    """
    for commit in await repository.commits([work], [tip]) if delivered else ():
        if commit in delivered:
            with suppress(ConflictError):
                tree = await merged_tree(repository, tip, commit)
                if tree == await tree_of(repository, tip):
                    subject = "Merge work that had landed already"
                    tip = await write_commit(repository, tree, [tip, commit], subject, by)
    return tip


async def _merged_by_old_git(repository: Repository, ours: str, theirs: str) -> str:
    """Before 2.38 a merge needs an index and a folder, though the folder may be empty."""
    with TemporaryFolder() as scratch:
        folder = scratch / "tree"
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
