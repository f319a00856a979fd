"""Order and cycles in a directed graph, without recursion."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

Edges = Callable[[str], Iterable[str]]


def components(starts: Iterable[str], edges: Edges) -> Iterator[list[str]]:
    """The groups of nodes that all reach each other, each after the groups that it reaches."""
    place: dict[str, int] = {}  # on the stack of nodes that are in no group yet
    done: set[str] = set()
    stack: list[str] = []
    bounds: list[int] = []  # where on the stack each possible group starts
    path: list[tuple[str | None, Iterator[str]]] = [(None, iter(starts))]
    while path:
        node, rest = path[-1]
        target = next(rest, None)
        if target is None:
            path.pop()
            if node is not None and bounds[-1] == place[node]:
                group = stack[bounds.pop() :]
                del stack[-len(group) :]
                done.update(group)
                yield group
        elif target not in place:
            place[target] = len(stack)
            bounds.append(len(stack))
            stack.append(target)
            path.append((target, iter(edges(target))))
        elif target not in done:
            while bounds[-1] > place[target]:
                bounds.pop()


def cycle_through(start: str, group: Iterable[str], edges: Edges) -> list[str]:
    """A shortest way from `start` back to itself within its group, or [] if there is none."""
    unseen, came_from, pending = set(group), {}, deque([start])
    while pending and start in unseen:
        node = pending.popleft()
        for target in edges(node):
            if target in unseen:
                unseen.remove(target)
                came_from[target] = node
                pending.append(target)
    if start in unseen:
        return []
    way = [start, came_from[start]]
    while way[-1] != start:
        way.append(came_from[way[-1]])
    return way[::-1]
