"""Find the commands whose effect a `finally` may have undone, such as a service that one started.

Baton cannot tell what a teardown undid, so these are all that an unfinished step depends on.
"""

from collections.abc import Callable, Iterator

from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.states import Status
from runner.engine.teardown import finally_of
from runner.language.definition import CommandAction


def torn_down(run: Run, is_unfinished: Callable[[Node], bool]) -> set[Node]:
    """Return those that succeeded before `finally` last ran. A `once` step is never among them."""
    last = finally_of(run)
    if not last or run.root.status is Status.SUCCEEDED:
        return set()
    steps = (step for each in last.passes() for step in each.descendants())
    teardown = max((step.attempts[-1]["revision"] for step in steps if step.attempts), default=0)
    return {
        node
        for node in (_needed(run.root, is_unfinished) if teardown else ())
        if node.status is Status.SUCCEEDED
        and isinstance(node.step.action, CommandAction)
        and not node.step.once
        and node.attempts
        and node.attempts[-1]["revision"] < teardown
    }


def _needed(scope: Node, is_unfinished: Callable[[Node], bool]) -> Iterator[Node]:
    """Yield all that the scope's unfinished steps depend on, at any depth."""
    left = [each for each in scope.children.values() if not each.is_finally and is_unfinished(each)]
    for child in left:
        yield from _needed(child, is_unfinished)
    seen = set(left)
    while left:
        node = left.pop()
        for name in node.after if scope.is_fan_out else scope.flow.graph.waits[node.step.id]:
            if (need := scope.children[name]) not in seen:
                seen.add(need)
                left.append(need)
                yield from (need, *need.descendants())
