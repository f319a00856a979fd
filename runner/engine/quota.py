"""Go on with a prompt that met a usage limit or an outage: try each `fallback`, then park it.

A *round* tries the step's own tool and model, and then each fallback. Parking ends the round.
"""

from typing import Literal

from runner.engine import parking, transitions
from runner.engine.choice import model_for
from runner.engine.events import Attempt, Quota, UsageLimit
from runner.engine.messages import DriverProfile, Failure, StepResult
from runner.engine.negotiate import Decision, Fail, Hold, Terms, negotiate, negotiate_rebuild
from runner.engine.node import Node
from runner.engine.requirements import fallbacks_of, is_prompt
from runner.engine.run import Run
from runner.engine.states import Status
from runner.errors import BatonError, Code

MAX_SECONDS = 24 * 3600
SHORT_PAUSE = 90  # a built-in driver sleeps through this, since the next job may be hours away
_PAUSES = (60, 300, 900, 1800, 3600)  # by round, if no provider gave a time
_TRUSTED_ROUNDS = 10  # then `_PAUSES` are also the minimum, so that no tool can keep a job spinning
_MESSAGE_LIMIT = 500


def retry_after_problem(seconds: object) -> str | None:
    """Say what is wrong with a reported `retry_after`, if anything."""
    if seconds is None:
        return None
    if (
        isinstance(seconds, int | float)
        and type(seconds) is not bool
        and 0 <= seconds < float("inf")
    ):
        return None
    return "`retry_after` must be a number of seconds, 0 or more, or be left out"


def check_failure(cause: Failure) -> None:
    if problem := retry_after_problem(cause.get("retry_after")):
        raise BatonError(Code.INVALID_REPORT, f"In `failure`, {problem}.")


def is_limit(result: StepResult) -> bool:
    cause = result.get("failure")
    return result["outcome"] == "failed" and cause is not None and cause["code"] == Code.QUOTA


def can_go_on(run: Run, node: Node, attempt: Attempt) -> bool:
    """Whether `quota` leaves the step open. In format 1 it was a code like any of a tool's own."""
    is_action = not attempt.get("delivery") and not node.uncommitted
    return run.header["format"] > 1 and is_action and is_prompt(_actor(run, node, attempt).step)


def record_limit(run: Run, node: Node, attempt: Attempt, result: StepResult) -> None:
    """Note the limit that a requeued step has met. End its round if no fallback is left."""
    cause, actor = result.get("failure"), _actor(run, node, attempt)
    assert cause
    choice, text = attempt.get("fallback", 0), " ".join(cause["message"].split())
    limit = UsageLimit(
        fallback=choice,
        tool=attempt.get("tool"),
        model=model_for(run, actor, attempt.get("tool"), choice).model,
        message=text[:_MESSAGE_LIMIT],
    )
    if (seconds := cause.get("retry_after")) is not None:
        limit["until"] = run.now + min(seconds, 3650 * MAX_SECONDS)
    state = _with_limits(run, node, [limit])
    if result.get("session") and actor is node:
        state["has_session"] = True
    run.update(node, quota=state)
    if len(state["limits"]) > len(fallbacks_of(actor)):
        _end_round(run, node, state)


def choose(
    run: Run, node: Node, builder: Node | None, profile: DriverProfile, first: Decision
) -> Decision | None:
    """Return the terms of the next choice in the round, given those of the first.

    If none is left, park or fail the step, and return None.
    """
    actor, tried = builder or node, {each["fallback"] for each in _this_round(node)}
    is_action = node.status is not Status.DELIVERING and not node.uncommitted
    if not ((tried or run.usage_limits) and is_action and is_prompt(actor.step)):
        return first
    if isinstance(first, Fail) or (isinstance(first, Hold) and _is_lasting(first, tried)):
        return first
    known: list[UsageLimit] = []
    for choice in range(len(fallbacks_of(actor)) + 1):
        terms = _terms(run, node, builder, profile, choice) if choice else first
        if choice in tried or not isinstance(terms, Terms):
            continue
        finder, limit = run.usage_limits.get((terms.tool, terms.choice.model), (node, None))
        if finder is node or limit is None or limit["until"] <= run.now:
            return terms
        known.append({**limit, "fallback": choice})  # another step has met it: save a start
    if isinstance(first, Hold):
        return first  # the driver that ran the first choice may also run a fallback
    _end_round(run, node, _with_limits(run, node, known))
    return None


def forget_round(run: Run, node: Node) -> None:
    """After a rebuild, let the step start with its own first choice."""
    if node.quota:
        run.update(node, quota={**node.quota, "limits": []})


def work_so_far(node: Node) -> Literal["session", "edits"] | None:
    """Return what the attempts that met a limit have left for the next one."""
    if node.quota and node.quota.get("has_session"):
        return "session"
    return "edits" if node.quota and node.changes and node.changes["commits"] else None


def has_reached(run: Run, node: Node, tool: str) -> bool:
    """Whether the tool's provider has answered in this run, which shows that its URL is right."""
    if node.quota and any(each["tool"] == tool for each in node.quota["limits"]):
        return True
    return any(n.spent and n.session and n.session["tool"] == tool for n in run.nodes.values())


def is_due_soon(run: Run) -> bool:
    """Whether a step is parked for so short a time that its driver should stay."""
    own = (n for n in run.parked if run.share is None or not run.share.isdisjoint(n.lineage()))
    return any(n.quota and n.parked and n.parked["until"] <= run.now + SHORT_PAUSE for n in own)


def _is_lasting(hold: Hold, tried: set[int]) -> bool:
    """Whether no fallback can lift the hold: they stand in for a limit, not for a missing tool."""
    return 0 not in tried or "artifacts" in hold.held["missing"]


def _terms(
    run: Run, node: Node, builder: Node | None, profile: DriverProfile, choice: int
) -> Decision:
    if builder:
        return negotiate_rebuild(run, node, builder, profile, choice)
    return negotiate(run, node, profile, choice)


def _actor(run: Run, node: Node, attempt: Attempt) -> Node:
    return run.nodes[attempt["rebuild"]] if "rebuild" in attempt else node


def _this_round(node: Node) -> list[UsageLimit]:
    return node.quota["limits"] if node.quota and not node.quota["is_round_over"] else []


def _with_limits(run: Run, node: Node, limits: list[UsageLimit]) -> Quota:
    state = node.quota or Quota(since=run.now, rounds=0, limits=[], is_round_over=False)
    return {**state, "limits": [*_this_round(node), *limits], "is_round_over": False}


def _end_round(run: Run, node: Node, state: Quota) -> None:
    limits, rounds, last_try = state["limits"], state["rounds"], state["since"] + MAX_SECONDS
    state = {**state, "rounds": rounds + 1, "is_round_over": True}
    if node.started is not None:  # stop its clock, which other steps' leases would keep going
        state["used"] = run.elapsed - node.started
    run.update(node, quota=state, started=None)
    given = [each["until"] for each in limits if "until" in each]
    in_time = [moment for moment in given if moment <= last_try]
    if run.now >= last_try:
        _fail(run, node, limits, "Its agent still met a usage limit or an outage after 24 hours.")
    elif len(given) == len(limits) and not in_time:
        why = (
            f"Its agent's usage limit lasts until {parking.time_text(min(given, default=last_try))}"
        )
        _fail(run, node, limits, f"{why}, and a step waits only 24 hours.")
    else:
        until = min(in_time, default=run.now + _pause(rounds))
        if rounds >= _TRUSTED_ROUNDS:
            until = max(until, run.now + _pause(rounds - _TRUSTED_ROUNDS))
        run.schedule.ready.discard(node)
        parking.park(run, node, "quota", min(until, last_try), _causes(limits))


def _pause(rounds: int) -> int:
    return _PAUSES[max(0, min(rounds, len(_PAUSES) - 1))]


def _fail(run: Run, node: Node, limits: list[UsageLimit], why: str) -> None:
    hint = (
        f"Raise the limit with the provider or let it pass, then run `baton retry {run.id} "
        f"'{node.path}'`. For later runs, give the step a `fallback` with another provider."
    )
    message = " ".join(filter(None, (why, _causes(limits), hint)))
    transitions.fail(run, node, transitions.failure(Code.QUOTA, message))


def _causes(limits: list[UsageLimit]) -> str:
    messages = (each["message"].rstrip(".") for each in limits)
    return " ".join(f"{message}." for message in dict.fromkeys(messages) if message)
