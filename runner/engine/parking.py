"""Park a step until the forge or the clock lets it go on, and wake it. It holds no lease."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal

from runner.engine.events import Parked
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.states import Status


def park(run: Run, node: Node, why: Literal["wait", "quota"], until: float, note: str = "") -> None:
    """Park a step that has no open attempt. `since` stays that of its first parking."""
    since = node.parked["since"] if node.parked else run.now
    parked = Parked(why=why, since=since, until=until)
    run.update(node, status=Status.WAITING, parked={**parked, "note": note} if note else parked)


def due(run: Run, now: float) -> list[Node]:
    """Return the parked steps whose time has come."""
    return [node for node in run.parked if node.parked and node.parked["until"] <= now]


def wake(run: Run, nodes: Iterable[Node]) -> None:
    """Let parked steps be leased again. The caller advances the run."""
    for node in list(nodes):
        run.update(node, status=Status.PENDING)
        run.schedule.agenda.append(node)


def time_text(seconds: float) -> str:
    # A history is untrusted, and datetime ends with the year 9999.
    moment = datetime.fromtimestamp(seconds if 0 <= seconds < 2**37 else 0, UTC)
    return f"{moment:%Y-%m-%d %H:%M} UTC"
