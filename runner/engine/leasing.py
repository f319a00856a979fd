"""Grant leases on ready steps to drivers, and revoke them."""

from collections.abc import Callable, Container
from datetime import UTC, datetime

from runner.engine import end_turn, limits, parking, quota, scores, sessions, transitions
from runner.engine.actions import HANDLERS, LeaseContext
from runner.engine.advance import advance, in_share
from runner.engine.commits import commit_spec
from runner.engine.delivery import delivery_of
from runner.engine.events import Attempt, Held
from runner.engine.limits import seconds_left
from runner.engine.lineage import (
    builders_for,
    used_branch_node,
    workspace_for,
    workspace_for_rebuild,
)
from runner.engine.messages import Delivered, DriverProfile, Identity, Lease, SetupSpec
from runner.engine.negotiate import Fail, Hold, Terms, negotiate
from runner.engine.node import Node
from runner.engine.rebuilds import next_action
from runner.engine.run import Run, attempt_id
from runner.engine.scope import NodeScope
from runner.engine.shared_branch import overtaken_by, shares_branch
from runner.engine.spending import has_spent
from runner.engine.states import Status
from runner.errors import Code
from runner.language.types import as_written

_LAST_TIMESTAMP = 253_402_300_799  # datetime ends with the year 9999


def take(run: Run, profile: DriverProfile, stopping: Container[Node] = ()) -> Lease | None:
    """Lease the first ready step that this driver can run.

    `stopping` holds the branch nodes in whose worktrees a cancelled attempt is still running.
    """
    if profile.max_leases and len(run.leased) >= profile.max_leases:
        return None
    if due := [node for node in parking.due(run, run.now) if in_share(run, node)]:
        parking.wake(run, due)
        advance(run)
    found = _first_to_take(run, profile, stopping)
    return _grant(run, *found, profile) if found else None


def held_steps(run: Run, profile: DriverProfile) -> list[Held]:
    """Return the ready steps that this driver cannot run. A shard lists only its own."""
    own = (node for node in run.schedule.ready.members if in_share(run, node))
    nodes = sorted(own, key=lambda node: node.order)
    decisions = (next_action(run, node, profile)[0] for node in nodes)
    return [decision.held for decision in decisions if isinstance(decision, Hold)]


def leases_of(run: Run, identity: Identity) -> list[Node]:
    return [node for node in run.leased.values() if node.attempts[-1]["driver"] == identity]


def resend_lease(run: Run, node: Node, profile: DriverProfile) -> Lease | None:
    """Return a driver's open lease to it again, or revoke it if the driver no longer qualifies."""
    decision = negotiate(run, node, profile, node.attempts[-1].get("fallback", 0))
    if isinstance(decision, Terms) and not node.rebuilding:
        if decision.unenforced != list(node.unenforced):
            run.update(node, unenforced=decision.unenforced)
        return describe_lease(run, node, node.attempts[-1], decision)
    revoke(run, node)
    advance(run)
    return None


def requeue(run: Run, node: Node, *, began: bool) -> None:
    """Make a step with a closed attempt leasable again, or fail it if it is `once` and began."""
    if node.status is Status.DELIVERING:
        run.schedule.ready.add(node)
    elif node.ending:  # its agent will not start again, and the next driver gets time to commit
        run.update(node, status=Status.PENDING, started=None)
        run.schedule.agenda.append(node)
    elif node.step.once and began and "rebuild" not in node.attempts[-1]:
        message = (
            "It was interrupted and is marked `once`, so it may have taken effect. "
            f"Check that, then run `baton retry {run.id} '{node.path}'` to run it again."
        )
        transitions.fail(run, node, transitions.failure(Code.INTERRUPTED, message))
    else:
        run.update(node, status=Status.PENDING)
        run.schedule.agenda.append(node)
    branch_node = used_branch_node(node)
    if branch_node and branch_node.owner and not branch_node.tip:
        run.update(branch_node, owner=None)
        run.schedule.ready.reconsider()


def revoke(run: Run, node: Node) -> None:
    """Cancel a step's open attempt, and requeue the step."""
    transitions.close_attempt(run, node, node.attempts[-1], reported=False)
    requeue(run, node, began=True)


def release_drivers(run: Run, gone: Callable[[Identity], bool]) -> None:
    """Revoke the leases and the worktree ownership of drivers that have left the run."""
    for node in list(run.leased.values()):
        if not gone(node.attempts[-1]["driver"]):
            continue
        if node.ending and node.status is Status.LEASED:
            end_turn.fail_unreported(run, node)
        else:
            revoke(run, node)
    for node in (run.root, *run.root.descendants()):
        if node.owner and gone(node.owner):
            run.update(node, owner=None)
    run.schedule.ready.reconsider()


def _first_to_take(
    run: Run, profile: DriverProfile, stopping: Container[Node]
) -> tuple[Node, Terms, Node | None] | None:
    ready = run.schedule.ready
    if ready.profile != profile:
        ready.profile = profile
        ready.reconsider()
    busy = _BusyBranches(run, stopping)
    while node := ready.pop(busy, _branch_to_wait_for):
        if node.status is Status.DELIVERING and (later := overtaken_by(run, node)):
            _take_over_result(run, node, later)
            continue
        first, builder = next_action(run, node, profile)
        if (decision := quota.choose(run, node, builder, profile, first)) is None:
            advance(run)
        elif isinstance(decision, Hold):
            ready.held[node] = decision.held
        elif isinstance(decision, Fail):
            transitions.fail(run, node, decision.failure)
            advance(run)
        elif node.mode == "continue" and node.branch_node is None:
            message = "`workspace: continue` needs an enclosing step with `workspace: new`."
            transitions.fail(run, node, transitions.failure(Code.WORKSPACE_BASE, message))
            advance(run)
        else:
            return node, decision, builder
    return None


def _branch_to_wait_for(node: Node) -> Node | None:
    """Deliveries of a shared branch take turns with its steps, to open one pull request."""
    return node.branch_node if shares_branch(node) else used_branch_node(node)


def _take_over_result(run: Run, node: Node, later: Node) -> None:
    if later.pr_url:
        run.update(node, pr_url=later.pr_url)
    delivered = Delivered(result="nothing", note=f"It was delivered with {later.title}.")
    if later.delivery and "branch" in later.delivery:
        delivered["branch"] = later.delivery["branch"]
    run.update(node, delivery=delivered)
    transitions.succeed(run, node)
    advance(run)


class _BusyBranches:
    """The set of branch nodes whose worktrees are in use."""

    def __init__(self, run: Run, stopping: Container[Node]) -> None:
        self._run, self._stopping = run, stopping

    def __contains__(self, branch_node: object) -> bool:
        if not isinstance(branch_node, Node):
            return False
        return branch_node in self._stopping or branch_node.occupant in self._run.leased


def _grant(
    run: Run, node: Node, terms: Terms, builder: Node | None, profile: DriverProfile
) -> Lease:
    run.schedule.ready.discard(node)
    attempt = Attempt(
        id=attempt_id(run.id, node.path, node.number, len(node.attempts) + 1),
        driver=profile.identity,
        revision=run.revision + 1,
        state="open",
        began=run.now,
    )
    if terms.tool and run.header["format"] > 1:
        attempt["tool"] = terms.tool
    if terms.fallback:
        attempt["fallback"] = terms.fallback
    if builder:
        _begin_rebuild(run, node, builder, attempt)
    else:
        _begin(run, node, terms, attempt)
    for each in node.lineage():
        limits.start_clock(run, each)
    lease = describe_lease(run, node, attempt, terms)
    sessions.record_lease(run, node, lease)
    scores.record_prompt(run, node, lease)
    return lease


def _begin(run: Run, node: Node, terms: Terms, attempt: Attempt) -> None:
    if node.status is Status.DELIVERING:
        attempt["delivery"] = True
    else:
        run.update(node, status=Status.LEASED)
        if terms.unenforced or node.unenforced:
            run.update(node, unenforced=terms.unenforced)
    run.update(node, attempts=[*node.attempts, attempt])
    if branch_node := used_branch_node(node):
        run.update(branch_node, occupant=attempt["id"], owner=attempt["driver"])
        if node.step.artifacts and branch_node.tip and not node.writes:
            run.update(node, built_on=branch_node.tip)
    elif branch_node := _branch_to_wait_for(node):
        run.update(branch_node, occupant=attempt["id"])


def _begin_rebuild(run: Run, node: Node, builder: Node, attempt: Attempt) -> None:
    attempt["id"] = attempt_id(run.id, f"{node.path} rebuild", node.number, node.rebuilds + 1)
    attempt["rebuild"] = builder.key
    earlier = list(node.attempts)
    # Drop the previous rebuild attempt: every event lists all of a node's attempts, and one
    # step may rebuild for thousands of items.
    last = earlier[-1] if earlier else None
    if last and "rebuild" in last and last["state"] == "reported" and not has_spent(last):
        earlier.pop()
    run.update(node, status=Status.LEASED, attempts=[*earlier, attempt], rebuilds=node.rebuilds + 1)
    run.update(node, **node.fresh_budget() | {"started": None})  # the builder's limits apply


def describe_lease(run: Run, node: Node, attempt: Attempt, terms: Terms) -> Lease:
    """Build the lease: all that a driver needs to run the step without reading the workflow."""
    builder = node.rebuilding
    actor = builder or node  # whose action runs; the limits are always the leased node's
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
    elif left := quota.work_so_far(node):
        lease["continues"] = left
    if commit := not builder and commit_spec(run, node):
        lease["commit"] = commit
    step = actor.step
    context = LeaseContext(run, node, step, NodeScope(run, actor), terms)
    HANDLERS[step.action.kind].fill_lease(lease, step.action, context)
    if "keepEdits" in lease and "head" in lease["workspace"]:
        lease["keepEdits"] = False  # it runs in a worktree, not in the person's checkout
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
    if "limit" in lease:  # no agent starts, and a slow setup would use up the time to commit
        return
    if terms.mcp:
        lease["mcp"] = list(terms.mcp)
    if setup := terms.setup:
        env, watch = list(setup.env), list(setup.watch)
        lease["setup"] = SetupSpec(command=setup.command, env=env, watch=watch)
        if setup.cache:
            lease["setup"]["cache"] = list(setup.cache)
        if setup.version:
            lease["setup"]["version"] = setup.version
