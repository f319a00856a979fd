"""A lease: all that a driver must know to do one step, so that it never reads the graph."""

from datetime import UTC, datetime

from runner.engine.actions import HANDLERS, LeaseContext
from runner.engine.artifact_sources import builders_for
from runner.engine.delivery import delivery_of
from runner.engine.events import Attempt
from runner.engine.limits import seconds_left
from runner.engine.lineage import workspace_for, workspace_for_rebuild
from runner.engine.messages import Lease, SetupSpec
from runner.engine.negotiate import Terms
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.scope import NodeScope
from runner.engine.states import Status
from runner.language.types import as_written

_LAST_TIMESTAMP = 253_402_300_799  # datetime ends with the year 9999


def describe_lease(run: Run, node: Node, attempt: Attempt, terms: Terms) -> Lease:
    builder = node.rebuilding
    actor = builder or node  # whose action it is. The limits are always the leased node's.
    lease: Lease = {
        "run": run.id,
        "step": actor.path,
        "pass": actor.number,
        "attempt": attempt["id"],
        "revision": attempt["revision"],
        "workspace": workspace_for_rebuild(run, builder) if builder else workspace_for(run, node),
    }
    if (seconds := seconds_left(run, node)) is not None:
        expiry = datetime.fromtimestamp(min(run.now + seconds, _LAST_TIMESTAMP), UTC)
        lease["expiresAt"] = expiry.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    if node.status is Status.DELIVERING:
        lease["deliver"] = delivery_of(run, node)
        return lease
    if builder:
        lease["rebuildFor"] = node.path
    elif node.uncommitted:
        lease["commitOnly"] = {"work": node.uncommitted, "outputs": node.outputs}
    step = actor.step
    context = LeaseContext(run, node, step, NodeScope(run, actor), terms)
    HANDLERS[step.action.kind].fill_lease(lease, step.action, context)
    if step.output is not None:
        lease["output"] = as_written(step.output)
    if step.once:
        lease["once"] = True
    if step.artifacts:
        lease["artifacts"] = list(step.artifacts)
    if builders := builders_for(run, actor):
        lease["artifactsFrom"] = {folder: list(each.artifacts) for folder, each in builders.items()}
    _add_terms(lease, terms)
    return lease


def _add_terms(lease: Lease, terms: Terms) -> None:
    lease["envScope"] = terms.env_scope
    lease["unenforced"] = terms.unenforced
    if terms.confine:
        lease["confine"] = terms.confine
    if setup := terms.setup:
        lease["setup"] = SetupSpec(
            command=setup.command, env=list(setup.env), watch=list(setup.watch)
        )
