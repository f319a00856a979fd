"""Removing what Baton made for a finished run, and nothing else."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from runner.engine.messages import Base
from runner.errors import BatonError
from runner.system.git import joined
from runner.workspace.repository import FETCHED, Repository, is_run_branch
from runner.workspace.slots import Slots
from runner.workspace.worktree import Worktree

_HEADS = "refs/heads/"
_UNPUSHED = "it holds work that is not on origin"


class Cleaned(NamedTuple):
    removed: list[str]  # worktrees' paths and refs
    kept: dict[str, str]  # the same -> why


async def clean_run(
    repository: Repository, run: str, base: Base, *, force: bool = False
) -> Cleaned:
    """Remove a finished run's worktrees and refs. Only `force` removes work that origin lacks."""
    slots, result = Slots(repository.home), Cleaned([], {})
    notes = slots.notes(run)
    if not notes.exists():
        return result
    recorded = list(dict.fromkeys(os.fsdecode(notes.read_bytes()).split("\n")[:-1]))
    present = await _refs(repository, f"{_HEADS}baton/{run}", "refs/baton")
    safe = [] if force else await _safe_commits(repository, run, base)
    for ref in recorded:
        branch, tip = ref.removeprefix(_HEADS), present.get(ref)
        if tip and not force and await repository.commits([tip], safe):
            result.kept[ref] = _UNPUSHED
        elif ref != branch and await repository.has_checked_out(branch):
            result.kept[ref] = "you have it checked out"
        elif ref != branch and not await _remove_copy(repository, slots, branch, result, force):
            result.kept[ref] = "its worktree has changes that are not committed"
        elif tip:
            await repository.git.run("update-ref", "--no-deref", "-d", ref, tip)
            result.removed.append(ref)
    if not result.kept:
        notes.unlink()
    return result


async def clean_pool(repository: Repository) -> int:
    """Remove the idle worktrees that wait to be reused, and give their number."""
    count = 0
    for slot in Slots(repository.home).pool():
        try:
            await Worktree(repository, slot).destroy()
        finally:
            slot.unlock()
        count += 1
    return count


async def forget_fetched(repository: Repository) -> None:
    """Let git prune what Baton fetched. Call it only when no run is under way."""
    deletions = (f"delete {ref}" for ref in await _refs(repository, FETCHED))
    await repository.git.run("update-ref", "--stdin", stdin=joined(deletions, "\n"))


async def clean_remote(
    repository: Repository, run: str, base: Base, branches: Iterable[str]
) -> Cleaned:
    """Of the `branches` that the run reported, remove from origin the empty and the merged."""
    result = Cleaned([], {})
    tips = await repository.origin.ls_remote(f"{_HEADS}baton/{run}/*")
    safe = await _base_commits(repository, base)
    spent: dict[str, str] = {}
    for ref in (_HEADS + branch for branch in branches if is_run_branch(branch, run)):
        if tip := tips.get(ref):
            await repository.ensure(tip, base=base["commit"])
            if await repository.commits([tip], safe):
                result.kept[ref] = "it is not merged"
            else:
                spent[ref] = tip
    for ref, pushed in (await repository.origin.push(dict.fromkeys(spent), leases=spent)).items():
        if pushed.ok:
            result.removed.append(ref)
        else:
            result.kept[ref] = pushed.reason
    return result


async def _remove_copy(
    repository: Repository, slots: Slots, branch: str, result: Cleaned, force: bool
) -> bool:
    async with slots.turn(branch):
        if slot := slots.of(branch):
            tree = Worktree(repository, slot)
            if not force and await tree.has_unsaved_work():
                return False
            await tree.destroy()
            result.removed.append(str(tree.path))
        slots.forget(branch)
    return True


async def _refs(repository: Repository, *prefixes: str) -> dict[str, str]:
    listing = await repository.git.text(
        "for-each-ref", "--format=%(refname) %(objectname)", *prefixes
    )
    rows = (line.rpartition(" ") for line in listing.split("\n") if line)
    return {ref: commit for ref, _, commit in rows}


async def _base_commits(repository: Repository, base: Base) -> list[str]:
    """The base, and the tip of its branch on origin."""
    await repository.ensure(*filter(None, [base["commit"]]))
    tip = await repository.fetch_branch(base["ref"], base["commit"]) if base["ref"] else None
    return [commit for commit in (base["commit"], tip) if commit]


async def _safe_commits(repository: Repository, run: str, base: Base) -> list[str]:
    """Whatever these contain is not lost with a ref: origin has it, or the user has merged it."""
    commits = [base["commit"]] if base["commit"] else []
    if base["ref"]:
        commits += (await _refs(repository, _HEADS + base["ref"])).values()
    try:
        commits += (await repository.origin.ls_remote(f"{_HEADS}baton/{run}/*")).values()
        commits += await _base_commits(repository, base)
        await repository.ensure(*commits, base=base["commit"])
    except BatonError:
        pass  # with no origin to ask, its commits count as unpushed
    absent = await repository.lacking(commits)
    return [commit for commit in commits if commit not in absent]
