"""How a node comes to rest, and what follows from that at once."""

from typing import Unpack

from runner.engine.delivery import has_something_to_deliver
from runner.engine.events import Attempt, NodeChanges, Skip
from runner.engine.lineage import is_same, passed_on, work_inside
from runner.engine.messages import Failure
from runner.engine.node import Node
from runner.engine.refusals import is_refused
from runner.engine.run import Run
from runner.engine.scope import NodeScope
from runner.engine.states import Status
from runner.errors import Code


def failure(code: str, message: str) -> Failure:
    return Failure(code=str(code), message=message)


def succeed(run: Run, node: Node) -> None:
    """The node's own work went well. It is over, unless there is something to deliver.

    A workflow or a fan-out in which a refusal stands is refused instead.
    """
    if node.status is Status.RUNNING and not node.is_root and is_refused(run, node):
        run.update(node, **_results(run, node, Status.FAILED))
        refuse(run, node)
        return
    if has_something_to_deliver(run, node):
        run.update(node, **_results(run, node, Status.SUCCEEDED))
        run.update(node, status=Status.DELIVERING, to_deliver=True)
        run.schedule.ready.add(node)
        leave_slot(run, node)
        return
    if node.to_deliver:
        run.update(node, to_deliver=False)
    _conclude(run, node, NodeChanges(status=Status.SUCCEEDED))
    if not node.is_step or not (note_end(run, node) or _loop_again(run, node)):
        _wake_followers(run, node)


def fail(run: Run, node: Node, cause: Failure) -> None:
    _conclude(run, node, NodeChanges(status=Status.FAILED, failure=cause))
    _wake_followers(run, node)


def skip(run: Run, node: Node, why: Skip, stopped_by: list[str]) -> None:
    _conclude(run, node, NodeChanges(status=Status.SKIPPED, skip=why, stopped_by=stopped_by))
    _wake_followers(run, node)


def refuse(run: Run, node: Node) -> None:
    skip(run, node, "refused", [node.step.id] if node.is_step else [])


def stop(run: Run, node: Node, code: Code, message: str) -> None:
    """A deadline, a budget or a cancel takes this node and all that is open inside it."""
    cause = failure(code, message)
    cut_children(run, node, cause)
    status = Status.CANCELLED if code is Code.CANCELLED else Status.FAILED
    _conclude(run, node, NodeChanges(status=status, failure=cause, timed_out=code is Code.TIMEOUT))
    _wake_followers(run, node)


def cut_children(run: Run, scope: Node, cause: Failure) -> None:
    for child in scope.children.values():
        cut(run, child, cause)


def cut(run: Run, node: Node, cause: Failure) -> None:
    """Stop a node for a reason outside it: skipped if it never began, and stopped if it did."""
    if node.settled:
        return
    cut_children(run, node, cause)
    unbegun = node.status in (Status.PENDING, Status.WAITING) and not node.attempts
    if unbegun or node in run.schedule.opened:
        _conclude(run, node, NodeChanges(status=Status.SKIPPED, skip="cut", cut=True))
    elif cause["code"] == Code.TIMEOUT:
        _conclude(
            run, node, NodeChanges(status=Status.FAILED, failure=cause, timed_out=True, cut=True)
        )
    else:
        _conclude(run, node, NodeChanges(status=Status.CANCELLED, failure=cause, cut=True))


def renew(run: Run, node: Node, why: str, **facts: Unpack[NodeChanges]) -> None:
    """Put a new pass in this one's place."""
    cut(run, node, failure(Code.CANCELLED, why))
    if node.is_step:
        # Those that wait for it may have counted the old pass as settled.
        for name in node.parent.flow.graph.waited_by[node.step.id]:
            run.schedule.cursors.pop(node.parent.children[name], None)
    run.schedule.agenda.append(run.add(node.parent, node.name, **facts))


def close_attempt(run: Run, node: Node, attempt: Attempt, *, reported: bool) -> None:
    closed = attempt.copy()
    closed["state"] = "reported" if reported else "cancelled"
    closed["ended"] = run.now
    run.update_attempt(node, closed)
    if "rebuild" in attempt and attempt["state"] == "open":
        run.update(node, started=None, budget_from=node.spent)  # its own limits start afresh
        run.schedule.ready.reconsider()  # other steps may wait for the same files


def exhaust(run: Run, node: Node, limit: int) -> None:
    message = (
        f"The loop of {node.title} is not done after {limit} "
        f"{'pass' if limit == 1 else 'passes'}. Raise max_iterations, or retry to count anew."
    )
    fail(run, node, failure(Code.LOOP_EXHAUSTED, message))


def leave_slot(run: Run, node: Node) -> None:
    if node.index is not None:
        run.schedule.slots[node.parent].active.discard(node)
        run.schedule.agenda.append(node.parent)


def _conclude(run: Run, node: Node, facts: NodeChanges) -> None:
    if attempt := node.open_attempt:
        close_attempt(run, node, attempt, reported=False)
    run.schedule.ready.discard(node)
    run.schedule.cursors.pop(node, None)
    run.update(node, **(_results(run, node, facts["status"]) | facts))


def _results(run: Run, node: Node, status: Status) -> NodeChanges:
    """What a workflow or a fan-out gives to those that need it, whatever its outcome."""
    facts = NodeChanges()
    if node.status is Status.RUNNING and status is not Status.SKIPPED:
        work = work_inside(run, node, with_stopped=status is not Status.SUCCEEDED)
        if not is_same(work, node.incoming):
            facts["work"] = list(work)
        if node.workflow and node.workflow.outputs:
            reads = NodeScope(run, node, inside=True)
            facts["outputs"] = {k: path.evaluate(reads) for k, path in node.flow.outputs.items()}
    return facts


def note_end(run: Run, node: Node) -> bool:
    """Whether a step that succeeded ends or breaks its workflow. If so, settling sees to it."""
    if node in run.doubts:
        return False  # a dry run goes on, to show the steps that run if this one does not
    step = node.step
    if not (
        step.end or (step.break_if and NodeScope(run, node).holds(step.break_if, assume=False))
    ):
        return False
    run.schedule.reached.setdefault(node.parent, []).append(node)
    return True


def _loop_again(run: Run, node: Node) -> bool:
    loop = node.step.loop
    if loop is None or node in run.doubts:
        return False
    if loop.condition:
        if not NodeScope(run, node).holds(loop.condition, assume=False):
            return False
        if node.turn >= loop.max_iterations:
            exhaust(run, node, loop.max_iterations)
            return True
    for name in loop.range:
        facts = NodeChanges()
        if name == loop.back_to and (work := passed_on(run, node)):
            facts["carried"] = list(work)
        if name == node.step.id:
            facts["turn"] = node.turn + 1
        renew(run, node.parent.children[name], "Its loop went on to the next pass.", **facts)
    return True


def _wake_followers(run: Run, node: Node) -> None:
    if node.is_root:
        return
    scope, agenda = node.parent, run.schedule.agenda
    if node.index is None:
        agenda.extend(scope.children[name] for name in scope.flow.graph.waited_by[node.step.id])
        agenda.append(scope)
    else:
        followers = run.schedule.slots[scope].followers.get(node.index, ())
        agenda.extend(scope.children[index] for index in followers)
        leave_slot(run, node)
