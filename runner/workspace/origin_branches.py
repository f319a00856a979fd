"""Lists the branches that runs have pushed to origin, and deletes those no longer needed."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from runner.engine.messages import Base
from runner.errors import BatonError
from runner.workspace.merge_detection import merged_into
from runner.workspace.repository import Repository

# The branch names that Baton creates. Any other branch under baton/ belongs to a person.
_NAME = re.compile(r"refs/heads/baton/(r[0-9a-f]{12})/(?:[^/]+/p\d+|set-aside/.+)")


async def branches_by_run(repository: Repository) -> dict[str, dict[str, str]]:
    """Return run id -> full ref name -> commit."""
    found: dict[str, dict[str, str]] = {}
    for ref, tip in (await repository.origin.ls_remote("refs/heads/baton/*")).items():
        if match := _NAME.fullmatch(ref):
            found.setdefault(match[1], {})[ref] = tip
    return found


async def target_tip(repository: Repository, base: Base) -> str | None:
    """Fetch the tip of the base branch, or of origin's default branch if that is missing."""
    tip = await repository.fetch_branch(base["ref"]) if base["ref"] else None
    if not tip and (tip := (await repository.origin.ls_remote("HEAD")).get("HEAD")):
        await repository.ensure(tip)
    return tip


async def spent_tips(
    repository: Repository, base: Base, tips: Collection[str], reported: Iterable[str] = ()
) -> set[str]:
    """Return the tips that have no commits or have been merged.

    `reported` holds all the run's commits, since a merged one may no longer have a branch.
    """
    pending = set(tips) - {base["commit"]}
    if not pending:
        return set(tips)
    await repository.ensure(*pending)
    targets = [tip] if (tip := await target_tip(repository, base)) else []
    merged = await merged_into(repository, pending, targets)
    for commit in set(reported) - set(tips):
        if unmerged := pending - merged:
            with suppress(BatonError):  # origin may have pruned it
                await repository.ensure(commit)
                merged |= await merged_into(repository, [commit, *unmerged], targets)
    return set(tips) - (pending - merged)


async def last_commit_time(repository: Repository, tips: Collection[str]) -> float:
    await repository.ensure(*tips)
    listed = await repository.git.text("rev-list", "--no-walk", "--timestamp", *tips)
    return max(float(line.split()[0]) for line in listed.splitlines())


async def remove_branches(repository: Repository, tips: Mapping[str, str]) -> dict[str, str]:
    """Delete each branch that is still at the given commit. Return the reason for each failure."""
    results = await repository.origin.push(dict.fromkeys(tips), leases=tips)
    return {ref: pushed.reason for ref, pushed in results.items() if not pushed.ok}
