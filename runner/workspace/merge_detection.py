"""Detects whether commits have reached a branch, by a merge, a squash or a rebase."""

from collections.abc import Collection
from contextlib import suppress

from runner.errors import BatonError
from runner.git.client import encode_items
from runner.workspace.merging import ConflictError, merged_tree, tree_of
from runner.workspace.repository import Repository

_MAX_TRIAL_MERGES = 50  # per tip; beyond this it counts as unmerged, and is kept


async def merged_into(
    repository: Repository, tips: Collection[str], targets: Collection[str], base: str | None = None
) -> set[str]:
    """Return the tips that were merged into any target. All the commits must be in the clone.

    With `base`, only the changes since that commit need to have arrived.
    """
    found: set[str] = set()
    for tip in tips:
        for target in targets:
            with suppress(BatonError):  # unrelated histories, or ones that cannot be fetched
                if tip not in found and await _is_merged(repository, target, tip, base):
                    found.add(tip)
    # A tip also counts as merged if a merged tip contains it, even if that rewrote its changes.
    rest = {tip for tip in tips if tip not in found} if found else set()
    return found | {tip for tip in rest if not await repository.visible_commits([tip], found)}


async def _is_merged(repository: Repository, target: str, tip: str, base: str | None) -> bool:
    await repository.deepen_to_merge_base(tip, target)
    if not await repository.commits([tip], [target]):
        return True
    if await _adds_nothing(repository, target, tip, base):
        return True
    # The target may have changed those lines since, so try the commits that could be the merge.
    fork = base or await repository.git.text("merge-base", tip, target)
    paths = set(await repository.changed_paths(fork, tip))
    changes = await _paths_by_commit(repository, target, tip)
    for commit in _candidates(changes, paths)[:_MAX_TRIAL_MERGES]:
        if await _adds_nothing(repository, commit, tip, base):
            return True
    return False


async def _adds_nothing(repository: Repository, commit: str, tip: str, base: str | None) -> bool:
    try:
        return await merged_tree(repository, commit, tip, base) == await tree_of(repository, commit)
    except ConflictError:
        return False


async def _paths_by_commit(repository: Repository, target: str, tip: str) -> dict[str, set[str]]:
    """Return the paths changed by each first-parent commit of `target` since the fork, in order."""
    git = repository.git
    order = ("--first-parent", "--reverse", "--parents")
    listed = await git.text("rev-list", *order, target, f"^{tip}")
    pairs = (" ".join(line.split()[:2]) for line in listed.splitlines())
    options = ("--stdin", "-r", "-z", "--raw", "--no-renames", "--ignore-submodules=none")
    fields = iter(await git.items("diff-tree", *options, stdin=encode_items(pairs, "\n")))
    changes: dict[str, set[str]] = {}
    paths: set[str] = set()
    for field in fields:
        if field.startswith(":"):
            paths.add(next(fields))
        else:
            paths = changes[field] = set()
    return changes


def _candidates(changes: dict[str, set[str]], paths: set[str]) -> list[str]:
    """Return the commits that could have completed a merge of `paths`, closest match first."""
    untouched, distances = set(paths), {}
    for commit, changed in changes.items():
        untouched -= changed
        if not untouched and changed & paths:
            distances[commit] = len(changed ^ paths)
    return sorted(distances, key=distances.__getitem__)
