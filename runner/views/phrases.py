"""Small phrases that every view says alike."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from runner.engine.events import Held
from runner.engine.messages import Delivered
from runner.engine.node import Node


def headline(
    run: str, workflow: str, status: str, end: str | None, tokens: int, *, refused: bool
) -> str:
    state = {"running": "is running", "waiting": "is waiting", "cancelled": "was cancelled"}
    where = f' at the end "{end}"' if end else ""
    using = f", using {count(tokens, 'token')}" if tokens else ""
    but = ", but an approval was refused" if refused and status == "succeeded" else ""
    return f"Run {run} of {workflow} {state.get(status, status)}{where}{using}{but}."


def count(number: int, noun: str) -> str:
    ending = "" if number == 1 else "es" if noun.endswith(("s", "ch")) else "s"
    return f"{number:,} {noun}{ending}"


def clipped(text: str, most: int) -> str:
    """Mask first: half a secret is not found."""
    return text if len(text) <= most else text[: most - 1] + "…"


def short_range(changes: Mapping[str, Any] | None) -> str:
    if not changes:
        return ""
    if changes["from"] == changes["to"]:
        return "no change"
    return f"{changes['from'][:10]}..{changes['to'][:10]}"


def delivery_words(delivered: Delivered, link: str = "") -> str:
    """As in "opened LINK", "updated LINK", "pushed to main" or "nothing to deliver"."""
    if delivered["result"] == "nothing":
        return "nothing to deliver"
    if delivered["result"] == "pushed":
        return f"pushed to {delivered['branch']}" if "branch" in delivered else "pushed"
    return f"{delivered['result']} {link}".rstrip()


def duration(seconds: float) -> str:
    """Rounded to what a person takes in: 0.4s, 12s, 3m05s, 2h10m, 3d04h."""
    whole = int(seconds)
    if seconds < 10:
        return f"{max(seconds, 0):.1f}s"
    for size, unit, part, smaller in (
        (86400, "d", 3600, "h"),
        (3600, "h", 60, "m"),
        (60, "m", 1, "s"),
    ):
        if whole >= size:
            return f"{whole // size}{unit}{whole % size // part:02}{smaller}"
    return f"{whole}s"


def time_taken(node: Node, now: float | None = None) -> str:
    """The time that drivers spent on it. An open attempt counts only up to a given `now`."""
    ends = ((each["began"], each.get("ended", now)) for each in node.attempts)
    spans = [ended - began for began, ended in ends if ended is not None]
    return duration(sum(spans)) if spans else ""


def some(names: Sequence[str], noun: str) -> str:
    """As in "a, b, c and 97 more steps"."""
    more = f" and {count(len(names) - 3, f'more {noun}')}" if len(names) > 3 else ""
    return ", ".join(clipped(name, 200) for name in names[:3]) + more


def held_by_reason(holds: Iterable[Held]) -> dict[tuple[str, str], list[str]]:
    """The held steps, by what is missing and why."""
    groups: dict[tuple[str, str], list[str]] = {}
    for held in holds:
        groups.setdefault((", ".join(held["missing"]), held["reason"]), []).append(held["step"])
    return groups
