"""The refs that keep a run's commits which are on none of its branches."""

import os

from runner.workspace.pool import WorktreePool
from runner.workspace.repository import Repository, is_branch_name

KEPT = "refs/baton/kept/"
SET_ASIDE = f"{KEPT}set-aside-"  # the branches of a job whose history lost to another job's


def is_kept_ref(ref: str) -> bool:
    return ref.startswith(KEPT) and is_branch_name(ref)


async def kept_refs(repository: Repository, run: str) -> dict[str, str]:
    """Ref -> commit, for those of the run that are in this clone."""
    notes = WorktreePool(repository.home).notes(run)
    noted = os.fsdecode(notes.read_bytes()).split("\n") if notes.exists() else []
    if not (own := {ref for ref in noted if ref.startswith(KEPT)}):
        return {}
    return {ref: commit for ref, commit in (await _listed(repository, KEPT)).items() if ref in own}


async def keep(repository: Repository, run: str, ref: str, commit: str) -> str:
    """Point a ref to the commit, and give its name.

    Two jobs can make the same attempt, so where `ref` keeps another commit, a longer name is used.
    """
    if (await _listed(repository, ref)).get(ref, commit) != commit:
        ref = f"{ref}-{commit[:12]}"
    WorktreePool(repository.home).note(run, ref)
    await repository.git.run("update-ref", ref, commit)
    return ref


async def _listed(repository: Repository, pattern: str) -> dict[str, str]:
    listing = await repository.git.text(
        "for-each-ref", "--format=%(refname) %(objectname)", pattern
    )
    rows = (row.partition(" ") for row in listing.split("\n") if row)
    return {ref: commit for ref, _, commit in rows}


async def hold_base(repository: Repository, run: str, base: str) -> None:
    """Keep the base from `git gc`, since its author may amend or rebase it while the run waits."""
    if is_branch_name(ref := f"refs/baton/bases/{run}") and not await repository.lacking([base]):
        WorktreePool(repository.home).note(run, ref)
        await repository.git.run("update-ref", ref, base)
