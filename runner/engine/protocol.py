"""Answer a driver's `next` request with `lease`, `done`, `hitl` or `wait`."""

from typing import Any

from runner.engine import end_turn, leasing
from runner.engine.controls import auto_approve, question
from runner.engine.lineage import used_branch_node
from runner.engine.messages import DriverProfile, Lease, NextRequest
from runner.engine.node import Node
from runner.engine.reports import count_tokens
from runner.engine.run import Run
from runner.engine.states import Status
from runner.engine.teardown import stopped_in_finally


def answer_next(run: Run, request: NextRequest, profile: DriverProfile) -> dict[str, Any]:
    running: dict[str, None] = {}
    for entry in request.get("running", ()):
        name = entry if isinstance(entry, str) else entry["attempt"]
        running[name] = None
        if not isinstance(entry, str) and _has_lease(run, name, profile):
            count_tokens(run, name, entry.get("tokens", 0), entry.get("usage"))
    if request.get("autoApprove"):
        auto_approve(run)
    answer = _choose_answer(run, request, profile, running)
    held = (name for name in running if _has_lease(run, name, profile))
    if ending := {name: limit for name in held if (limit := end_turn.asked_of(run, name))}:
        answer["endTurn"] = ending
    return {**answer, "cancelled": [name for name in running if not _has_lease(run, name, profile)]}


def stopping_branch_nodes(run: Run, running: list[str]) -> set[Node]:
    """Return the branch nodes of these attempts. No other step may start in their worktrees yet."""
    nodes = (run.attempts[name] for name in running if name in run.attempts)
    return {branch_node for node in nodes if (branch_node := used_branch_node(node))}


def _has_lease(run: Run, attempt: str, profile: DriverProfile) -> bool:
    return attempt in run.leased and run.leased[attempt].attempts[-1]["driver"] == profile.identity


def _choose_answer(
    run: Run, request: NextRequest, profile: DriverProfile, running: dict[str, None]
) -> dict[str, Any]:
    if lease := _lease(run, request, profile, running):
        return {"lease": lease}
    root = run.root
    if root.settled:
        optional = {"end": root.end, "failure": root.failure, "finally": _stopped_in_finally(run)}
        optional["outputs"] = root.outputs
        present = {name: value for name, value in optional.items() if value}
        return {"done": {"run": run.id, "outcome": str(root.status), **present}}
    if run.gates and profile.can.get("hitl"):
        asked: dict[str, Any] = {"run": run.id, **question(min(run.gates, key=lambda n: n.order))}
        if asked["default"] is None:
            del asked["default"]
        return {"hitl": asked}
    held = leasing.held_steps(run, profile)
    if not run.leased and held != list(run.root.held):
        run.update(run.root, held=held)  # so that `baton status` can say why the run is stalled
    return {"wait": {"reason": _wait_reason(run, held=len(held)), "held": held}}


def _stopped_in_finally(run: Run) -> list[dict[str, Any]]:
    return [
        {"id": node.step.id, "outcome": "failed" if node.status is Status.FAILED else "cancelled"}
        | ({"failure": node.failure} if node.failure else {})
        for node in stopped_in_finally(run)
    ]


def _lease(
    run: Run, request: NextRequest, profile: DriverProfile, running: dict[str, None]
) -> Lease | None:
    for node in leasing.leases_of(run, profile.identity):
        forgotten = node.open_attempt and node.attempts[-1]["id"] not in running
        if forgotten and (lease := leasing.resend_lease(run, node, profile)):
            return lease
    if not request.get("canTakeLease", True):
        return None
    stopping = stopping_branch_nodes(run, list(running))
    lease = leasing.take(run, profile, stopping)
    # A step that failed during negotiation may have opened another gate.
    while not lease and request.get("autoApprove") and run.schedule.optional_gates:
        auto_approve(run)
        lease = leasing.take(run, profile, stopping)
    return lease


def _wait_reason(run: Run, held: int) -> str:
    counts = {
        "under way": len(run.leased),
        "being stopped": len(run.draining),
        "waiting for an answer": len(run.gates),
        "parked": len(run.parked),
        "held for another driver": held,
        "waiting for a free worker": len(run.schedule.ready.members) - held,
    }
    return "Steps: " + ", ".join(f"{count} {state}" for state, count in counts.items() if count)
