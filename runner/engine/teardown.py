"""`finally`: the root's last child, which runs once the other steps have stopped for any reason.

Where the root would settle, it records its `pending_outcome` and stays RUNNING (transitions.py).
Its own timeout and budget no longer apply. When `finally` has settled, the root takes that outcome.
"""

from runner.engine.events import PendingOutcome
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.states import STOPPED, Status
from runner.language.definition import FINALLY


def finally_of(run: Run) -> Node | None:
    return run.root.children.get(FINALLY) if run.root.flow.finally_step else None


def is_tearing_down(run: Run) -> bool:
    """Whether the run's outcome is known, and only `finally` is left."""
    return run.root.pending_outcome is not None and not run.root.settled


def has_outcome(run: Run) -> bool:
    """Whether the run is over, or will be once its `finally` is."""
    return run.root.settled or run.root.pending_outcome is not None


def pending_status(run: Run) -> Status | None:
    """Return the status that the run will take, while only `finally` is left."""
    outcome = None if run.root.settled else run.root.pending_outcome
    return Status(outcome["status"]) if outcome else None


def left_in_finally(run: Run) -> list[Node]:
    """Return the unsettled steps of `finally`, or itself if it has not begun."""
    last = finally_of(run)
    if not last or last.settled:
        return []
    return [each for each in last.children.values() if not each.settled] or [last]


def waits_for_the_rest(node: Node) -> bool:
    """Whether the node is a `finally` whose time has not come."""
    return node.is_finally and not (node.settled or node.parent.pending_outcome)


def outcome_of(root: Node) -> PendingOutcome:
    return PendingOutcome(status=root.status, failure=root.failure, timed_out=root.timed_out)


def stopped_in_finally(run: Run) -> list[Node]:
    """Return the steps of `finally` that failed or were cancelled, or itself if none had begun."""
    last = finally_of(run)
    if not (last and last.settled):
        return []
    steps = [each for each in last.children.values() if each.status in STOPPED]
    return steps or [last] * (last.status in STOPPED or last.cut)
