"""Finish a node (succeed, fail, skip or stop it), repeat its loop, and wake its dependents."""

from typing import Literal, Unpack

from runner.engine.delivery import has_something_to_deliver
from runner.engine.events import Attempt, NodeChanges, PendingOutcome, Skip
from runner.engine.lineage import outgoing_work, same_work, work_inside
from runner.engine.messages import Failure
from runner.engine.node import Node
from runner.engine.refusals import is_refused
from runner.engine.run import Run
from runner.engine.scope import NodeScope
from runner.engine.shared_branch import mark_delivery
from runner.engine.states import Status
from runner.engine.teardown import finally_of, waits_for_the_rest
from runner.errors import Code


def failure(code: str, message: str) -> Failure:
    return Failure(code=str(code), message=message)


def succeed(run: Run, node: Node) -> None:
    """Mark the node as succeeded, or as delivering if it has something to deliver.

    A workflow or fan-out that contains a refusal is skipped instead.
    """
    if node.status is Status.RUNNING and not node.is_root and is_refused(run, node):
        run.update(node, **_results(run, node, Status.FAILED))
        refuse(run, node)
        return
    if node.status is not Status.DELIVERING:
        mark_delivery(run, node)
    if has_something_to_deliver(run, node) and not _was_delivered_before(run, node):
        run.update(node, **_results(run, node, Status.SUCCEEDED))
        run.update(node, status=Status.DELIVERING, to_deliver=True)
        run.schedule.ready.add(node)
        release_slot(run, node)
        return
    if node.to_deliver:
        run.update(node, to_deliver=False)
    _finish(run, node, NodeChanges(status=Status.SUCCEEDED))
    if not node.is_step or not (queue_end(run, node) or _loop_again(run, node)):
        _wake_dependents(run, node)


def _was_delivered_before(run: Run, node: Node) -> bool:
    if "rerun" not in run.header:
        return False
    from runner.engine.repeats import hold_back_delivery

    return hold_back_delivery(run, node)


def fail(run: Run, node: Node, cause: Failure) -> None:
    _finish(run, node, NodeChanges(status=Status.FAILED, failure=cause))
    _wake_dependents(run, node)


def skip(run: Run, node: Node, why: Skip, stopped_by: list[str]) -> None:
    _finish(run, node, NodeChanges(status=Status.SKIPPED, skip=why, stopped_by=stopped_by))
    _wake_dependents(run, node)


def refuse(run: Run, node: Node) -> None:
    skip(run, node, "refused", [node.step.id] if node.is_step else [])


def stop(run: Run, node: Node, code: Code, message: str) -> None:
    """Stop a node and its open descendants because of a timeout, a budget or a cancel."""
    cause = failure(code, message)
    cut_children(run, node, cause)
    status = Status.CANCELLED if code is Code.CANCELLED else Status.FAILED
    _finish(run, node, NodeChanges(status=status, failure=cause, timed_out=code is Code.TIMEOUT))
    _wake_dependents(run, node)


def cut_children(run: Run, scope: Node, cause: Failure) -> None:
    for child in scope.children.values():
        if not waits_for_the_rest(child):
            cut(run, child, cause)


def skip_unbegun(run: Run, node: Node) -> None:
    """Skip a step that has not begun, although its workflow goes on."""
    _finish(run, node, NodeChanges(status=Status.SKIPPED, skip="cut", cut=True))
    _wake_dependents(run, node)


def finish_run(run: Run, outcome: PendingOutcome) -> None:
    """Settle the root, now that its `finally` has."""
    facts = NodeChanges(status=outcome["status"], failure=outcome["failure"])
    _finish(run, run.root, facts | NodeChanges(timed_out=outcome["timed_out"]))


def cut(run: Run, node: Node, cause: Failure) -> None:
    """Stop a node from outside: skip it if it never started, and otherwise fail or cancel it."""
    if node.settled:
        return
    cut_children(run, node, cause)
    never_started = node.status in (Status.PENDING, Status.WAITING) and not (
        node.attempts or node.parked
    )
    if never_started or node in run.schedule.opened:
        _finish(run, node, NodeChanges(status=Status.SKIPPED, skip="cut", cut=True))
    elif cause["code"] == Code.TIMEOUT:
        facts = NodeChanges(status=Status.FAILED, failure=cause, timed_out=True, cut=True)
        _finish(run, node, facts)
    else:
        _finish(run, node, NodeChanges(status=Status.CANCELLED, failure=cause, cut=True))


def start_next_pass(run: Run, node: Node, why: str, **facts: Unpack[NodeChanges]) -> None:
    """Replace the node with a new pass, first stopping it if it is still open."""
    cut(run, node, failure(Code.CANCELLED, why))
    if node.is_step:
        # Its dependents may have counted the old pass as settled.
        for name in node.parent.flow.graph.waited_by[node.step.id]:
            run.schedule.cursors.pop(node.parent.children[name], None)
    run.schedule.agenda.append(run.add(node.parent, node.name, **facts))


def close_attempt(run: Run, node: Node, attempt: Attempt, *, reported: bool) -> None:
    state: Literal["reported", "cancelled"] = "reported" if reported else "cancelled"
    run.update_attempt(node, {**attempt, "state": state, "ended": run.now})
    if "rebuild" in attempt and attempt["state"] == "open":
        run.update(node, **node.fresh_budget() | {"started": None})  # its own limits start afresh
        run.schedule.ready.reconsider()  # other steps may wait for the same files


def fail_exhausted(run: Run, node: Node, limit: int) -> None:
    message = (
        f"The loop of {node.title} is not done after {limit} "
        f"{'pass' if limit == 1 else 'passes'}. Raise max_iterations, or retry to count anew."
    )
    fail(run, node, failure(Code.LOOP_EXHAUSTED, message))


def release_slot(run: Run, node: Node) -> None:
    if node.index is not None:
        run.schedule.slots[node.parent].active.discard(node)
        run.schedule.agenda.append(node.parent)


def _finish(run: Run, node: Node, facts: NodeChanges) -> None:
    if node.is_root and (last := finally_of(run)) and not last.settled:
        outcome = PendingOutcome(
            status=facts["status"],
            failure=facts.get("failure"),
            timed_out=facts.get("timed_out", False),
        )
        run.update(node, pending_outcome=outcome)
        run.schedule.agenda.append(last)
        return
    if attempt := node.open_attempt:
        close_attempt(run, node, attempt, reported=False)
    run.schedule.ready.discard(node)
    run.schedule.cursors.pop(node, None)
    run.update(node, **(_results(run, node, facts["status"]) | facts))


def _results(run: Run, node: Node, status: Status) -> NodeChanges:
    """Return the commits and outputs that a finishing workflow or fan-out passes on."""
    facts = NodeChanges()
    if node.status is Status.RUNNING and status is not Status.SKIPPED:
        work = work_inside(run, node, with_stopped=status is not Status.SUCCEEDED)
        if not same_work(work, node.incoming):
            facts["work"] = list(work)
        if node.workflow and node.workflow.outputs:
            scope = NodeScope(run, node, inside=True)
            facts["outputs"] = {k: path.evaluate(scope) for k, path in node.flow.outputs.items()}
    return facts


def queue_end(run: Run, node: Node) -> bool:
    """If a succeeded step ends or breaks its workflow, queue that and return True."""
    if node in run.assumed_true:
        return False  # a dry run continues, to show the steps that run if this one is skipped
    end, condition = node.step.end, node.step.break_if
    if not (end or (condition and NodeScope(run, node).is_true(condition, assume=False))):
        return False
    run.schedule.ends.setdefault(node.parent, []).append(node)
    return True


def _loop_again(run: Run, node: Node) -> bool:
    loop = node.step.loop
    if loop is None or node in run.assumed_true or node.parent.is_past_allowance:
        return False
    if loop.condition:
        if not NodeScope(run, node).is_true(loop.condition, assume=False):
            return False
        if node.turn >= loop.max_iterations:
            fail_exhausted(run, node, loop.max_iterations)
            return True
    for name in loop.range:
        facts = NodeChanges()
        if name == loop.back_to and (work := outgoing_work(run, node)):
            facts["carried"] = list(work)
        if name == node.step.id:
            facts["turn"] = node.turn + 1
        step = node.parent.children[name]
        start_next_pass(run, step, "Its loop went on to the next pass.", **facts)
    return True


def _wake_dependents(run: Run, node: Node) -> None:
    if node.is_root:
        return
    scope, agenda = node.parent, run.schedule.agenda
    if node.index is None:
        agenda.extend(scope.children[name] for name in scope.flow.graph.waited_by[node.step.id])
        agenda.append(scope)
    else:
        followers = run.schedule.slots[scope].followers.get(node.index, ())
        agenda.extend(scope.children[index] for index in followers)
        release_slot(run, node)
