"""Removes the worktrees and refs that Baton created for a finished run (`baton clean`)."""

from contextlib import suppress
from typing import NamedTuple

from runner.engine.messages import Base
from runner.errors import BatonError
from runner.git.client import encode_items
from runner.workspace.loans import lent_slots
from runner.workspace.merge_detection import merged_into
from runner.workspace.origin_branches import target_tip
from runner.workspace.repository import FETCHED, HEADS, Repository
from runner.workspace.worktree import Worktree
from runner.workspace.worktree_pool import Slot, WorktreePool


class CleanResult(NamedTuple):
    removed: list[str]  # worktree paths and refs
    kept: dict[str, str]  # worktree path or ref -> why it was not removed


async def clean_run(
    repository: Repository, run: str, base: Base, *, force: bool = False, dry_run: bool = False
) -> CleanResult:
    """Remove a finished run's worktrees and refs. Only `force` removes work that origin lacks."""
    pool, result = WorktreePool(repository.home), CleanResult([], {})
    for slot in map(Slot, lent_slots(repository.home, run)):
        if "branch" not in slot.record or not _is_recorded(pool, run, slot.record["branch"]):
            await _remove_lent(Worktree(repository, slot), result, force, dry_run)
    refs_file = pool.refs_file(run)
    if not refs_file.exists():
        return result
    recorded = list(dict.fromkeys(pool.recorded_refs(run)))
    present = await repository.refs(f"{HEADS}baton/{run}", "refs/baton")
    tips = {present[ref] for ref in recorded if ref in present}
    safe = tips if force or not tips else await _safe_tips(repository, run, base, tips)
    for ref in recorded:
        branch, tip = ref.removeprefix(HEADS), present.get(ref)
        is_branch = ref != branch
        if tip and tip not in safe:
            result.kept[ref] = "it holds work that is not on origin"
        elif is_branch and await repository.has_checked_out(branch):
            result.kept[ref] = "you have it checked out"
        elif is_branch and not await _remove_worktree(repository, branch, result, force, dry_run):
            result.kept[ref] = "its worktree has changes that are not committed"
        elif tip:
            if not dry_run:
                await repository.git.run("update-ref", "--no-deref", "-d", ref, tip)
            result.removed.append(ref)
    if not (result.kept or dry_run):
        refs_file.unlink()
    return result


async def clean_pool(repository: Repository, *, dry_run: bool = False) -> int:
    """Remove the idle worktrees in the pool, and return how many there were."""
    count = 0
    for slot in WorktreePool(repository.home).idle_slots():
        try:
            if not dry_run:
                await Worktree(repository, slot).destroy()
        finally:
            slot.unlock()
        count += 1
    return count


async def forget_fetched(repository: Repository) -> None:
    """Let git prune what Baton fetched. Call it only when no run is under way."""
    deletions = (f"delete {ref}" for ref in await repository.refs(FETCHED))
    await repository.git.run("update-ref", "--stdin", stdin=encode_items(deletions, "\n"))


def _is_recorded(pool: WorktreePool, run: str, branch: str) -> bool:
    """If so, the branch's worktree is removed or kept together with the branch."""
    return HEADS + branch in pool.recorded_refs(run)


async def _remove_lent(worktree: Worktree, result: CleanResult, force: bool, dry_run: bool) -> None:
    # One that is not intact was removed before, and a late write has made its folder again.
    if not force and (not worktree.is_intact or await worktree.has_unsaved_work()):
        result.kept[str(worktree.path)] = "it has a coding session's edits, which were not used"
        return
    if not dry_run:
        await worktree.destroy()
    result.removed.append(str(worktree.path))


async def _remove_worktree(
    repository: Repository, branch: str, result: CleanResult, force: bool, dry_run: bool
) -> bool:
    pool = WorktreePool(repository.home)
    async with pool.lock_branch(branch):
        if slot := pool.slot_for(branch):
            worktree = Worktree(repository, slot)
            if not force and await worktree.has_unsaved_work():
                return False
            if not dry_run:
                await worktree.destroy()
            result.removed.append(str(worktree.path))
        if not dry_run:
            pool.forget(branch)
    return True


async def _safe_tips(repository: Repository, run: str, base: Base, tips: set[str]) -> set[str]:
    """Return the tips that are safe to delete, because origin has them or they were merged."""
    saved = [base["commit"]] if base["commit"] else []
    targets = [*(await repository.refs(HEADS + base["ref"])).values()] if base["ref"] else []
    with suppress(BatonError):  # if origin is unreachable, the commits count as unpushed
        saved += (await repository.origin.ls_remote(f"{HEADS}baton/{run}/*")).values()
        targets += filter(None, [await target_tip(repository, base)])
        await repository.fetch_missing(*saved, base=base["commit"])
    saved = await repository.present(saved)
    safe = {tip for tip in tips if not await repository.visible_commits([tip], [*saved, *targets])}
    if safe != tips:
        safe |= await merged_into(repository, tips, targets)
    if safe != tips and (start := base["commit"]) in saved:
        # `baton apply` copies the run's commits to a branch that lacks its base.
        lacking = [each for each in targets if await repository.visible_commits([start], [each])]
        safe |= await merged_into(repository, tips, lacking, start)
    return safe
