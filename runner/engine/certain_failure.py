"""Predict whether an unfinished run must fail, whatever its remaining gates and steps do."""

from graphlib import TopologicalSorter

from runner.engine.node import Node
from runner.engine.states import Status


def sure_failure(scope: Node) -> Node | None:
    """Return a stopped step that is certain to fail this running workflow or fan-out, if any."""
    flow = scope.workflow
    may_repeat = flow and flow.loop and scope.round < flow.loop.max_iterations
    if scope.status is not Status.RUNNING or may_repeat:
        return None
    stops = {
        name: cause for name, child in scope.children.items() if (cause := _failure_cause(child))
    }
    if not flow or not stops:
        return next(iter(stops.values()), None)
    may_run = _steps_that_may_run(scope, set(stops))
    for step in (flow.steps[name] for name in may_run):
        if step.break_if or (step.end and flow.ends[step.end] == "succeeded"):
            return None
    for name, step in flow.steps.items():
        repeats = flow.graph.looper.get(name) in may_run
        if name in stops and not (step.continue_on_failure or repeats):
            return stops[name]
    return None


def _failure_cause(node: Node) -> Node | None:
    if node.stopped:
        return node
    return None if node.is_step and node.step.allow_failure else sure_failure(node)


def _steps_that_may_run(scope: Node, stopped: set[str | int]) -> set[str]:
    graph = scope.flow.graph
    found: set[str] = set()
    blockers: dict[str, set[str]] = {}  # by step: the stopped steps that block its dependents
    for name in TopologicalSorter(graph.waits).static_order():
        node = scope.children[name]
        condition = node.step.condition
        stops = set(node.stopped_by)
        if name in stopped:
            stops = {name}
        elif not (node.settled or (condition and condition.calls_always)):
            read = condition.steps_read if condition else frozenset()
            for need in set(node.step.needs) - read:
                looper = graph.looper.get(need)
                if looper == graph.looper.get(name) or looper not in found:
                    stops |= blockers[need] - read
        blockers[name] = stops
        if not (stops or node.settled):
            found.add(name)
    return found | {name for name, looper in graph.looper.items() if looper in found}
