"""Whether a branch has the work of some commits: by a merge, a squash or a rebase."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice

from runner.errors import BatonError
from runner.git.client import joined
from runner.workspace.merging import ConflictError, merged_tree, tree_of
from runner.workspace.repository import Repository

_TRIAL_MERGES = 50  # for one tip. Past them it counts as unmerged, and is kept.


async def merged_into(
    repository: Repository, tips: Collection[str], targets: Collection[str]
) -> set[str]:
    """Those of the tips whose work one of the targets has, or once had. All must be here."""
    found: set[str] = set()
    for tip in tips:
        for target in targets:
            with suppress(BatonError):  # unrelated histories, or ones that cannot be fetched
                if tip not in found and await _has_work(repository, target, tip):
                    found.add(tip)
    # A step's work also arrives inside a later step's, which may have rewritten it.
    rest = {tip for tip in tips if tip not in found} if found else set()
    return found | {tip for tip in rest if not await repository.visible_commits([tip], found)}


async def _has_work(repository: Repository, target: str, tip: str) -> bool:
    await repository.connect(tip, target)
    if not await repository.commits([tip], [target]):
        return True
    if await _adds_nothing(repository, target, tip):
        return True
    # The target may have changed the same lines since, so look where the work would have arrived.
    fork = await repository.git.text("merge-base", tip, target)
    paths = set(await repository.changed_paths(fork, tip))
    for commit in islice(_arrivals(await _changes(repository, target, tip), paths), _TRIAL_MERGES):
        if await _adds_nothing(repository, commit, tip):
            return True
    return False


async def _adds_nothing(repository: Repository, commit: str, tip: str) -> bool:
    try:
        return await merged_tree(repository, commit, tip) == await tree_of(repository, commit)
    except ConflictError:
        return False


async def _changes(repository: Repository, target: str, tip: str) -> dict[str, set[str]]:
    """The paths that each commit changed on the target's own line since the fork, oldest first."""
    git = repository.git
    listed = await git.text(
        "rev-list", "--first-parent", "--reverse", "--parents", target, f"^{tip}"
    )
    pairs = (" ".join(line.split()[:2]) for line in listed.splitlines())
    options = ("--stdin", "-r", "-z", "--raw", "--no-renames", "--ignore-submodules=none")
    fields = iter(await git.items("diff-tree", *options, stdin=joined(pairs, "\n")))
    changes: dict[str, set[str]] = {}
    paths: set[str] = set()
    for field in fields:
        if field.startswith(":"):
            paths.add(next(fields))
        else:
            paths = changes[field] = set()
    return changes


def _arrivals(changes: dict[str, set[str]], paths: set[str]) -> Iterator[str]:
    """The commits that change one of the paths, once all have changed. Closest fit first."""
    untouched, fits = set(paths), {}
    for commit, changed in changes.items():
        untouched -= changed
        if not untouched and changed & paths:
            fits[commit] = len(changed ^ paths)
    return iter(sorted(fits, key=fits.__getitem__))
