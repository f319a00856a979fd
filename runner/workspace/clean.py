"""Removing what Baton made for a finished run, and nothing else."""

import os
from contextlib import suppress
from typing import NamedTuple

from runner.engine.messages import Base
from runner.errors import BatonError
from runner.git.client import joined
from runner.workspace.merged import merged_into
from runner.workspace.origin_branches import target_tip
from runner.workspace.pool import WorktreePool
from runner.workspace.repository import FETCHED, Repository
from runner.workspace.worktree import Worktree

_HEADS = "refs/heads/"
_UNPUSHED = "it holds work that is not on origin"


class Cleaned(NamedTuple):
    removed: list[str]  # worktrees' paths and refs
    kept: dict[str, str]  # the same -> why


async def clean_run(
    repository: Repository, run: str, base: Base, *, force: bool = False, dry_run: bool = False
) -> Cleaned:
    """Remove a finished run's worktrees and refs. Only `force` removes work that origin lacks."""
    slots, result = WorktreePool(repository.home), Cleaned([], {})
    notes = slots.notes(run)
    if not notes.exists():
        return result
    recorded = list(dict.fromkeys(os.fsdecode(notes.read_bytes()).split("\n")[:-1]))
    present = await _refs(repository, f"{_HEADS}baton/{run}", "refs/baton")
    tips = {present[ref] for ref in recorded if ref in present}
    safe = tips if force or not tips else await _safe_tips(repository, run, base, tips)
    for ref in recorded:
        branch, tip = ref.removeprefix(_HEADS), present.get(ref)
        if tip and tip not in safe:
            result.kept[ref] = _UNPUSHED
        elif ref != branch and await repository.has_checked_out(branch):
            result.kept[ref] = "you have it checked out"
        elif ref != branch and not await _remove_copy(
            repository, slots, branch, result, force, dry_run
        ):
            result.kept[ref] = "its worktree has changes that are not committed"
        elif tip:
            if not dry_run:
                await repository.git.run("update-ref", "--no-deref", "-d", ref, tip)
            result.removed.append(ref)
    if not (result.kept or dry_run):
        notes.unlink()
    return result


async def clean_pool(repository: Repository, *, dry_run: bool = False) -> int:
    """Remove the idle worktrees that wait to be reused, and give their number."""
    count = 0
    for slot in WorktreePool(repository.home).pool():
        try:
            if not dry_run:
                await Worktree(repository, slot).destroy()
        finally:
            slot.unlock()
        count += 1
    return count


async def forget_fetched(repository: Repository) -> None:
    """Let git prune what Baton fetched. Call it only when no run is under way."""
    deletions = (f"delete {ref}" for ref in await _refs(repository, FETCHED))
    await repository.git.run("update-ref", "--stdin", stdin=joined(deletions, "\n"))


async def _remove_copy(
    repository: Repository,
    slots: WorktreePool,
    branch: str,
    result: Cleaned,
    force: bool,
    dry_run: bool,
) -> bool:
    async with slots.turn(branch):
        if slot := slots.of(branch):
            tree = Worktree(repository, slot)
            if not force and await tree.has_unsaved_work():
                return False
            if not dry_run:
                await tree.destroy()
            result.removed.append(str(tree.path))
        if not dry_run:
            slots.forget(branch)
    return True


async def _refs(repository: Repository, *prefixes: str) -> dict[str, str]:
    listing = await repository.git.text(
        "for-each-ref", "--format=%(refname) %(objectname)", *prefixes
    )
    rows = (line.rpartition(" ") for line in listing.split("\n") if line)
    return {ref: commit for ref, _, commit in rows}


async def _safe_tips(repository: Repository, run: str, base: Base, tips: set[str]) -> set[str]:
    """Those that are not lost with their refs: origin has them, or they have been merged."""
    held = [base["commit"]] if base["commit"] else []
    targets = [*(await _refs(repository, _HEADS + base["ref"])).values()] if base["ref"] else []
    with suppress(BatonError):  # with no origin to ask, its commits count as unpushed
        held += (await repository.origin.ls_remote(f"{_HEADS}baton/{run}/*")).values()
        targets += filter(None, [await target_tip(repository, base)])
        await repository.ensure(*held, base=base["commit"])
    absent = await repository.lacking(held)
    held = [commit for commit in held if commit not in absent]
    safe = {tip for tip in tips if not await repository.visible_commits([tip], [*held, *targets])}
    return safe if safe == tips else safe | await merged_into(repository, tips, targets)
