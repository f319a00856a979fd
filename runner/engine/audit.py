"""Whether a history that someone else wrote could have come about by the rules."""

from collections.abc import Container, Iterator

from runner.engine.format1 import follows_old_refusal_rules
from runner.engine.integrity import check_nodes
from runner.engine.node import Node
from runner.engine.refusals import is_refused
from runner.engine.requirements import all_steps
from runner.engine.run import Run
from runner.engine.skip_rules import verdict
from runner.engine.states import WENT_WELL, Status


def passed_required_gates(run: Run) -> list[Node]:
    """The required approvals that the history says were given. The caller must confirm each."""
    return [
        node
        for node in run.nodes.values()
        if node.is_required_gate and node.answer and node.answer["choice"] != "no"
    ]


def irregularities(run: Run) -> Iterator[str]:
    """What no honest driver could have recorded. Steps' own results cannot be checked."""
    for node in run.nodes.values():
        if node.changes and not (node.copy and node.changes["branch"] == run.branch(node.copy)):
            yield f"{node.title} names the branch {node.changes['branch']}, which is not its own"
        if node.tip and node.copy is not node:
            yield f"{node.title} has a branch, but opens no copy"
        for work in node.stored_work():
            if not work["branch"].startswith(f"baton/{run.id}/"):
                yield f"{node.title} builds on {work['branch']}, which is no branch of this run"
    yield from run.findings
    yield from _round_the_gates(run)


def audit_before_retry(run: Run) -> None:
    """A retry may keep a step while it resets what that step read, so judge the step now."""
    if _has_required_gates(run):
        check_nodes(run, run.nodes.values())
        run.findings.update(dict.fromkeys(_round_the_gates(run)))
        run.vouched.update(_decision(node) for node in run.root.descendants() if _is_decided(node))


def _round_the_gates(run: Run) -> Iterator[str]:
    # A forged status anywhere between a gate and a later step would get round the gate.
    if _has_required_gates(run):
        for node in run.root.descendants():
            if problem := _false_answer(node) or _out_of_turn(run, node):
                yield f"{node.title} {problem}"


def _has_required_gates(run: Run) -> bool:
    return any(step.gate and step.gate.required for step in all_steps(run.definitions))


def _is_decided(node: Node) -> bool:
    """Whether the graph's rules were applied to it. A cancel or an end may come before they are."""
    if node.status is Status.SKIPPED:
        return node.skip != "cut"
    # A retry takes a stopped step up where it left off, so one that had begun counts.
    unbegun = node.stopped and not (node.attempts or node.children)
    return not (node.status is Status.PENDING or unbegun)


def _decision(node: Node) -> tuple[Node, bool, tuple[str, ...]]:
    return node, node.status is Status.SKIPPED, tuple(node.stopped_by)


def _false_answer(node: Node) -> str | None:
    if not node.is_required_gate:
        return None
    if node.answer and node.answer["choice"] != "yes":
        refused = node.status is Status.SKIPPED and list(node.stopped_by) == [node.step.id]
        return None if refused else "goes on after its approval was refused"
    goes_on = _is_decided(node) and node.status not in (Status.WAITING, Status.SKIPPED)
    exhausted = node.step.loop and node.turn > node.step.loop.max_iterations
    if exhausted and node.status is Status.FAILED and not (node.attempts or node.children):
        return None
    return "went past its required approval with no answer" if goes_on and not node.answer else None


def _out_of_turn(run: Run, node: Node) -> str | None:
    if node.status is Status.SKIPPED and node.skip == "cut":
        return "was skipped for no reason" if node.parent.status is Status.RUNNING else None
    went_well = node.status in WENT_WELL or node.to_deliver
    if went_well and node.is_container and not _is_complete(node):
        return "is over, while its steps are not"
    if not _is_decided(node) or _decision(node) in run.vouched:
        return None
    if not follows_old_refusal_rules(run, node):
        return _against_refusal(run, node) or _against_graph(run, node)
    return _before_its_needs(node) if node.is_step else None


def _against_refusal(run: Run, node: Node) -> str | None:
    if not node.children:
        return None
    if is_refused(run, node):
        went_well = node.status in WENT_WELL or node.to_deliver
        return "goes on after an approval inside it was refused" if went_well else None
    return "was skipped against its rules" if node.status is Status.SKIPPED else None


def _against_graph(run: Run, node: Node) -> str | None:
    if not node.is_step:
        return _against_order(node)
    if early := _before_its_needs(node):
        return early
    problem = _against_verdict(run, node)
    if not problem or _was_stopped_by_a_lifted_refusal(run, node):
        return None
    return _against_verdict(run, node, _not_waited_for(node).difference(node.stopped_by))


def _was_stopped_by_a_lifted_refusal(run: Run, node: Node) -> bool:
    """A step between the two that was cancelled, or that a retry kept, spared it the wait."""
    if node.status is not Status.SKIPPED or node.children or node.answer:
        return False
    named = filter(None, map(node.parent.children.get, node.stopped_by))
    lifted = (step for step in named if step is not node and not is_refused(run, step))
    inside = (each for step in lifted for each in (step, *step.descendants()))
    return any(earlier.skip == "refused" for each in inside for earlier in each.passes())


def _not_waited_for(node: Node) -> set[str]:
    """What follows a step that was cancelled early is decided before the gates above that step."""
    steps, waited, left = node.parent.children, set[str](), [node]
    while left:
        needs = set(left.pop().step.needs) - waited
        waited |= needs
        left += filter(_is_decided, (steps[name] for name in needs))
    return node.parent.flow.steps.keys() - waited


def _against_order(item: Node) -> str | None:
    earlier = (item.parent.children[index] for index in item.after)
    blocked = any(each.settled and each.status is not Status.SUCCEEDED for each in earlier)
    unfounded = item.status is Status.SKIPPED and not (blocked or item.children)
    return "was skipped against its rules" if unfounded else None


def _is_complete(scope: Node) -> bool:
    if scope.ended_by:
        ender = scope.children[scope.ended_by]
        return bool(ender.step.end or ender.step.break_if) and ender.status is Status.SUCCEEDED
    opened = scope.is_fan_out or bool(scope.children)
    return opened and not any(child.fails_parent or child.cut for child in scope.children.values())


def _before_its_needs(node: Node) -> str | None:
    waits = node.parent.flow.graph.waits[node.step.id]
    is_early = not all(node.parent.children[name].settled for name in waits)
    return "was decided before the steps that it needs" if is_early else None


def _against_verdict(run: Run, node: Node, late: Container[str] = ()) -> str | None:
    skipped = verdict(run, node, before_refusals=late)
    if node.status is Status.SKIPPED:
        is_refusal = node.answer or node.children
        expected = [node.step.id] if is_refusal else skipped and skipped.stopped_by
        if expected != list(node.stopped_by):
            return "was skipped against its rules"
        if not node.children:
            return None
    return "went ahead, though its rules skip it" if skipped else None
