"""Ranks and counts a run's nodes by status, so that size-limited views show the important ones."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from runner.engine.node import Node
from runner.engine.recovery import recovery_of
from runner.engine.run import Run
from runner.engine.states import Status
from runner.engine.summary import still_held

T = TypeVar("T")

# A group of steps takes the first of these that any of them has.
URGENCY = (
    *("failed", "waiting", "leased", "running", "delivering"),
    *("cancelled", "held", "pending", "repaired", "retried", "succeeded", "refused", "skipped"),
)
_RANKS = {
    **dict.fromkeys(("failed", "refused", "waiting"), 1),
    **dict.fromkeys(("leased", "running", "delivering"), 2),
    "cancelled": 3,
}


def rank(status: str, path: str) -> int:
    """Return a sort key, most important first. Steps outside fan-outs come before items."""
    usual = _RANKS.get(status, 4)
    return usual + 4 if "[" in path and usual > 1 else usual - ("[" not in path)


def top_ranked(
    things: Sequence[T], limit: int, key: Callable[[T], int | tuple[int, int]]
) -> list[T]:
    """Keep the `limit` things with the lowest keys, in their original order."""
    if len(things) <= limit:
        return list(things)
    kept = heapq.nsmallest(limit, range(len(things)), key=lambda at: key(things[at]))
    return [things[at] for at in sorted(kept)]


def top_nodes(nodes: Sequence[Node], limit: int) -> list[Node]:
    def key(node: Node) -> int:
        return rank("refused" if node.skip == "refused" else node.status, node.path)

    return top_ranked(nodes, limit, key)


def passes_inside(scope: Node) -> Iterator[Node]:
    """Yield every pass at any depth in file order, with loops iteration by iteration."""

    def sort_key(node: Node) -> tuple[int, int, int]:
        first = position = node.order[-1]
        if (flow := scope.workflow) and not node.is_finally:
            loop_owner = flow.graph.loop_owner.get(node.step.id)
            loop = flow.steps[loop_owner].loop if loop_owner else None
            first = 0 if flow.loop else flow.steps[loop.range[0]].position if loop else position
        return first, node.number, position

    passes = (each for child in scope.children.values() for each in child.passes())
    for node in sorted((each for each in passes if each.parent is scope), key=sort_key):
        yield node
        if node.children:
            yield from passes_inside(node)


def is_cause(node: Node) -> bool:
    """Whether the node's current pass failed by itself, and not because of a step inside it."""
    if node.status is not Status.FAILED or not node.failure or not node.is_current:
        return False
    inner = (child.failure for child in node.children.values() if child.status is Status.FAILED)
    return not any(failure and failure["code"] == node.failure["code"] for failure in inner)


def causes(run: Run) -> list[list[Node]]:
    """Return the nodes that caused the current failures, grouped by error code and message."""
    alike: dict[tuple[str, str], list[Node]] = {}
    for node in (run.root, *run.root.descendants()):
        if node.failure and is_cause(node):
            alike.setdefault((node.failure["code"], node.failure["message"]), []).append(node)
    return list(alike.values())


def leaves(run: Run) -> list[Node]:
    """Return the latest pass of each step that contains no other steps."""
    return [node for node in run.root.descendants() if not node.children]


def tally(statuses: Iterable[str]) -> str:
    """Count statuses, as in "2 failed, 998 succeeded"."""
    counts = Counter(map(status_text, statuses))
    return ", ".join(f"{counts[status]:,} {status}" for status in URGENCY if counts[status])


def held_paths(run: Run) -> set[str]:
    return {each["step"] for each in still_held(run)}


def shown_status(node: Node, held: set[str]) -> str:
    """Return the status to show for a node. `held` comes from `held_paths`."""
    if recovery := recovery_of(node):
        return recovery
    return "held" if node.path in held and not node.settled else status_text(node.status)


def status_text(status: str) -> str:
    """Return a status as users see it: "leased" is shown as "running"."""
    return "running" if status == "leased" else str(status)
