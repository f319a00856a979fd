"""Says what a parked step waits for, and how a wait ended."""

from runner.engine.node import Node
from runner.engine.parking import time_text
from runner.engine.summary import ParkedStep
from runner.engine.waits import wait_of

_CONDITIONS = {
    "checks_passed": "checks to pass",
    "checks_failed": "failed checks",
    "feedback": "feedback",
    "conflict": "a conflict",
}
_REASONS = {
    "checks_passed": "the checks passed",
    "checks_failed": "checks failed",
    "feedback": "there was feedback",
    "conflict": "there was a conflict",
    "merged": "it was merged",
    "closed": "it was closed",
    "expired": "the time was up",
    "nothing": "there was nothing to watch",
}


def awaited(parked: ParkedStep) -> str:
    """Complete "STEP waits ...", as in "for failed checks, feedback or a merge"."""
    if parked["why"] == "quota":
        return "for its agent's usage limit or outage to end"
    things = [_CONDITIONS[word] for word in parked["for"]]
    if not (thread := parked["thread"]):
        return f"until {time_text(parked['until'])}"
    last = "a merge" if thread["kind"] == "pr" else "the issue to be closed"
    return f"for {', '.join(things)} or {last}" if things else f"for {last}"


def awaited_where(parked: ParkedStep) -> str:
    """Like `awaited`, with the thread's number, for a reader who is not on that thread."""
    if parked["why"] == "quota" or not (thread := parked["thread"]):
        return awaited(parked)
    kind = "pull request" if thread["kind"] == "pr" else "issue"
    return f"{awaited(parked)} ({kind} {thread['number']})"


def period(parked: ParkedStep) -> str:
    since, until = time_text(parked["since"]), time_text(parked["until"])
    if parked["why"] == "quota":
        return f"Since {since}. Its edits and session are kept, and it can go on at {until}."
    if parked["thread"]:
        return f"Since {since}, and until {until} at most."
    return f"It began at {since}."


def how_it_ended(node: Node) -> str:
    """Return what ended a wait, or "" for any other node."""
    outputs = node.outputs if wait_of(node) else None
    reason = outputs.get("reason") if isinstance(outputs, dict) else None
    return _REASONS.get(reason, "") if isinstance(reason, str) else ""
