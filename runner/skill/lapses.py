"""Tells a session of the tasks that ended without it, since nothing else can stop its work."""

from pathlib import Path
from typing import Literal, NamedTuple

from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.states import Status
from runner.errors import Code
from runner.skill.exchange import Exchange, Offer, task_id
from runner.views.progress import describe

_State = Literal["open", "answered", "used", "over"]


class Lapse(NamedTuple):
    task: str
    notice: str | None  # None if its result was used, and there is nothing to tell


def state_of(run: Run, exchange: Exchange, offer: Offer) -> _State:
    """Return a task's state for the calling session. If `answered`, it is yet to be reported."""
    state = _state_in(run, offer)
    return state if state == "open" or exchange.gave_result(offer["id"]) else "over"


def _state_in(run: Run, offer: Offer) -> _State:
    node = _node_of(run, offer)
    attempts, answered = node.attempts, offer["answered"]
    taken = next((each for each in attempts if each["id"] == answered), None)
    if answered and not taken:  # the history drops a finished rebuild when the next begins
        return "used"
    if taken:
        later = attempts[attempts.index(taken) + 1 :]
        is_repeated = any(
            not each.get("delivery") and each.get("rebuild") == taken.get("rebuild")
            for each in later
        )
        if not is_repeated:
            if later or node.status is Status.DELIVERING:
                return "used"
            if not node.settled:
                return "answered"
            code = node.failure and node.failure["code"]
            is_cut = node.status is Status.CANCELLED or code in (Code.INTERRUPTED, Code.TIMEOUT)
            return "over" if is_cut else "used"
    return "over" if node.settled or task_id(node) != offer["id"] else "open"


def lapses(run: Run, exchange: Exchange, *, is_taken_over: bool = False) -> list[Lapse]:
    """Return the tasks that the session was shown, and that are no longer where it saw them.

    `is_taken_over` says that another driver has the run, though perhaps not yet these steps.
    """
    found = []
    for task, directory in exchange.shown_tasks().items():
        if not (offer := exchange.offer_of(task)):
            continue
        state = state_of(run, exchange, offer)
        if state == "over" or (is_taken_over and state == "open"):
            found.append(Lapse(task, over_notice(run, offer, directory)))
        elif directory != offer["directory"]:
            moved = f"Task {task} was begun again in another directory."
            found.append(Lapse(task, f"{moved} {_later_edits(offer, directory)}"))
        elif state == "used":
            found.append(Lapse(task, None))
    return found


def over_notice(run: Run, offer: Offer, directory: str) -> str:
    node = _node_of(run, offer)
    why = "It was withdrawn, as when `baton resume` takes a run over."
    if _state_in(run, offer) in ("answered", "used"):
        why = "Another session finished it."
    elif node.settled and task_id(node) == offer["id"]:
        why = f"Its step ended as {describe(node).rstrip('.')}."
    return (
        f'Task {offer["id"]}, for the step "{offer["step"]}", is over, and your result was not '
        f"used. {why} {_later_edits(offer, directory)}"
    )


def _later_edits(offer: Offer, directory: str) -> str:
    if directory == offer["checkout"]:
        return (
            f"Anything that you changed is still in the user's checkout, {directory}. Change "
            "nothing more there, and tell the user."
        )
    if offer["is_returned"] and directory == offer["directory"]:
        return f"Change nothing more in {directory}, and tell the user."
    where = f"They stay in {directory}, which no other step will use, until `baton clean`."
    if not Path(directory).exists():
        where = f"They were in {directory}, which has been removed."
    return (
        f"Any edits that Baton had not committed by then were not used. {where} Change nothing "
        "more there, and tell the user."
    )


def _node_of(run: Run, offer: Offer) -> Node:
    return run.nodes[offer["step"], offer["number"]]
