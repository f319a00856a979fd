"""A lease: all that a driver must know to do one step, so that it never reads the graph."""

from datetime import UTC, datetime

from runner.engine.artifact_sources import builders_for
from runner.engine.delivery import delivery_of
from runner.engine.events import Attempt
from runner.engine.limits import seconds_left, tokens_left
from runner.engine.lineage import workspace_for, workspace_for_rebuild
from runner.engine.messages import Lease, SessionRef, SetupSpec
from runner.engine.negotiate import Terms
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.scope import NodeScope
from runner.engine.states import STOPPED, Status
from runner.language.types import as_written

_LAST_TIMESTAMP = 253_402_300_799  # datetime ends with the year 9999
_REBUILD_NOTE = (
    "\n\nThis task has been done before, and whatever it changed in the repository is already "
    "here. But these files that it produced were lost: {globs}. Produce them again. Nothing else "
    "that you change will be kept."
)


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
    step, reads = actor.step, NodeScope(run, actor)
    if step.command is None:
        _add_prompt(lease, run, node, terms)
    else:
        lease["command"] = step.command
        lease["env"] = {name: value.render(reads) for name, value in step.env.items()}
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


def _add_prompt(lease: Lease, run: Run, node: Node, terms: Terms) -> None:
    actor = node.rebuilding or node
    step = actor.step
    assert step.prompt
    agent = run.definitions.agents.get(step.agent or "")
    lease["prompt"] = step.prompt.render(NodeScope(run, actor))
    lease["agent"] = step.agent
    lease["model"] = step.model or (agent and agent.model) or terms.model
    if agent:
        lease["instructions"] = agent.instructions
    if terms.tool:
        lease["tool"] = terms.tool
    if step.interactive:
        lease["interactive"] = True
        lease["keepEdits"] = not node.names_workspace
    if step.max_turns and "max_turns" not in terms.unenforced:
        lease["maxTurns"] = step.max_turns
    if (tokens := tokens_left(run, node)) is not None:
        lease["tokensLeft"] = tokens
    if node.rebuilding:  # in a new session, so that the old one stays as later steps knew it
        lease["prompt"] += _REBUILD_NOTE.format(globs=", ".join(step.artifacts))
    elif session := _session_for(run, node):
        lease["session"] = session


def _session_for(run: Run, node: Node) -> SessionRef | None:
    step, earlier = node.step, node.previous
    source: Node | None = None
    if node.session:
        source = node  # an interrupted attempt goes on
    elif step.continues_session:
        source = earlier
    elif step.session_from:
        is_retry = earlier and earlier.session and earlier.status in STOPPED
        source = earlier if is_retry else NodeScope(run, node).resolve(step.session_from)
    if source and source.path not in run.paths_with_sessions:
        return None
    while source and not source.session:
        source = source.previous
    if not (source and source.session):
        return None
    session, driver = source.session, source.attempts[-1]["driver"]
    reference = SessionRef(step=source.path, tool=session["tool"], id=session["id"], driver=driver)
    if "handle" in session:
        reference["handle"] = session["handle"]
    return reference
