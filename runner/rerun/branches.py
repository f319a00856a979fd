"""Gives a rerun's kept commits refs of their own, so that cleaning the earlier run loses none."""

from dataclasses import dataclass

from runner.driver.plugin import Plugin
from runner.engine.events import Rerun
from runner.engine.run import Run
from runner.git.client import encode_items
from runner.project.run_workspace import RunWorkspace
from runner.store.database import Store
from runner.store.run_dir.lifetime import is_needed
from runner.workspace.repository import HEADS, Repository
from runner.workspace.worktree_pool import WorktreePool

_PREFIX = "refs/baton/reruns/"


async def protect_commits(repository: Repository, run: str, rerun: Rerun) -> None:
    """Protect what may be kept. A step after a gate may not take its commit for days."""
    ranges = [c for result in rerun["results"].values() if (c := result["facts"].get("changes"))]
    inner = {each["from"] for each in ranges if each["from"] != each["to"]}
    tips = {each["to"] for each in ranges} - inner
    await _create(repository, run, {f"{_PREFIX}{run}/{commit}": commit for commit in tips})


@dataclass
class KeptBranches(Plugin):
    """Creates the branches that no step has had to check out, since all their work was kept."""

    store: Store
    workspace: RunWorkspace

    async def record(self) -> None:
        run = self.store.run
        if not (self.workspace.has_commits and (tips := _kept_tips(run))):
            return
        repository = self.workspace.repository
        existing = await repository.refs(f"{HEADS}baton/{run.id}")
        recorded = set(WorktreePool(repository.home).recorded_refs(run.id))
        new = {ref: tip for ref, tip in tips.items() if ref not in existing and ref not in recorded}
        await _create(repository, run.id, new)
        if not is_needed(run):
            spare = (f"delete {ref}" for ref in await repository.refs(_PREFIX + run.id))
            await repository.git.run("update-ref", "--stdin", stdin=encode_items(spare, "\n"))


def _kept_tips(run: Run) -> dict[str, str]:
    owners = ((name, node) for name, node in run.branch_nodes.items() if node.branch_node is node)
    return {HEADS + name: node.tip for name, node in owners if node.tip and not node.occupant}


async def _create(repository: Repository, run: str, refs: dict[str, str]) -> None:
    for ref in refs:
        WorktreePool(repository.home).record_ref(run, ref)
    if refs:
        updates = (f"update {ref} {commit}" for ref, commit in refs.items())
        await repository.git.run("update-ref", "--stdin", stdin=encode_items(updates, "\n"))
