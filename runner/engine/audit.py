"""Audit an untrusted history: check that the engine's rules could have produced it."""

from collections.abc import Container, Iterator

from runner.engine.allowance import skips_approval
from runner.engine.format1 import follows_old_refusal_rules
from runner.engine.integrity import check_nodes
from runner.engine.node import Node
from runner.engine.refusals import is_refused
from runner.engine.requirements import all_steps
from runner.engine.run import Run
from runner.engine.scope import NodeScope
from runner.engine.shared_branch import shares_branch
from runner.engine.skip_rules import skip_reason
from runner.engine.states import WORK_DONE, Status


def passed_required_gates(run: Run) -> list[Node]:
    """Return the required gates that the history shows as approved. The caller must verify each."""
    gates = (node for node in run.nodes.values() if node.is_required_gate)
    return [gate for gate in gates if gate.answer and gate.answer["choice"] != "no"]


def find_violations(run: Run) -> Iterator[str]:
    """Describe each state that the rules cannot produce. Steps' own results cannot be checked."""
    for node in run.nodes.values():
        if node.changes and not (
            node.branch_node and node.changes["branch"] == run.branch(node.branch_node)
        ):
            yield f"{node.title} names the branch {node.changes['branch']}, which is not its own"
        if node.tip and node.branch_node is not node and not shares_branch(node):
            yield f"{node.title} has a branch, but no worktree of its own"
        target = node.watched and node.watched.get("target")  # `verify` confirms a wait's result
        for work in node.stored_work():
            if not (work["branch"].startswith(f"baton/{run.id}/") or work == target):
                yield f"{node.title} builds on {work['branch']}, which is no branch of this run"
    yield from run.violations
    yield from _bypasses(run)


def audit_before_retry(run: Run) -> None:
    """Audit the run now, because a retry may keep a step but reset the steps that justified it."""
    if _has_guards(run):
        check_nodes(run, run.nodes.values())
        run.violations.update(dict.fromkeys(_bypasses(run)))
        run.audited.update(_decision(node) for node in run.root.descendants() if _is_decided(node))


def _bypasses(run: Run) -> Iterator[str]:
    # A forged status anywhere between a guard and a later step could bypass the guard.
    if _has_guards(run):
        if "event" in run.header and run.root.inputs != run.header["inputs"]:
            yield "it has other inputs than it started with"
        for node in run.root.descendants():
            if problem := _answer_violation(node) or _status_violation(run, node):
                yield f"{node.title} {problem}"


def _has_guards(run: Run) -> bool:
    """Whether steps may depend on what no step decides: the event, or a required approval."""
    steps = all_steps(run.definitions)
    return "event" in run.header or any(step.gate and step.gate.required for step in steps)


def _is_decided(node: Node) -> bool:
    """Whether the skip rules were applied to the node. A cancel or an end may stop it earlier."""
    if node.status is Status.SKIPPED:
        return node.skip != "cut"
    # A retry resumes a stopped step, so one that had started counts as decided.
    never_started = node.stopped and not (node.attempts or node.children)
    return not (node.status is Status.PENDING or never_started)


def _decision(node: Node) -> tuple[Node, bool, tuple[str, ...], int]:
    given = [each.item for each in node.children.values()] if node.is_fan_out else node.inputs
    return node, node.status is Status.SKIPPED, tuple(node.stopped_by), hash(repr(given))


def _answer_violation(node: Node) -> str | None:
    if not node.is_required_gate:
        return None
    if node.answer and node.answer["choice"] != "yes":
        refused = node.status is Status.SKIPPED and list(node.stopped_by) == [node.step.id]
        return None if refused else "goes on after its approval was refused"
    goes_on = _is_decided(node) and node.status not in (Status.WAITING, Status.SKIPPED)
    goes_on = goes_on or bool(node.parked)
    exhausted = node.step.loop and node.turn > node.step.loop.max_iterations
    if exhausted and node.status is Status.FAILED and not (node.attempts or node.children):
        return None
    return "went past its required approval with no answer" if goes_on and not node.answer else None


def _status_violation(run: Run, node: Node) -> str | None:
    if node.status is Status.SKIPPED and node.skip == "cut":
        goes_on = node.parent.status is Status.RUNNING and not node.parent.pending_outcome
        return (
            "was skipped for no reason" if goes_on and not _was_left_at_limit(run, node) else None
        )
    succeeded = node.status in WORK_DONE or node.to_deliver
    if succeeded and node.is_container and not _is_complete(run, node):
        return "is over, while its steps are not"
    if not _is_decided(node) or _decision(node) in run.audited:
        return None
    if "event" in run.header and node.children and (forged := _value_violation(run, node)):
        return forged
    if not follows_old_refusal_rules(run, node):
        return _refusal_violation(run, node) or _graph_violation(run, node)
    return _needs_violation(node) if node.is_step else None


def _value_violation(run: Run, node: Node) -> str | None:
    """Check what a step passes to the steps inside it, whose `if` may read that."""
    scope = NodeScope(run, node)
    if node.is_fan_out:
        assert node.step.for_each
        items = [each.item for each in node.children.values()]
        return None if items == node.step.for_each.items.evaluate(scope) else "has forged items"
    is_call = node.flow.name is not None
    return "has forged inputs" if is_call and node.inputs != scope.inputs_for_call() else None


def _refusal_violation(run: Run, node: Node) -> str | None:
    if not node.children:
        return None
    if is_refused(run, node):
        succeeded = node.status in WORK_DONE or node.to_deliver
        return "goes on after an approval inside it was refused" if succeeded else None
    return "was skipped against its rules" if node.status is Status.SKIPPED else None


def _graph_violation(run: Run, node: Node) -> str | None:
    if not node.is_step:
        return _item_violation(node)
    if early := _needs_violation(node):
        return early
    problem = _skip_violation(run, node)
    if not problem or _was_stopped_by_a_lifted_refusal(run, node):
        return None
    return _skip_violation(run, node, _not_waited_for(node).difference(node.stopped_by))


def _was_stopped_by_a_lifted_refusal(run: Run, node: Node) -> bool:
    """Whether a refusal that was later lifted skipped the step.

    The step need not have waited for the new answer, if a step between it and the gate was
    cancelled or was kept by a retry.
    """
    if node.status is not Status.SKIPPED or node.children or node.answer:
        return False
    named = filter(None, map(node.parent.children.get, node.stopped_by))
    lifted = (step for step in named if step is not node and not is_refused(run, step))
    inside = (each for step in lifted for each in (step, *step.descendants()))
    return any(earlier.skip == "refused" for each in inside for earlier in each.passes())


def _not_waited_for(node: Node) -> set[str]:
    """Return the siblings that it did not wait for. A step cancelled early hides its own needs."""
    steps, waited, left = node.parent.children, set[str](), [node]
    while left:
        needs = set(left.pop().step.needs) - waited
        waited |= needs
        left += filter(_is_decided, (steps[name] for name in needs))
    return node.parent.flow.steps.keys() - waited


def _item_violation(item: Node) -> str | None:
    earlier = (item.parent.children[index] for index in item.after)
    blocked = any(each.settled and each.status is not Status.SUCCEEDED for each in earlier)
    unjustified = item.status is Status.SKIPPED and not (blocked or item.children)
    return "was skipped against its rules" if unjustified else None


def _was_left_at_limit(run: Run, node: Node) -> bool:
    """Whether a workflow step's `on_limit` may have skipped the node. It skips no approval."""
    return node.parent.is_past_allowance and not skips_approval(run, node)


def _is_complete(run: Run, scope: Node) -> bool:
    if scope.ended_by:
        ender = scope.children[scope.ended_by]
        return bool(ender.step.end or ender.step.break_if) and ender.status is Status.SUCCEEDED
    opened = scope.is_fan_out or bool(scope.children)
    return opened and not any(
        child.fails_parent or (child.cut and not _was_left_at_limit(run, child))
        for child in scope.children.values()
    )


def _needs_violation(node: Node) -> str | None:
    waits = node.parent.flow.graph.waits[node.step.id]
    is_early = not all(node.parent.children[name].settled for name in waits)
    return "was decided before the steps that it needs" if is_early else None


def _skip_violation(run: Run, node: Node, late: Container[str] = ()) -> str | None:
    skipped = skip_reason(run, node, before_refusals=late)
    if node.status is Status.SKIPPED:
        is_refusal = node.answer or node.children
        expected = [node.step.id] if is_refusal else skipped and skipped.stopped_by
        if expected != list(node.stopped_by):
            return "was skipped against its rules"
        if not node.children:
            return None
    return "went ahead, though its rules skip it" if skipped else None
