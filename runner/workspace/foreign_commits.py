"""Tracks changes that other people pushed to a run's branch, so that Baton never reverts them.

Baton brings them in with a commit whose diff from its first parent is exactly their changes. A
trailer marks that commit and names the parent, so that a rebased copy does not match.
"""

from runner.workspace.merging import LoggedCommit, merged_tree, read_log, scratch_commit
from runner.workspace.repository import Repository

_TRAILER = "Baton-Others: "


def foreign_trailer(ours: str, branch: str) -> str:
    return f"{_TRAILER}{ours} on {branch}"


def is_foreign_merge(commit: LoggedCommit, branch: str | None = None) -> bool:
    """Whether the commit has that trailer for `branch` (or for any branch, if None)."""
    if not commit.parents:
        return False
    trailer = foreign_trailer(commit.parents[0], branch or "")
    return any(line == trailer if branch else line.startswith(trailer) for line in commit.lines)


async def without_foreign(repository: Repository, work: str, successor: str) -> str:
    """Return a commit on `work` that reverts the foreign changes which `successor` lacks.

    With it as the merge base, replacing `work` by `successor` preserves those changes. Raise
    ConflictError if Baton's work depends on them.
    """
    commits = await read_log(repository, work, successor)
    missing = {commit.id for commit in commits}
    for commit in filter(is_foreign_merge, commits):
        ours, *theirs = commit.parents
        if missing.issuperset(theirs):
            tree = await merged_tree(repository, work, ours, commit.id)
            work = await scratch_commit(repository, tree, [work])
    return work


async def reverted_paths(
    repository: Repository, merge: LoggedCommit, theirs: str, ours: str
) -> list[str]:
    """Return the files where `ours` reverts a change that `merge` brought and `theirs` still has.

    That means an added line is gone or a removed line is back. Whitespace is ignored.
    """
    differing = set(await repository.changed_paths(theirs, ours))
    undone = []
    for path in await repository.changed_paths(merge.parents[0], merge.id):
        if path in differing:
            commits = (merge.parents[0], merge.id, theirs, ours)
            before, after, now, new = [await _lines(repository, each, path) for each in commits]
            if (after - before) & (now - new) or (before - after) & (new - now):
                undone.append(path)
    return undone


async def _lines(repository: Repository, commit: str, path: str) -> set[bytes]:
    """Return a file's lines without whitespace, plus an empty line if the file exists."""
    done = await repository.git.attempt("cat-file", "blob", f"{commit}:{path}")
    lines = (b"".join(line.split()) for line in done.stdout.splitlines())
    return set() if done.returncode else {b"", *lines}
