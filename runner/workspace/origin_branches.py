"""The branches that runs have pushed to origin: listing, deleting, and recording Baton's commits.

A job may crash and lose its history, and the next job must still tell Baton's commits from a
person's. So a ref on origin records each push. A job that writes the run ref needs no such
record: its history goes in the same push.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from runner.engine.messages import Base
from runner.errors import BatonError
from runner.git.remote import Origin
from runner.workspace.merge_detection import merged_into
from runner.workspace.repository import Repository, batches

# The branch names that Baton creates. Any other branch under baton/ belongs to a person.
_NAME = re.compile(r"refs/heads/baton/(r[0-9a-f]{12})/(?:[^/]+/p\d+|_run|set-aside/.+)")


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
        await repository.fetch_missing(tip)
    return tip


async def merged_or_empty_tips(
    repository: Repository, base: Base, tips: Collection[str], reported: Iterable[str] = ()
) -> set[str]:
    """Return the tips that have no commits or have been merged.

    `reported` holds all the run's commits, since a merged one may no longer have a branch.
    """
    pending = set(tips) - {base["commit"]}
    if not pending:
        return set(tips)
    await repository.fetch_missing(*pending)
    targets = [tip] if (tip := await target_tip(repository, base)) else []
    merged = await merged_into(repository, pending, targets)
    for commit in set(reported) - set(tips):
        if unmerged := pending - merged:
            with suppress(BatonError):  # origin may have pruned it
                await repository.fetch_missing(commit)
                merged |= await merged_into(repository, [commit, *unmerged], targets)
    return set(tips) - (pending - merged)


async def last_commit_time(repository: Repository, tips: Collection[str]) -> float:
    await repository.fetch_missing(*tips)
    listed = await repository.git.text("rev-list", "--no-walk", "--timestamp", *tips)
    return max(float(line.split()[0]) for line in listed.splitlines())


async def remove_branches(repository: Repository, tips: Mapping[str, str]) -> dict[str, str]:
    """Delete each branch that is still at the given commit. Return the reason for each failure."""
    results = await repository.origin.push(dict.fromkeys(tips), leases=tips)
    return {ref: pushed.reason for ref, pushed in results.items() if not pushed.ok}


_PREFIX = "refs/baton-pushed/"


def record_name(branch: str, commit: str) -> str:
    return f"{_PREFIX}{branch.removeprefix('baton/')}/{commit}"


def branch_of(ref: str) -> str:
    """Return the branch that a full ref name or a push record refers to."""
    if ref.startswith(_PREFIX):
        return f"baton/{ref.removeprefix(_PREFIX).rpartition('/')[0]}"
    return ref.removeprefix("refs/heads/")


async def recorded_commits(origin: Origin, branch: str) -> set[str]:
    """Return the commits that Baton pushed, or tried to push, to the branch."""
    refs = await origin.ls_remote(record_name(branch, "*"))
    return {commit for ref, commit in refs.items() if ref == record_name(branch, commit)}


async def remove_stale_records(origin: Origin) -> None:
    """Delete the records of deleted branches. A failed deletion is retried the next time."""
    if not (records := await origin.ls_remote(f"{_PREFIX}*")):
        return
    branches = set(map(branch_of, await origin.ls_remote("refs/heads/baton/*")))
    stale = [ref for ref in records if branch_of(ref) not in branches]
    for batch in batches(stale):
        await origin.push(dict.fromkeys(batch))
