"""Which steps a retry starts again. Working that out changes nothing, so a refusal does not."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from runner.engine.items import followers_of_items
from runner.engine.node import Node
from runner.engine.states import STOPPED, Status
from runner.errors import Code

Name = str | int  # of a step in its workflow, or an item in its fan-out


class RetryPlan:
    """For one step, or for the root. `asked` is false where a re-run job retries by itself.

    A shard retries the stopped items of its `share`, though their fan-out is still open.
    """

    def __init__(self, target: Node, *, asked: bool, share: set[Node] | None = None) -> None:
        self._asked, self._share = asked, share
        self.named = None if target.is_root else target
        self.seeds: dict[Node, None] = {}  # the innermost steps to start again
        self.spared: list[Node] = []  # those left out, for the sake of a `once` step
        self.marked: dict[Node, dict[Node, None]] = {}  # scope -> children that are or hold seeds
        asks_again = target.answer and target.status not in STOPPED
        if share is None:
            self._add([target] if asks_again else self._causes(target))
        for item in sorted(share or (), key=lambda node: node.order):
            self._add(self._causes(item) if item.stopped else ())
        # A workflow that goes on again takes back the steps that it stopped by being over.
        done: set[Node] = set()
        while reopened := [s for s in self.marked if s.settled and s not in done]:
            done.update(reopened)
            for scope in reopened:
                self._add(self._cut_off(scope))

    def holds_spared(self, node: Node) -> bool:
        """Whether a new pass of this node would run a `once` step again unasked."""
        inside = (node, *node.descendants())
        return node is not self.named and any(map(self._is_spared, inside))

    def _causes(self, node: Node) -> list[Node]:
        """The innermost steps whose stop is this node's."""
        if not node.children or is_at_delivery(node) or ran_out_of_rounds(node):
            return [node]
        stopped = [child for child in node.children.values() if child.fails_parent]
        if node.ended_by:
            led_there = led_to_end(node)
            failed = (c for c in node.children.values() if c.status in STOPPED and not c.cut)
            stopped = [child for child in failed if child.name in led_there]
        causes = [cause for child in stopped for cause in self._causes(child)]
        if not causes and node.settled and not node.ended_by:
            causes = list(self._cut_off(node))
        if causes or not node.settled or (node.is_root and not was_cut_short(node)):
            return causes
        return [node]

    def _cut_off(self, scope: Node) -> Iterator[Node]:
        for child in scope.children.values():
            if child.cut and not (scope.ended_by and scope not in self.marked):
                yield from [child] if child.status is Status.SKIPPED else self._causes(child)

    def _add(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if self._share is not None and self._share.isdisjoint(node.lineage()):
                continue
            if not _goes_on(node) and self.holds_spared(node):
                self.spared.append(node)
                continue
            self.seeds[node] = None
            for each in node.lineage():
                if not each.is_root:
                    self.marked.setdefault(each.parent, {})[each] = None

    def _is_spared(self, node: Node) -> bool:
        code = node.failure and node.failure["code"]
        began = node.attempts or (code == Code.INTERRUPTED and not node.children)  # in a lost job
        if not (began and node.step.once):
            return False
        cut_midway = code in (Code.INTERRUPTED, Code.TIMEOUT)
        return not (self._asked and node.status is Status.FAILED and not cut_midway)


def is_at_delivery(node: Node) -> bool:
    if not (node.to_deliver and (node.failure or node.open_attempt)):
        return False
    return not (node.failure and node.failure["code"] == Code.PROTECTED_PATH)


def is_at_commit(node: Node) -> bool:
    return bool(node.uncommitted and node.failure)


def was_cut_short(node: Node) -> bool:
    """Whether a deadline, a budget or a cancel stopped a workflow or a fan-out."""
    causes = (Code.TIMEOUT, Code.BUDGET_EXCEEDED, Code.CANCELLED)
    return bool(node.children and node.failure and node.failure["code"] in causes)


def ran_out_of_rounds(node: Node) -> bool:
    loop = node.workflow and node.workflow.loop
    if not (loop and node.failure and node.failure["code"] == Code.LOOP_EXHAUSTED):
        return False
    return node.round >= loop.max_iterations


def led_to_end(scope: Node) -> set[Name]:
    """The step that ended a workflow, and all that it needs or reads."""
    assert scope.ended_by
    return _reached([scope.ended_by], scope.flow.graph.waits) | {scope.ended_by}


def dependents_of(scope: Node, children: Iterable[Node]) -> set[Node]:
    """The siblings that need or read these, directly or not."""
    followers = followers_of_items(scope) if scope.is_fan_out else scope.flow.graph.waited_by
    return {scope.children[name] for name in _reached([c.name for c in children], followers)}


def _goes_on(node: Node) -> bool:
    """Whether a retry takes it up where it stopped, and so begins no new pass."""
    checks = (is_at_commit, is_at_delivery, ran_out_of_rounds, was_cut_short)
    return any(check(node) for check in checks)


def _reached(starts: list[Name], edges: Mapping[Any, Sequence[Name]]) -> set[Name]:
    found: set[Name] = set()
    while starts:
        for name in edges.get(starts.pop(), ()):
            if name not in found:
                found.add(name)
                starts.append(name)
    return found
