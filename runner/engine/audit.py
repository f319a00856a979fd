"""Whether a history that someone else wrote could have come about by the rules."""

from collections.abc import Iterator

from runner.engine.needs import all_steps
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.states import Status
from runner.engine.verdict import verdict


def passed_required_gates(run: Run) -> list[Node]:
    """The required approvals that the history says were given. The caller must confirm each."""
    return [
        node
        for node in run.nodes.values()
        if _is_required_gate(node) and node.answer and node.answer["choice"] != "no"
    ]


def irregularities(run: Run) -> Iterator[str]:
    """What no honest driver could have recorded. Steps' own results cannot be checked."""
    for node in run.nodes.values():
        if node.changes and not (node.copy and node.changes["branch"] == run.branch(node.copy)):
            yield f"{node.title} names the branch {node.changes['branch']}, which is not its own"
        if node.tip and node.copy is not node:
            yield f"{node.title} has a branch, but opens no copy"
        if node.status is Status.DELIVERING and not (node.step.deliver and node.copy):
            yield f"{node.title} is being delivered, but has no `deliver`"
    # A forged status anywhere between a gate and a later step would get round the gate.
    if any(step.gate and step.gate.required for step in all_steps(run.definitions)):
        for node in run.root.descendants():
            if problem := _out_of_turn(run, node):
                yield f"{node.title} {problem}"


def _is_required_gate(node: Node) -> bool:
    return node.is_step and node.step.gate is not None and node.step.gate.required


def _out_of_turn(run: Run, node: Node) -> str | None:
    scope = node.parent
    if not node.settled and scope.status is not Status.RUNNING:
        return f"is open, while {scope.title} is not"
    if node.skip == "cut" and node.status is Status.SKIPPED:
        return "was skipped for no reason" if scope.status is Status.RUNNING else None
    if node.status is Status.PENDING or node.stopped:
        return _false_answer(node)
    went_well = node.status in (Status.SUCCEEDED, Status.DELIVERING)
    if went_well and node.is_container and not _is_complete(node):
        return "is over, while its steps are not"
    return _false_answer(node) or (_against_verdict(run, node) if node.is_step else None)


def _false_answer(node: Node) -> str | None:
    refused = _is_required_gate(node) and node.answer and node.answer["choice"] != "yes"
    return "goes on after its approval was refused" if refused and node.skip != "refused" else None


def _is_complete(scope: Node) -> bool:
    if scope.ended_by:
        ender = scope.children.get(scope.ended_by)
        ends = ender and (ender.step.end or ender.step.break_if)
        return bool(ends and ender and ender.status is Status.SUCCEEDED)
    opened = scope.is_fan_out or bool(scope.children)
    return opened and not any(child.stopped or child.cut for child in scope.children.values())


def _against_verdict(run: Run, node: Node) -> str | None:
    siblings = node.parent.children
    if not all(siblings[name].settled for name in node.parent.flow.graph.waits[node.step.id]):
        return "was decided before the steps that it needs"
    skipped = verdict(run, node)
    if node.status is Status.SKIPPED:
        expected = [node.step.id] if node.answer else skipped and skipped.stopped_by
        return None if expected == list(node.stopped_by) else "was skipped against its rules"
    if skipped:
        return "went ahead, though its rules skip it"
    unasked = _is_required_gate(node) and not node.answer and node.status is not Status.WAITING
    return "went past its required approval with no answer" if unasked else None
