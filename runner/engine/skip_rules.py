"""Decide whether a step runs or is skipped, once the steps that it waits for have settled."""

from collections.abc import Container
from typing import NamedTuple

from runner.engine.events import Skip
from runner.engine.node import Node
from runner.engine.refusals import reads_refusal, refusals_before
from runner.engine.requirements import delivers, step_contains
from runner.engine.run import Run
from runner.engine.scope import NodeScope
from runner.engine.states import Status


class Skipped(NamedTuple):
    why: Skip
    stopped_by: list[str]


def skip_reason(run: Run, node: Node, *, before_refusals: Container[str] = ()) -> Skipped | None:
    """Return why the step is skipped, or None. Refusals of `before_refusals` steps are ignored."""
    condition = node.step.condition
    needs = [node.parent.children[name] for name in node.step.needs]
    always = condition and condition.calls_always
    read = condition.steps_read if condition else frozenset()
    stops = [] if always else _unread_stops(needs, read)
    stops += (name for name in unread_refusals(run, node) if name not in before_refusals)
    if stops := list(dict.fromkeys(stops)):
        return Skipped("stop", stops)
    if not always:
        if needs and all(map(_counts_as_skipped, needs)) and not _acts_on_refusal(node, needs):
            return Skipped("needs", [])
        if run.assumed_true:
            _inherit_uncertainty(run, node, needs)
    if condition and not NodeScope(run, node).is_true(condition, assume=True):
        run.assumed_true.pop(node, None)
        return Skipped("if", [])
    return None


def unread_refusals(run: Run, node: Node) -> list[str]:
    """Return the refused steps that block this one. `always()` allows cleanup, but no delivery."""
    refused, condition = refusals_before(run, node), node.step.condition
    if (
        refused
        and condition
        and condition.calls_always
        and not step_contains(run, node.step, delivers)
    ):
        return []
    return [each.step.id for each in refused if not reads_refusal(condition, each)]


def _acts_on_refusal(node: Node, needs: list[Node]) -> bool:
    origins = (node.parent.children[name] for need in needs for name in need.stopped_by)
    condition = node.step.condition
    return any(each.skip == "refused" and reads_refusal(condition, each) for each in origins)


def _unread_stops(needs: list[Node], read: frozenset[str]) -> list[str]:
    stops: dict[str, None] = {}
    for need in needs:
        if need.step.id not in read:
            origins = [need.step.id] if need.stopped else need.stopped_by
            stops.update((origin, None) for origin in origins if origin not in read)
    return list(stops)


def _counts_as_skipped(need: Node) -> bool:
    ended_its_loop = need.step.loop is not None and need.skip == "if"
    return need.status is Status.SKIPPED and not ended_its_loop


def _inherit_uncertainty(run: Run, node: Node, needs: list[Node]) -> None:
    taken = [need for need in needs if not _counts_as_skipped(need)]
    if taken and all(need in run.assumed_true and not need.step.loop for need in taken):
        run.assumed_true[node] = run.assumed_true[taken[0]]
