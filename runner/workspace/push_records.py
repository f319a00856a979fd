"""Refs on origin that record which commits a job pushed to a run's branches.

A job may crash and lose its history, and the next job must still tell Baton's commits from a
person's. A job that writes the run ref needs no records: its history goes in the same push.
"""

from runner.git.remote import Origin
from runner.workspace.repository import batches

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


async def remove_spent_records(origin: Origin) -> None:
    """Delete the records of deleted branches. A failed deletion is retried the next time."""
    if not (records := await origin.ls_remote(f"{_PREFIX}*")):
        return
    branches = set(map(branch_of, await origin.ls_remote("refs/heads/baton/*")))
    stale = [ref for ref in records if branch_of(ref) not in branches]
    for batch in batches(stale):
        await origin.push(dict.fromkeys(batch))
