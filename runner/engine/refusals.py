"""Work out which nodes a refused approval affects.

A refusal applies to its gate and to every enclosing node, in later passes too, until the gate is
answered yes. A successful `end` keeps it inside its workflow, and a gate with `continue_on_failure`
causes none. This is derived from the answers, and never stored.
"""

from runner.engine.node import Node
from runner.engine.run import Run
from runner.language.definition import Workflow
from runner.language.expressions import Expression

# The fields that reveal a refusal. An `if` that reads only `changes`, say, does not handle one.
_REFUSAL_FIELDS = frozenset({"choice", "note", "outcome", "passes", "results"})


def is_refused(run: Run, node: Node) -> bool:
    gates = run.refusals.get(node.path)
    return bool(gates and any(not _is_lifted(gate, node) for gate in gates.values()))


def refused_gates(run: Run) -> list[Node]:
    """Return the refused gates that still apply, unless an end or break overtook them."""
    gates = run.refusals.get(run.root.path, {}).values()
    standing = (gate for gate in gates if gate.is_current and gate.skip == "refused")
    return [gate for gate in standing if not any(each.ended_by for each in gate.lineage())]


def refusals_before(run: Run, node: Node) -> list[Node]:
    """Return the refused steps that this step needs, directly or not."""
    scope = node.parent
    gates = run.refusals.get(scope.path)
    if not gates:
        return []
    depth = len(node.order)
    inside = (gate for gate in gates.values() if gate.path != scope.path)  # in an edited history
    names = {list(gate.lineage())[-1 - depth].step.id for gate in inside}
    needed = (name for name in names if node.step.id in _dependents(run, scope.flow, name))
    steps = sorted((scope.children[name] for name in needed), key=lambda step: step.order)
    return [step for step in steps if is_refused(run, step)]


def reads_refusal(condition: Expression | None, refused: Node) -> bool:
    for read in condition.tree.walk() if condition else ():
        if read.op == "read" and tuple(read.value[:2]) == ("steps", refused.step.id):
            if read.value[2] in _REFUSAL_FIELDS:
                return True
            # A sub-workflow may pass the answer out as one of its outputs.
            if read.value[2] == "outputs" and read.value[3:] and refused.workflow:
                output = refused.workflow.outputs.get(read.value[3])
                inside = (each for each in refused.children.values() if each.skip == "refused")
                if any(reads_refusal(output, each) for each in inside):
                    return True
    return False


def _is_lifted(gate: Node, seen_from: Node) -> bool:
    for each in gate.lineage():
        ended_well = each is not gate and each.end and each.flow.ends.get(each.end) == "succeeded"
        if ended_well and (len(each.order) >= len(seen_from.order) or not each.is_current):
            return True
        # A replaced item's branch is never used, and its index may now hold a different item.
        if each.index is not None and each.branch_node is each and not each.is_current:
            return True
    return False


def _dependents(run: Run, flow: Workflow, name: str) -> set[str]:
    known, key = run.schedule.dependents, (id(flow), name)
    if key not in known:
        found = known[key] = set()
        left = [name]
        while left:
            need = left.pop()
            for other in flow.graph.waited_by[need]:
                if other not in found and need in flow.steps[other].needs:
                    found.add(other)
                    left.append(other)
    return known[key]
