"""Refs on origin that say which commits a job pushed to a run's branches.

A job that writes the run ref needs none, since its history goes in the same push. Any other may
be lost with its history, and the next job must still tell its commits from a person's.
"""

from runner.git.remote import Origin

_PREFIX = "refs/baton-pushed/"


def record_name(branch: str, commit: str) -> str:
    return f"{_PREFIX}{branch.removeprefix('baton/')}/{commit}"


def branch_of(ref: str) -> str:
    """The branch that a full ref name is, or is a record for."""
    if ref.startswith(_PREFIX):
        return f"baton/{ref.removeprefix(_PREFIX).rpartition('/')[0]}"
    return ref.removeprefix("refs/heads/")


async def recorded_commits(origin: Origin, branch: str) -> set[str]:
    """Each was Baton's work on that branch, though its push may have been refused."""
    refs = await origin.ls_remote(record_name(branch, "*"))
    return {commit for ref, commit in refs.items() if ref == record_name(branch, commit)}


async def remove_spent_records(origin: Origin) -> None:
    """Those of branches that are gone. Any that origin keeps are tried again the next time."""
    if not (records := await origin.ls_remote(f"{_PREFIX}*")):
        return
    branches = set(map(branch_of, await origin.ls_remote("refs/heads/baton/*")))
    spent = [ref for ref in records if branch_of(ref) not in branches]
    at_once = 500  # so that the arguments fit
    for first in range(0, len(spent), at_once):
        await origin.push(dict.fromkeys(spent[first : first + at_once]))
