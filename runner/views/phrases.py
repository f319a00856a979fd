"""Formatting that the views share: headlines, plurals, durations, commit ranges and lists."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from runner.engine.events import Held
from runner.engine.messages import Delivered
from runner.engine.node import Node
from runner.engine.spending import Cost
from runner.views.cost import in_words


def headline(
    run: str,
    workflow: str,
    status: str,
    end: str | None,
    spent: str,
    *,
    refused: bool,
    pending: str | None = None,
) -> str:
    """`pending` is the status that the run will take after its `finally`."""
    state = {"running": "is running", "waiting": "is waiting", "cancelled": "was cancelled"}
    where = f' at the end "{end}"' if end else ""
    but = ", but an approval was refused" if refused and status == "succeeded" else ""
    if pending:
        but = f", and its finally steps are {'running' if status == 'running' else 'left to run'}"
    status = pending or status
    return f"Run {run} of {workflow} {state.get(status, status)}{where}{spent}{but}."


def using(tokens: int, cost: Cost) -> str:
    """Return the clause that says what was spent, if anything was measured."""
    if not tokens:
        return f", costing {in_words(cost)}" if cost.usd else ""
    return f", using {count(tokens, 'token')}" + (f" ({in_words(cost)})" if cost.usd != 0 else "")


def count(number: int, noun: str) -> str:
    ending = "" if number == 1 else "es" if noun.endswith(("s", "ch")) else "s"
    return f"{number:,} {noun}{ending}"


def clipped(text: str, limit: int) -> str:
    """Truncate text to `limit` characters. Mask it first: the masker misses half a secret."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def short_range(changes: Mapping[str, Any] | None) -> str:
    if not changes:
        return ""
    if changes["from"] == changes["to"]:
        return f"merge {changes['to'][:10]}" if changes["commits"] else "no change"
    return f"{changes['from'][:10]}..{changes['to'][:10]}"


def delivery_text(delivered: Delivered, link: str = "") -> str:
    """Return "opened LINK", "updated LINK", "pushed to main" or "nothing to deliver"."""
    if "held" in delivered:
        return "not delivered again"
    if delivered["result"] == "nothing":
        return "nothing to deliver"
    if delivered["result"] == "pushed":
        return f"pushed to {delivered['branch']}" if "branch" in delivered else "pushed"
    return f"{delivered['result']} {link}".rstrip()


def undelivered_text(paths: Sequence[str]) -> str:
    return (
        f"{name_list(paths, 'step')} committed after the last delivery, so no pull request has "
        f"that work. In later runs, `deliver` on {clipped(paths[-1], 200)} would add it."
    )


def limit_text(limit: str, skipped: Sequence[str] = ()) -> str:
    """Say that `on_limit` ended a step's turn, or a workflow step before the `skipped` steps."""
    return f"stopped at its {limit}" + f", before {name_list(skipped, 'step')}" * bool(skipped)


def left_at_limit(scope: Node) -> list[str]:
    """Return the paths of the steps that a workflow step's `on_limit` skipped."""
    return [node.path for node in scope.descendants() if node.skip == "cut"]


def duration(seconds: float) -> str:
    """Format a duration for reading: 0.4s, 12s, 3m05s, 2h10m, 3d04h."""
    whole = int(seconds)
    if seconds < 10:
        return f"{max(seconds, 0):.1f}s"
    units = (86400, "d"), (3600, "h"), (60, "m"), (1, "s")
    for (size, unit), (part, smaller) in pairwise(units):
        if whole >= size:
            return f"{whole // size}{unit}{whole % size // part:02}{smaller}"
    return f"{whole}s"


def time_taken(node: Node, now: float | None = None) -> str:
    """Format the total time of a node's attempts. An open one counts only if `now` is given."""
    ends = ((each["began"], each.get("ended", now)) for each in node.attempts)
    spans = [ended - began for began, ended in ends if ended is not None]
    return duration(sum(spans)) if spans else ""


def name_list(names: Sequence[str], noun: str) -> str:
    """List the first three names, as in "a, b, c and 97 more steps"."""
    more = f" and {count(len(names) - 3, f'more {noun}')}" if len(names) > 3 else ""
    return ", ".join(clipped(name, 200) for name in names[:3]) + more


def holds_in_role(holds: Iterable[Held], role: str | None) -> list[Held]:
    """Return the holds as a job with this role shows them. A work job has only its own steps."""
    return [_in_work_job(held) if role == "work" else held for held in holds]


def _in_work_job(held: Held) -> Held:
    if {"read", "post", "wait", "deliver"}.intersection(held["missing"]):
        return Held(step=held["step"], missing=[], reason="The publish job does it.")
    if "only" in held["missing"]:
        return Held(step=held["step"], missing=[], reason="Another work job does it.")
    return held


def held_by_reason(holds: Iterable[Held]) -> dict[tuple[str, str], list[str]]:
    """Group the held steps by (missing capabilities, reason)."""
    groups: dict[tuple[str, str], list[str]] = {}
    for held in holds:
        groups.setdefault((", ".join(held["missing"]), held["reason"]), []).append(held["step"])
    return groups
