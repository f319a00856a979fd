"""Whose built files a step is given."""

from graphlib import TopologicalSorter

from runner.engine.nested_steps import builds, holds
from runner.engine.node import Node
from runner.engine.run import Run


def builders_for(run: Run, node: Node) -> dict[str, Node]:
    """The steps with built files that it needs, directly or not, by folder in $BATON_ARTIFACTS."""
    found: dict[str, Node] = {}
    may_read = run.has_artifacts and node.step.action.uses_workspace
    for each in node.lineage() if may_read else ():
        if each.is_step:
            for name in _builders_before(run, each.parent)[each.step.id]:
                _gather(each.parent.children[name], name, found)
        elif not each.is_root:
            for index in each.after:
                _gather(each.parent.children[index], f"{each.step.id}/{index}", found)
    return found


def _gather(node: Node, folder: str, found: dict[str, Node]) -> None:
    if node.artifacts:
        found.setdefault(folder, node)
    for name, child in node.children.items():
        _gather(child, f"{folder}/{name}", found)


def _builders_before(run: Run, scope: Node) -> dict[str, frozenset[str]]:
    steps, memo = scope.flow.steps, run.schedule.builders
    if id(steps) not in memo:
        builders = {name for name, step in steps.items() if holds(run, step, builds)}
        before: dict[str, frozenset[str]] = {}
        for name in TopologicalSorter({s.id: s.needs for s in steps.values()}).static_order():
            needs = steps[name].needs
            direct = frozenset(builders.intersection(needs))
            before[name] = direct.union(*(before[need] for need in needs))
        memo[id(steps)] = before
    return memo[id(steps)]
