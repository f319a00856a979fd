"""Whether a step whose waits have settled runs or is skipped."""

from typing import NamedTuple

from runner.engine.facts import Skip
from runner.engine.node import Node
from runner.engine.reads import Reads
from runner.engine.run import Run
from runner.engine.states import Status


class Skipped(NamedTuple):
    why: Skip
    stopped_by: list[str]


def verdict(run: Run, node: Node) -> Skipped | None:
    condition = node.step.condition
    needs = [node.parent.children[name] for name in node.step.needs]
    if not (condition and condition.calls_always):
        stops = _unread_stops(needs, condition.steps_read if condition else frozenset())
        if stops:
            return Skipped("stop", stops)
        if needs and all(map(_counts_as_skipped, needs)):
            return Skipped("needs", [])
        if run.doubts:
            _inherit_doubt(run, node, needs)
    if condition and not Reads(run, node).holds(condition, assume=True):
        run.doubts.pop(node, None)
        return Skipped("if", [])
    return None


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


def _inherit_doubt(run: Run, node: Node, needs: list[Node]) -> None:
    taken = [need for need in needs if not _counts_as_skipped(need)]
    if taken and all(need in run.doubts and not need.step.loop for need in taken):
        run.doubts[node] = run.doubts[taken[0]]
