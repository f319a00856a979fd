"""Runs' branches on origin: which there are, which are spent, and removing them."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from runner.engine.messages import Base
from runner.errors import BatonError
from runner.workspace.merged import merged_into
from runner.workspace.repository import Repository

# The names that Baton gives. Any other beneath baton/ is a person's.
_NAME = re.compile(r"refs/heads/baton/(r[0-9a-f]{12})/(?:[^/]+/p\d+|set-aside/.+)")


async def branches_by_run(repository: Repository) -> dict[str, dict[str, str]]:
    """Run -> full ref name -> commit."""
    found: dict[str, dict[str, str]] = {}
    for ref, tip in (await repository.origin.ls_remote("refs/heads/baton/*")).items():
        if match := _NAME.fullmatch(ref):
            found.setdefault(match[1], {})[ref] = tip
    return found


async def target_tip(repository: Repository, base: Base) -> str | None:
    """Of the base's branch on origin, or of the default branch if there is no such branch."""
    tip = await repository.fetch_branch(base["ref"]) if base["ref"] else None
    if not tip and (tip := (await repository.origin.ls_remote("HEAD")).get("HEAD")):
        await repository.ensure(tip)
    return tip


async def spent_tips(
    repository: Repository, base: Base, tips: Collection[str], reported: Iterable[str] = ()
) -> set[str]:
    """Those that are empty or merged.

    `reported` are the run's commits. The one that was merged may have lost its branch since.
    """
    open_ = set(tips) - {base["commit"]}
    if not open_:
        return set(tips)
    await repository.ensure(*open_)
    targets = [tip] if (tip := await target_tip(repository, base)) else []
    merged = await merged_into(repository, open_, targets)
    for commit in set(reported) - set(tips):
        if left := open_ - merged:
            with suppress(BatonError):  # origin may have pruned it
                await repository.ensure(commit)
                merged |= await merged_into(repository, [commit, *left], targets)
    return set(tips) - (open_ - merged)


async def last_commit_time(repository: Repository, tips: Collection[str]) -> float:
    await repository.ensure(*tips)
    listed = await repository.git.text("rev-list", "--no-walk", "--timestamp", *tips)
    return max(float(line.split()[0]) for line in listed.splitlines())


async def remove_branches(repository: Repository, tips: Mapping[str, str]) -> dict[str, str]:
    """Each only if it is still at that commit. Gives the reason for each one that is left."""
    results = await repository.origin.push(dict.fromkeys(tips), leases=tips)
    return {ref: pushed.reason for ref, pushed in results.items() if not pushed.ok}
