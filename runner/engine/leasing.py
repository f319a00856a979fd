"""Handing out leases, and taking them back."""

from collections.abc import Callable, Container

from runner.engine import limits, transitions
from runner.engine.advance import in_share, settle
from runner.engine.branches import attempt_id
from runner.engine.events import Attempt, Held
from runner.engine.lease import describe_lease
from runner.engine.lineage import copy_used_by
from runner.engine.messages import Identity, Lease
from runner.engine.negotiate import Fail, Hold, Terms, negotiate
from runner.engine.node import Node
from runner.engine.rebuilds import next_action
from runner.engine.requests import DriverProfile
from runner.engine.run import Run
from runner.engine.states import Status
from runner.errors import Code


def take(run: Run, profile: DriverProfile, stopping: Container[Node] = ()) -> Lease | None:
    """Lease the first ready step that this driver may take.

    `stopping` are copies in which a cancelled attempt is still being stopped.
    """
    if profile.max_leases and len(leases_of(run, profile.identity)) >= profile.max_leases:
        return None
    found = _first_to_take(run, profile, stopping)
    return _grant(run, *found, profile) if found else None


def held_steps(run: Run, profile: DriverProfile) -> list[Held]:
    """The ready steps that this driver cannot take. A shard tells only of its own."""
    own = (node for node in run.schedule.ready.members if in_share(run, node))
    nodes = sorted(own, key=lambda node: node.order)
    decisions = (next_action(run, node, profile)[0] for node in nodes)
    return [decision.held for decision in decisions if isinstance(decision, Hold)]


def leases_of(run: Run, identity: Identity) -> list[Node]:
    return [node for node in run.leased.values() if node.attempts[-1]["driver"] == identity]


def hand_back(run: Run, node: Node, profile: DriverProfile) -> Lease | None:
    """Give a driver a lease of its own again, if it still qualifies."""
    decision = negotiate(run, node, profile)
    if isinstance(decision, Terms) and not node.rebuilding:
        if decision.unenforced != list(node.unenforced):
            run.update(node, unenforced=decision.unenforced)
        return describe_lease(run, node, node.attempts[-1], decision)
    take_back(run, node)
    settle(run)
    return None


def put_back(run: Run, node: Node, *, began: bool) -> None:
    """Free a step whose attempt is closed, in the same pass."""
    if node.status is Status.DELIVERING:
        run.schedule.ready.add(node)
    elif node.step.once and began and "rebuild" not in node.attempts[-1]:
        message = (
            "It was interrupted and is marked `once`, so it may have taken effect. "
            f"Check that, then run `baton retry {run.id} '{node.path}'` to run it again."
        )
        transitions.fail(run, node, transitions.failure(Code.INTERRUPTED, message))
    else:
        run.update(node, status=Status.PENDING)
        run.schedule.agenda.append(node)
    copy = copy_used_by(node)
    if copy and copy.owner and not copy.tip:
        run.update(copy, owner=None)
        run.schedule.ready.reconsider()


def take_back(run: Run, node: Node) -> None:
    """Cancel a step's open attempt, and free the step."""
    transitions.close_attempt(run, node, node.attempts[-1], reported=False)
    put_back(run, node, began=True)


def release_drivers(run: Run, gone: Callable[[Identity], bool]) -> None:
    """Take back the leases and the copies of drivers that have left the run."""
    for node in list(run.leased.values()):
        if gone(node.attempts[-1]["driver"]):
            take_back(run, node)
    for node in run.root.descendants():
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
    busy = _Busy(run, stopping)
    while node := ready.pop(busy, copy_used_by):
        decision, builder = next_action(run, node, profile)
        if isinstance(decision, Hold):
            ready.held[node] = decision.held
        elif isinstance(decision, Fail):
            transitions.fail(run, node, decision.failure)
            settle(run)
        elif node.mode == "continue" and node.copy is None:
            message = "`workspace: continue` needs an enclosing step with `workspace: new`."
            transitions.fail(run, node, transitions.failure(Code.WORKSPACE_BASE, message))
            settle(run)
        else:
            return node, decision, builder
    return None


class _Busy:
    """The copies that have a step at work in them."""

    def __init__(self, run: Run, stopping: Container[Node]) -> None:
        self._run, self._stopping = run, stopping

    def __contains__(self, copy: object) -> bool:
        if not isinstance(copy, Node):
            return False
        return copy in self._stopping or copy.occupant in self._run.leased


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
    if builder:
        _begin_rebuild(run, node, builder, attempt)
    else:
        _begin(run, node, terms, attempt)
    for each in node.lineage():
        limits.start_clock(run, each)
    return describe_lease(run, node, attempt, terms)


def _begin(run: Run, node: Node, terms: Terms, attempt: Attempt) -> None:
    if node.status is Status.DELIVERING:
        attempt["delivery"] = True
    else:
        run.update(node, status=Status.LEASED)
        if terms.unenforced or node.unenforced:
            run.update(node, unenforced=terms.unenforced)
    run.update(node, attempts=[*node.attempts, attempt])
    if copy := copy_used_by(node):
        run.update(copy, occupant=attempt["id"], owner=attempt["driver"])
        if node.step.artifacts and copy.tip and not node.writes:
            run.update(node, built_on=copy.tip)


def _begin_rebuild(run: Run, node: Node, builder: Node, attempt: Attempt) -> None:
    attempt["id"] = attempt_id(run.id, f"{node.path} rebuild", node.number, node.rebuilds + 1)
    attempt["rebuild"] = builder.key
    earlier = list(node.attempts)
    # Each line of history lists all the attempts, and one step may rebuild for thousands of items.
    last = earlier[-1] if earlier else None
    if last and "rebuild" in last and last["state"] == "reported" and not last.get("tokens"):
        earlier.pop()
    run.update(node, status=Status.LEASED, attempts=[*earlier, attempt], rebuilds=node.rebuilds + 1)
    run.update(node, started=None, budget_from=node.spent)  # the builder's limits apply
