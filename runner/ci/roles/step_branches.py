"""Remove a run's step branches from origin, once a push has delivered their commits.

That is when the run has succeeded or, for those on a wait's head, after each pass.
"""

import logging

from runner.ci.roles.role_job import RoleJob
from runner.ci.triggers.trusted import repository_of
from runner.engine.delivery import kind_for, landed_branches
from runner.engine.run import Run
from runner.engine.states import Status
from runner.errors import BatonError
from runner.workspace.origin_branches import remove_branches

logger = logging.getLogger(__name__)


async def remove_delivered_branches(role: RoleJob, run: Run) -> None:
    """A branch that stays behind does no harm, so an error never fails the job."""
    targets = {
        node.delivery["branch"]
        for node in run.nodes.values()
        if node.delivery
        and "branch" in node.delivery
        and node.delivery["result"] in ("pushed", "updated")
        and kind_for(run, node) == "push"
    }
    names = set(run.branch_nodes) if run.root.status is Status.SUCCEEDED else landed_branches(run)
    if not (targets and names):
        return
    try:
        tips = await _removable(role, run, names - targets, targets)
        kept = await remove_branches(repository_of(role.project), tips) if tips else {}
    except BatonError as error:
        logger.info(f"The run's branches stay on origin. {error.message}")
        return
    for ref in tips:
        name = ref.removeprefix("refs/heads/")
        done = f"Removed {name} from origin: its commits are delivered."
        logger.info(f"{name} stays on origin. {kept[ref]}" if ref in kept else done)


async def _removable(role: RoleJob, run: Run, names: set[str], targets: set[str]) -> dict[str, str]:
    """Return the full name and the tip of each branch that can go."""
    repository, found = repository_of(role.project), {}
    on_origin = await repository.origin.ls_remote(f"refs/heads/baton/{run.id}/*")
    if not (present := sorted(name for name in names if f"refs/heads/{name}" in on_origin)):
        return {}
    landed = landed_branches(run)
    delivered = [tip for name in sorted(targets) if (tip := await repository.fetch_branch(name))]
    for name in present:
        ref, node = f"refs/heads/{name}", run.branch_nodes[name]
        # With any other tip, someone else has pushed to it. After a retry, origin still has the
        # failed attempt, since work that has landed is not pushed to its own branch.
        if (tip := on_origin[ref]) != node.tip and not (
            name in landed and node.tip and await repository.is_ancestor(tip, node.tip)
        ):
            continue
        # No step needs an earlier pass's commit, which people may have rewritten since.
        is_held = [name in landed and (run.root.settled or not node.is_current)]
        is_held += [await repository.is_ancestor(tip, each) for each in delivered if not is_held[0]]
        if any(is_held) and not await role.forge.call(lambda api: api.has_pull_request(name)):  # noqa: B023
            found[ref] = tip
    return found
