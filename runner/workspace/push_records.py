"""Refs on origin that say which commits a job pushed to a run's branches.

A job that writes the run ref needs none, since its history goes in the same push. Any other may
be lost with its history, and the next job must still tell its commits from a person's.
"""

from runner.system.origin import Origin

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


async def records_of_run(origin: Origin, run: str) -> dict[str, str]:
    """Full ref name -> commit."""
    return await origin.ls_remote(f"{_PREFIX}{run}/*")
