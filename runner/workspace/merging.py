"""Creates merges and commits with git plumbing, without a worktree."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from runner.fs.temporary import TemporaryFolder
from runner.git.client import Git, config_env, encode_items
from runner.workspace.repository import Repository
from runner.workspace.step_config import missing_identity
from runner.workspace.trailers import stamp

_EXIT_USAGE = 129  # git's exit code for an unknown option


class ConflictError(Exception):
    def __init__(self, paths: Sequence[str], tree: str = "") -> None:
        super().__init__(", ".join(paths))
        self.paths, self.tree = list(paths), tree  # the tree's other paths are merged


class RunInfo(NamedTuple):
    """The run and workflow that a commit's trailers name."""

    run: str
    workflow: str
    signoff: bool = False


class LoggedCommit(NamedTuple):
    id: str
    parents: list[str]
    lines: list[str]  # of its message


async def read_log(repository: Repository, tip: str, without: str) -> list[LoggedCommit]:
    """Return the commits in `tip` and not in `without`, newest first."""
    if not (commits := await repository.commits([tip], [without])):
        return []
    options = ("--no-walk=unsorted", "--stdin", "--format=%P%n%B%x00")
    listed = await repository.git.items(
        "rev-list", *options, stdin=encode_items(commits[::-1], "\n")
    )
    entries = (entry.lstrip("\n").split("\n") for entry in listed)
    return [LoggedCommit(h.split()[1], parents.split(), lines) for h, parents, *lines in entries]


async def write_commit(
    repository: Repository,
    tree: str,
    parents: Sequence[str],
    subject: str,
    by: RunInfo,
    trailer: str = "",
    at: int | None = None,
) -> str:
    """Create a commit with Baton's trailers, signed if the user's are. `at` sets its time."""
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), f"@{at} +0000") if at else {}
    git, stamped = await stamp(with_identity(repository).using(dates), by.workflow, by.signoff)
    signing = "-S" if repository.pinned.enabled("commit.gpgsign") else "--no-gpg-sign"
    options = [signing, *(word for parent in parents for word in ("-p", parent))]
    message = f"{subject}\n\nBaton-Run: {by.run}\n{stamped}" + (trailer and f"{trailer}\n")
    return await git.text("commit-tree", *options, tree, stdin=os.fsencode(message))


async def scratch_commit(repository: Repository, tree: str, parents: Sequence[str]) -> str:
    """Create a temporary commit that is only used to compute a merge."""
    options = ["--no-gpg-sign", "-m", "-", *(word for parent in parents for word in ("-p", parent))]
    return await with_identity(repository).text("commit-tree", *options, tree)


async def tree_of(repository: Repository, commit: str) -> str:
    return await repository.git.text("rev-parse", f"{commit}^{{tree}}")


async def merged_tree(
    repository: Repository, ours: str, theirs: str, shared: str | None = None
) -> str:
    """Merge two commits and return the tree, or raise ConflictError.

    `shared` overrides the merge base, so any part of it that one side lacks is removed.
    """
    await repository.deepen_to_merge_base(ours, theirs, *filter(None, [shared]))
    if shared:
        ours, theirs = [
            await scratch_commit(repository, f"{side}^{{tree}}", [shared, side])
            for side in (ours, theirs)
        ]
    options = ("--write-tree", "-z", "--name-only", "--no-messages")
    done = await repository.git.attempt("merge-tree", *options, ours, theirs)
    if done.returncode == _EXIT_USAGE:
        return await _merge_with_old_git(repository, ours, theirs)
    tree, *paths = os.fsdecode(done.stdout).removesuffix("\0").split("\0")
    if not tree:
        raise repository.git.failure("merge-tree", done)
    if done.returncode:
        raise ConflictError(paths, tree)
    return tree


async def merged_by_git(repository: Repository, ours: str, theirs: str) -> tuple[str, list[str]]:
    """Return the tree that git's merge leaves, and the paths in conflict."""
    try:
        return await merged_tree(repository, ours, theirs), []
    except ConflictError as conflict:
        return conflict.tree, conflict.paths


async def merge_already_landed(
    repository: Repository, tip: str, work: str, delivered: Collection[str], by: RunInfo
) -> str:
    """Merge into `tip` the `delivered` ancestors of `work` whose changes it already has.

    A step that reran after a crash pushes nothing if its first result had landed. Its commit has to
    be merged now, or a later edit of the same files would conflict.
    """
    for commit in await repository.commits([work], [tip]) if delivered else ():
        if commit in delivered:
            with suppress(ConflictError):
                tree = await merged_tree(repository, tip, commit)
                if tree == await tree_of(repository, tip):
                    subject = "Merge work that had landed already"
                    tip = await write_commit(repository, tree, [tip, commit], subject, by)
    return tip


async def _merge_with_old_git(repository: Repository, ours: str, theirs: str) -> str:
    """Merge with git before 2.38, which needs an index and a (possibly empty) working tree."""
    with TemporaryFolder() as scratch:
        folder = scratch / "tree"
        folder.mkdir()
        paths = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_WORK_TREE": str(folder)}
        not_sparse = config_env(repository.git.env, [("core.sparsecheckout", "false")])
        git = repository.git.using(paths | not_sparse | {"GIT_LFS_SKIP_SMUDGE": "1"}, folder)
        await git.run("read-tree", ours)
        done = await git.attempt("merge-recursive", "--", ours, theirs)
        if done.returncode == 1:
            entries = await git.items("ls-files", "-z", "--unmerged")
            files = sorted({entry.partition("\t")[2] for entry in entries})
            await git.run(
                "update-index", "--force-remove", "-z", "--stdin", stdin=encode_items(files)
            )
            raise ConflictError(files, await git.text("write-tree"))
        if done.returncode:
            raise git.failure("merge-recursive", done)
        return await git.text("write-tree")


def with_identity(repository: Repository) -> Git:
    git = repository.git
    return git.using(config_env(git.env, missing_identity(repository.pinned)))
