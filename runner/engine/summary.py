"""Summarise a run and its steps for `--json` and the views, and predict a certain failure."""

from graphlib import TopologicalSorter
from typing import Any

from typing_extensions import TypedDict

from runner.engine.controls import Question, questions
from runner.engine.delivery import delivery_summary, undelivered_steps
from runner.engine.events import GateAnswer, Held, Reused, Score, Skip
from runner.engine.messages import Base, Delivered, Failure, Identity, Limit, Session, Usage
from runner.engine.node import Node
from runner.engine.recovery import Recovery, recovery_of
from runner.engine.retry_advice import needs_new_run, to_set_up_again
from runner.engine.run import Run, is_built_in
from runner.engine.scope import changes_of
from runner.engine.states import Status
from runner.engine.teardown import left_in_finally, pending_status, stopped_in_finally
from runner.engine.waits import wait_of
from runner.language.definition import PostAction

StepSummary = TypedDict(
    "StepSummary",
    {
        "path": str,
        "pass": int,
        "status": str,
        "outcome": str | None,
        "end": str | None,
        "code": str | None,
        "message": str | None,
        "limit": Limit | None,  # the one at which `on_limit` ended its turn
        "outputs": Any,
        "tokens": int,
        "cost_usd": float | None,
        "cost_complete": bool,
        "usage": Usage | None,
        "skip": Skip | None,
        "tolerated": bool,
        "recovery": Recovery | None,
        "unenforced": list[str],
        "denied": list[str],
        "ignored_files": list[str],
        "written": list[str],  # the paths in the checkout that changed under its `writes`
        "session": Session | None,
        "answer": GateAnswer | None,
        "changes": dict[str, Any] | None,
        "delivery": Delivered | None,
        "posted": str | None,  # the address of what a `post` step posted
        "assets": str | None,
        "scores": list[Score],
        "worktree": str | None,
        "driver": Identity | None,
        "reused": Reused | None,  # in a rerun, if its result is an earlier run's
        "passes": list[Any],  # summaries of its earlier passes
    },
)


ParkedStep = TypedDict(
    "ParkedStep",
    {
        "step": str,
        "pass": int,
        "why": str,
        "for": list[str],
        "since": float,
        "until": float,
        "thread": dict[str, Any] | None,  # {kind, number}, as in `event`
        "note": str | None,
    },
)


class Unpushed(TypedDict):
    branch: str
    reason: str


class Kept(TypedDict):
    ref: str
    note: str  # where the ref is, and how to fetch it


class RunSummary(TypedDict):
    run: str
    workflow: str
    status: str
    end: str | None
    failure: Failure | None
    outputs: Any
    tokens: int
    cost_usd: float | None
    cost_complete: bool
    base: Base
    dirty: bool  # the base is a commit of uncommitted edits
    rerun_of: str | None
    held: list[Held]
    unpushed: list[Unpushed]
    kept: list[Kept]
    gates: list[Question]
    parked: list[ParkedStep]
    steps: list[StepSummary]
    stopped_in_finally: list[str]  # the paths of the steps of `finally` that did not succeed
    left_in_finally: list[str]
    pending_outcome: str | None  # the status that it will take, while only `finally` is left
    changes: dict[str, Any] | None  # on the branch that the file's own `workspace: new` opens
    worktree: str | None  # that branch's, if it is kept
    undelivered: list[str]  # the steps that committed to a branch after its last delivery
    needs_new_run: bool  # it has stopped for a cause that a retry would meet again
    torn_down: list[str]  # the commands to retry, to set up again what `finally` may have undone


def is_running(run: Run, *, driver_at_work: bool) -> bool:
    """Whether a built-in driver is active, or an external one holds a lease.

    This is the only definition of "running". The history cannot show whether a driver is active, so
    the caller says: see `driver_at_work` in project/runs.py.
    """
    drivers = (node.attempts[-1]["driver"] for node in run.leased.values())
    return driver_at_work or not all(map(is_built_in, drivers))


def run_status(run: Run, *, driver_at_work: bool) -> str:
    if run.root.settled:
        return str(run.root.status)
    return "running" if is_running(run, driver_at_work=driver_at_work) else "waiting"


def latest_nodes(run: Run) -> list[Node]:
    """Return the latest pass of every step and item, in file order."""
    return sorted(run.latest.values(), key=lambda node: node.order)


def summarise(run: Run, *, driver_at_work: bool = False) -> RunSummary:
    root = run.root
    unpushed = (root.unpushed or {}).items()
    pending = pending_status(run)
    failure = root.pending_outcome["failure"] if pending and root.pending_outcome else root.failure
    return RunSummary(
        run=run.id,
        workflow=run.definitions.name,
        status=run_status(run, driver_at_work=driver_at_work),
        end=root.end,
        failure=failure,
        outputs=root.outputs or {},
        tokens=root.spent,
        cost_usd=root.estimate.usd,
        cost_complete=root.estimate.is_complete,
        base=run.base,
        dirty=run.header["origin"].get("dirty", False),
        rerun_of=run.header["rerun"]["run"] if "rerun" in run.header else None,
        held=still_held(run),
        unpushed=[Unpushed(branch=branch, reason=reason) for branch, reason in unpushed],
        kept=[Kept(ref=ref, note=note) for ref, note in (root.kept or {}).items()],
        gates=questions(run),
        parked=parked_steps(run),
        steps=[summarise_step(run, node, with_passes=True) for node in latest_nodes(run)],
        stopped_in_finally=[node.path for node in stopped_in_finally(run)],
        left_in_finally=[node.path for node in left_in_finally(run)],
        pending_outcome=pending and str(pending),
        changes=changes_of(run, root),
        worktree=root.worktree,
        undelivered=[node.path for node in undelivered_steps(run)],
        needs_new_run=needs_new_run(run),
        torn_down=to_set_up_again(run),
    )


def parked_steps(run: Run) -> list[ParkedStep]:
    return [parked_step(node) for node in sorted(run.parked, key=lambda node: node.order)]


def parked_step(node: Node) -> ParkedStep:
    assert node.parked
    wait, watched = wait_of(node), node.watched or {}
    thread = watched.get("thread")
    kind = "issue" if thread and thread["kind"] == "issue" else "pr"
    return {
        "step": node.path,
        "pass": node.number,
        "why": node.parked["why"],
        "for": list(wait.conditions) if wait else [],
        "since": node.parked["since"],
        "until": node.parked["until"],
        "thread": {"kind": kind, "number": thread["number"]} if thread else None,
        "note": watched.get("note") or node.parked.get("note"),
    }


def still_held(run: Run) -> list[Held]:
    """Return the steps that the last driver could not run, and that are still not leased."""
    nodes = ((held, run.latest.get(held["step"])) for held in run.root.held)
    free = (Status.PENDING, Status.DELIVERING)
    return [held for held, node in nodes if node and node.status in free and not node.open_attempt]


def summarise_step(run: Run, node: Node, *, with_passes: bool = False) -> StepSummary:
    earlier = node.passes()[:-1] if with_passes and node.previous else []
    worked = [attempt for attempt in node.attempts if not attempt.get("delivery")] or node.attempts
    ended = node.is_step and node.parent.ended_by == node.step.id and not node.workflow
    return {
        "path": node.path,
        "pass": node.number,
        "status": str(node.status),
        "outcome": node.outcome,
        "end": node.step.end if ended else node.end,
        "code": node.failure["code"] if node.failure else None,
        "message": node.failure["message"] if node.failure else None,
        "limit": node.limit,
        "outputs": node.outputs,
        "tokens": node.spent,
        "cost_usd": node.estimate.usd,
        "cost_complete": node.estimate.is_complete,
        "usage": node.usage,
        "skip": node.skip,
        "tolerated": node.is_tolerated,
        "recovery": recovery_of(node),
        "unenforced": list(node.unenforced),
        "denied": list(node.denied),
        "ignored_files": list(node.ignored_files),
        "written": list(node.written),
        "session": node.session,
        "answer": node.answer,
        "changes": changes_of(run, node) if node.changes or node.tip else None,
        "delivery": delivery_summary(node),
        "posted": posted_url(node),
        "assets": node.assets,
        "scores": list(node.scores),
        "worktree": node.worktree,
        "driver": worked[-1]["driver"] if worked else None,
        "reused": node.reused if node.has_action else None,
        "passes": [summarise_step(run, each) for each in earlier],
    }


def posted_url(node: Node) -> str | None:
    is_post = not (node.is_root or node.is_container) and isinstance(node.step.action, PostAction)
    url = node.outputs.get("url") if is_post and isinstance(node.outputs, dict) else None
    return url if isinstance(url, str) else None


def passes_within(run: Run, path: str | None) -> list[Node]:
    """Return every pass of a step and its descendants, or of the whole run, in file order."""
    target = "" if path is None else run.find(path).path
    inside = (n for n in latest_nodes(run) if any(each.path == target for each in n.lineage()))
    return [each for node in inside for each in node.passes()]


def find_certain_failure(scope: Node) -> Node | None:
    """Return a stopped step that is certain to fail this running workflow or fan-out, if any."""
    flow = scope.workflow
    may_repeat = flow and flow.loop and scope.round < flow.loop.max_iterations
    if scope.pending_outcome and scope.pending_outcome["status"] is Status.SUCCEEDED:
        return None
    if scope.status is not Status.RUNNING or may_repeat:
        return None
    stops = {
        name: cause for name, child in scope.children.items() if (cause := _failure_cause(child))
    }
    if not flow or not stops:
        return next(iter(stops.values()), None)
    may_run = _steps_that_may_run(scope, set(stops))
    for step in (flow.steps[name] for name in may_run):
        if step.break_if or (step.end and flow.ends[step.end] == "succeeded"):
            return None
    for name, step in flow.steps.items():
        repeats = flow.graph.loop_owner.get(name) in may_run
        if name in stops and not (step.continue_on_failure or repeats):
            return stops[name]
    return None


def _failure_cause(node: Node) -> Node | None:
    if node.stopped:
        return node
    return None if node.is_step and node.step.allow_failure else find_certain_failure(node)


def _steps_that_may_run(scope: Node, stopped: set[str | int]) -> set[str]:
    graph = scope.flow.graph
    found: set[str] = set()
    blockers: dict[str, set[str]] = {}  # by step: the stopped steps that block its dependents
    for name in TopologicalSorter(graph.waits).static_order():
        node = scope.children[name]
        condition = node.step.condition
        stops = set(node.stopped_by)
        if name in stopped:
            stops = {name}
        elif not (node.settled or (condition and condition.calls_always)):
            read = condition.steps_read if condition else frozenset()
            for need in set(node.step.needs) - read:
                loop_owner = graph.loop_owner.get(need)
                if loop_owner == graph.loop_owner.get(name) or loop_owner not in found:
                    stops |= blockers[need] - read
        blockers[name] = stops
        if not (stops or node.settled):
            found.add(name)
    return found | {name for name, loop_owner in graph.loop_owner.items() if loop_owner in found}
