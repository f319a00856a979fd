"""Refs under refs/baton/ that protect a run's commits when they are on none of its branches."""

from runner.workspace.repository import Repository, is_branch_name
from runner.workspace.worktree_pool import WorktreePool

KEPT = "refs/baton/kept/"
SET_ASIDE = f"{KEPT}set-aside-"  # branches of a job that another job superseded


def is_kept_ref(ref: str) -> bool:
    return ref.startswith(KEPT) and is_branch_name(ref)


async def kept_refs(repository: Repository, run: str) -> dict[str, str]:
    """Return the run's kept refs in this clone, with their commits."""
    recorded = WorktreePool(repository.home).recorded_refs(run)
    if not (own := {ref for ref in recorded if ref.startswith(KEPT)}):
        return {}
    return {ref: commit for ref, commit in (await repository.refs(KEPT)).items() if ref in own}


async def keep(repository: Repository, run: str, ref: str, commit: str) -> str:
    """Point a kept ref at the commit, and return the ref's name.

    Two jobs can run the same attempt, so a suffix is added if `ref` holds another commit.
    """
    if (await repository.refs(ref)).get(ref, commit) != commit:
        ref = f"{ref}-{commit[:12]}"
    WorktreePool(repository.home).record_ref(run, ref)
    await repository.git.run("update-ref", ref, commit)
    return ref


async def protect_base(repository: Repository, run: str, base: str) -> None:
    """Protect the base from `git gc`: its author may amend or rebase it while the run waits."""
    if is_branch_name(ref := f"refs/baton/bases/{run}") and not await repository.missing_commits(
        [base]
    ):
        WorktreePool(repository.home).record_ref(run, ref)
        await repository.git.run("update-ref", ref, base)
