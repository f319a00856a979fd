"""Which parts of a run say most about it, for views that have no room for all."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.states import Status
from runner.engine.summary import still_held

T = TypeVar("T")

# A group of steps takes the first of these that any of them has.
URGENCY = (
    *("failed", "waiting", "leased", "running", "delivering"),
    *("cancelled", "held", "pending", "succeeded", "skipped"),
)
_RANKS = {
    **dict.fromkeys(("failed", "refused", "waiting"), 1),
    **dict.fromkeys(("leased", "running", "delivering"), 2),
    "cancelled": 3,
}


def rank(status: str, path: str) -> int:
    """Lower is more telling. Steps outside any fan-out are the run's outline, and beat items."""
    usual = _RANKS.get(status, 4)
    return usual + 4 if "[" in path and usual > 1 else usual - ("[" not in path)


def most_telling(things: Sequence[T], most: int, key: Callable[[T], int]) -> list[T]:
    """At most so many, in their order."""
    if len(things) <= most:
        return list(things)
    kept = heapq.nsmallest(most, range(len(things)), key=lambda at: key(things[at]))
    return [things[at] for at in sorted(kept)]


def telling_nodes(nodes: Sequence[Node], most: int) -> list[Node]:
    def key(node: Node) -> int:
        return rank("refused" if node.skip == "refused" else node.status, node.path)

    return most_telling(nodes, most, key)


def passes_inside(scope: Node) -> Iterator[Node]:
    """Every pass at any depth: in file order, and a loop's turn by turn."""

    def place(node: Node) -> tuple[int, int, int]:
        first = position = node.order[-1]
        if flow := scope.workflow:
            loop_owner = flow.graph.loop_owner.get(node.step.id)
            loop = flow.steps[loop_owner].loop if loop_owner else None
            first = 0 if flow.loop else flow.steps[loop.range[0]].position if loop else position
        return first, node.number, position

    passes = (each for child in scope.children.values() for each in child.passes())
    for node in sorted((each for each in passes if each.parent is scope), key=place):
        yield node
        if node.children:
            yield from passes_inside(node)


def is_cause(node: Node) -> bool:
    """Whether it stands failed for a reason of its own, and not just for a step inside it."""
    if node.status is not Status.FAILED or not node.failure or not node.is_current:
        return False
    inner = (child.failure for child in node.children.values() if child.status is Status.FAILED)
    return not any(failure and failure["code"] == node.failure["code"] for failure in inner)


def causes(run: Run) -> list[list[Node]]:
    """The failures that stand, with those together that have the same code and message."""
    alike: dict[tuple[str, str], list[Node]] = {}
    for node in (run.root, *run.root.descendants()):
        if node.failure and is_cause(node):
            alike.setdefault((node.failure["code"], node.failure["message"]), []).append(node)
    return list(alike.values())


def leaves(run: Run) -> list[Node]:
    """The steps that hold no others, at their latest pass."""
    return [node for node in run.root.descendants() if not node.children]


def tally(statuses: Iterable[str]) -> str:
    """As in "2 failed, 998 succeeded"."""
    counts = Counter(map(spoken, statuses))
    return ", ".join(f"{counts[status]:,} {status}" for status in URGENCY if counts[status])


def held_paths(run: Run) -> set[str]:
    return {each["step"] for each in still_held(run)}


def standing(node: Node, held: set[str]) -> str:
    """Its status as a person says it, given `held_paths`."""
    return "held" if node.path in held and not node.settled else spoken(node.status)


def spoken(status: str) -> str:
    """To a person, a leased step is running."""
    return "running" if status == "leased" else str(status)
