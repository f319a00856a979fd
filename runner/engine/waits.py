"""The rules of `wait`: what it watches, when it ends, and what it passes on.

A wait is decided from a thread's present state and from what earlier passes have taken. No event
plays a part, so it does not matter whether one is lost, doubled or late.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from runner.engine import parking, transitions
from runner.engine.delivery import ancestors
from runner.engine.messages import StepResult, ThreadRef, WaitSpec, Watched, Work
from runner.engine.node import Node
from runner.engine.requirements import delivers, step_contains
from runner.engine.run import COMMIT, Run
from runner.engine.teardown import has_outcome
from runner.errors import BatonError, Code
from runner.language.definition import WaitAction
from runner.language.values import Json


class ThreadState(NamedTuple):
    """What the forge shows. A driver may leave out what the wait's conditions do not ask for."""

    state: str  # "open", "merged" or "closed"
    head: str | None = None  # a pull request's commit, which `checks` and `conflict` are about
    checks: str | None = None  # "passed" or "failed", once all have ended
    conflict: bool = False
    feedback: tuple[str, ...] = ()  # the ids of the feedback that this run may take
    is_replaced: bool = False  # a newer run follows the thread in this one's place


def decide(spec: WaitSpec, seen: ThreadState) -> str | None:
    """Return the reason that ends the wait, if any. What will change the head comes first."""
    if seen.state != "open":
        return seen.state
    if seen.is_replaced:
        return "nothing"
    if "feedback" in spec["conditions"] and not set(seen.feedback).issubset(spec["feedback"]):
        return "feedback"
    for reason in (seen.conflict and "conflict", seen.checks and f"checks_{seen.checks}"):
        if reason and reason in spec["conditions"] and (reason, seen.head) not in spec["met"]:
            return reason
    return "expired" if spec["expired"] else None


def outputs_for(reason: str, number: int | None = None) -> dict[str, Json]:
    """Return the outputs of a wait that has no news."""
    return {"reason": reason, "number": number, "failures": [], "threads": [], "comments": []}


def wait_of(node: Node) -> WaitAction | None:
    action = node.step.action if node.has_action else None
    return action if isinstance(action, WaitAction) else None


def begin_wait(run: Run, node: Node, wait: WaitAction) -> None:
    """Make the step ready for a driver to look at its thread, unless it has none."""
    if run.is_dry_run or delivering_node(run, node):
        run.schedule.ready.add(node)
        return
    thread, conditions = event_thread(run), wait.conditions
    is_on_pr = thread and thread["kind"] == "request"
    had_nothing = not is_on_pr and _follows_a_delivery(run, node)
    can_be_met = is_on_pr or not conditions or (thread and "feedback" in conditions)
    if had_nothing or not can_be_met:
        _end(run, node, "nothing")
    elif thread:
        run.schedule.ready.add(node)
    elif run.now >= (until := _expiry(run, node)):
        _end(run, node, "expired")
    else:
        parking.park(run, node, "wait", until)


def wait_spec(run: Run, node: Node, now: float) -> WaitSpec:
    wait, source = wait_of(node), None if run.is_dry_run else delivering_node(run, node)
    assert wait
    is_own = source and source.delivery and source.delivery["result"] == "opened"
    earlier = ((each.outputs, each.watched or Watched()) for each in node.passes()[:-1])
    return WaitSpec(
        conditions=list(wait.conditions),
        prUrl=source.pr_url if source else None,
        after=None if is_own else run.header["origin"].get("event_at", run.header["at"]),
        feedback=[name for each in run.waits for name in (each.watched or {}).get("feedback", ())],
        met=[
            (out["reason"], saw["head"]["commit"]) for out, saw in earlier if out and "head" in saw
        ],
        expired=now >= _expiry(run, node),
        repeats=_is_in_loop(node),
    )


def check_watched(node: Node, watched: Watched) -> None:
    if not (wait_of(node) and all(COMMIT.fullmatch(w["commit"]) for w in watched_work(watched))):
        raise BatonError(Code.INVALID_REPORT, "`watched` is for a `wait`, and names commits by id.")


def record_wait(run: Run, node: Node, result: StepResult) -> None:
    """Record what a driver saw. A report that is `released` parks the step."""
    wait, watched = wait_of(node), result["watched"]
    works = watched_work(watched)
    assert wait
    if result["outcome"] != "success":  # then it has taken nothing
        watched = {**watched, "feedback": []}
    run.update(node, watched=watched)
    if result["outcome"] == "released":
        parking.park(run, node, "wait", _expiry(run, node))
    elif (
        result["outcome"] == "success"
        and "head" in watched
        and (wait.conditions or _is_merged(result))
    ):
        # Under the name of the branch that opened the pull request, so that a push finds it.
        branch = run.branch(delivering_node(run, node) or node)
        run.update(node, work=[Work(branch=branch, commit=works[0]["commit"]), *works[1:]])


def _is_merged(result: StepResult) -> bool:
    outputs = result.get("outputs")
    return isinstance(outputs, dict) and outputs.get("reason") == "merged"


def watched_work(watched: Watched) -> list[Work]:
    return [watched[key] for key in ("head", "target") if key in watched]


def delivering_node(run: Run, node: Node) -> Node | None:
    """Return the step that first delivered the pull request that this one builds on."""
    found: dict[str, Node] = {}
    for work in node.incoming:
        if start := run.branch_nodes.get(work["branch"]):
            delivered = [each for each in (start, *ancestors(run, start)) if each.pr_url]
            if url := delivered and delivered[0].pr_url:
                found[url] = [each for each in delivered if each.pr_url == url][-1]
    if len(found) > 1:
        raise BatonError(
            Code.WORKSPACE_BASE,
            f"It follows {len(found)} pull requests, and a `wait` watches one. Let it need only "
            "one delivery. In a fan-out, put it in each item's workflow.",
        )
    return next(iter(found.values()), None)


def event_thread(run: Run) -> ThreadRef | None:
    """Return the issue or pull request whose event started the run, if any."""
    kind, _, number = (run.header["origin"].get("thread") or "").partition(":")
    if not re.fullmatch("[0-9]{1,20}", number):
        return None
    return ThreadRef(kind="issue" if kind == "issue" else "request", number=int(number))


def takes_feedback(run: Run, thread: ThreadRef) -> bool:
    """Whether the run waits for the thread's feedback, or is in a loop that will do so again."""
    for node in () if has_outcome(run) else run.waits:
        is_on_thread = node.watched and node.watched.get("thread") == thread
        if is_on_thread and will_wait_for(run, node, "feedback"):
            return True
    return False


def will_wait_for(run: Run, node: Node, condition: str) -> bool:
    """Whether the node's step is a `wait` for this that has yet to end, or may be repeated."""
    if not ((wait := wait_of(node)) and condition in wait.conditions):
        return False
    current = run.latest[node.path]
    return not all(each.settled for each in (current, *_loops_around(current)))


def _end(run: Run, node: Node, reason: str) -> None:
    run.update(node, outputs=outputs_for(reason))
    transitions.succeed(run, node)


def _expiry(run: Run, node: Node) -> float:
    wait = wait_of(node)
    assert wait
    return node.parked["until"] if node.parked else run.now + wait.up_to


def _is_in_loop(node: Node) -> bool:
    return any(_loops_around(node))


def _loops_around(node: Node) -> Iterator[Node]:
    """Yield the step or workflow that owns each loop that the node is in."""
    for each in node.lineage():
        if each.workflow and each.workflow.loop:
            yield each
        if each.is_step and (owner := each.parent.flow.graph.loop_owner.get(each.step.id)):
            yield each.parent.children[owner]


def _follows_a_delivery(run: Run, node: Node) -> bool:
    seen, left = set[Node](), list(node.lineage())
    while left:
        each = left.pop()
        needs = {each.parent.children[n] for n in each.step.needs} if each.is_step else set()
        left += needs - seen
        seen |= needs
    return any(step_contains(run, each.step, delivers) for each in seen)
