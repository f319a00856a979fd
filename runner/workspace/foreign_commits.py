"""Other people's changes inside Baton's work, and taking them out again.

Baton takes them in with a commit of its own, whose difference from its first parent is theirs and
nothing else. A trailer says so, and names that parent, so that a rebased copy does not count.
"""

from runner.workspace.merging import Logged, log, merged_tree, scratch_commit
from runner.workspace.repository import Repository

_TRAILER = "Baton-Others: "


def others_trailer(ours: str, branch: str) -> str:
    return f"{_TRAILER}{ours} on {branch}"


def brings_others(commit: Logged, branch: str | None = None) -> bool:
    """Whether it is such a commit: for that branch, or else for any."""
    if not commit.parents:
        return False
    trailer = others_trailer(commit.parents[0], branch or "")
    return any(line == trailer if branch else line.startswith(trailer) for line in commit.lines)


async def without_others(repository: Repository, work: str, successor: str) -> str:
    """A commit on `work` that lacks the others' changes which `successor` lacks.

    With that as the merge base, putting `successor` in the place of `work` leaves their changes.
    Raises ConflictError if Baton's work was built on them.
    """
    commits = await log(repository, work, successor)
    lacked = {commit.id for commit in commits}
    for commit in filter(brings_others, commits):
        ours, *theirs = commit.parents
        if lacked.issuperset(theirs):
            tree = await merged_tree(repository, work, ours, commit.id)
            work = await scratch_commit(repository, tree, [work])
    return work


async def undone_paths(repository: Repository, merge: Logged, theirs: str, ours: str) -> list[str]:
    """The files in which `ours` takes back a change that `merge` brought and `theirs` still has.

    That is a line of theirs that is gone, or one that they removed and is back. Spacing is ignored.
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
    """An empty line stands for the file itself."""
    done = await repository.git.attempt("cat-file", "blob", f"{commit}:{path}")
    lines = (b"".join(line.split()) for line in done.stdout.splitlines())
    return set() if done.returncode else {b"", *lines}
