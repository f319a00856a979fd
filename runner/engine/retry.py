"""Starting stopped steps again, with all that follows from them and nothing else."""

from collections.abc import Iterator

from runner.engine import transitions
from runner.engine.advance import next_round, reschedule, settle
from runner.engine.audit import audit_before_retry
from runner.engine.events import NodeChanges
from runner.engine.node import Node
from runner.engine.once import lost_jobs_around
from runner.engine.refusals import refused_gates
from runner.engine.retry_plan import (
    RetryPlan,
    dependents_of,
    is_at_commit,
    is_at_delivery,
    led_to_end,
    ran_out_of_rounds,
    was_cut_short,
)
from runner.engine.run import Run
from runner.engine.states import STOPPED, Status
from runner.errors import BatonError, Code


def retry(run: Run, path: str | None) -> list[str]:
    """Retry one step, or all whose stop failed the run. Gives their paths."""
    if path is None:
        target = run.root
        if target.status is Status.SUCCEEDED and (gates := refused_gates(run)):
            raise _refused(
                f'Nothing failed in run {run.id}, but "{gates[0].path}" was refused. To ask again '
                "and keep the work, name that step in the retry."
            )
        if target.status is Status.SUCCEEDED:
            raise _refused(f"Run {run.id} succeeded. To run it again, start a new run.")
    else:
        target = run.find(path)
        _check_named(target)
    plan = RetryPlan(target, asked=True, share=run.share)
    if not plan.seeds:
        once = "".join(f" `baton retry {run.id} '{node.path}'`" for node in plan.spared)
        hint = f" A `once` step runs again only when it is named:{once}." if once else ""
        raise _refused(f"No step of run {run.id} has stopped in a way that a retry mends.{hint}")
    return _carry_out(run, plan)


def retry_unasked(run: Run) -> list[str]:
    """What a re-run job does by itself: no `once` step, no cancelled run, none that ended."""
    if run.root.status in (Status.SUCCEEDED, Status.CANCELLED) or run.root.ended_by:
        return []
    plan = RetryPlan(run.root, asked=False, share=run.share)
    return _carry_out(run, plan) if plan.seeds else []


def _check_named(node: Node) -> None:
    if not node.is_current:
        raise _refused(f'"{node.path}" belongs to an earlier pass of what encloses it.')
    if not (node.status in STOPPED or node.open_attempt or node.answer or node.lost):
        raise _refused(
            f'"{node.path}" is {node.status}. Only a step that stopped, '
            "is leased, was answered or has lost its built files can be retried."
        )
    for each in node.lineage():
        if each is not node and each.skip not in (None, "refused"):
            raise _refused(f'"{node.path}" is inside {each.title}, which was skipped.')
        ender = None if each.is_root else each.parent.ended_by
        if ender and each.name not in led_to_end(each.parent):
            raise _refused(
                f'"{ender}" ended {each.parent.title}, and that did not follow from '
                f'"{node.path}". Start a new run.'
            )


def _refused(message: str) -> BatonError:
    return BatonError(Code.INVALID_STATE, message)


def _carry_out(run: Run, plan: RetryPlan) -> list[str]:
    audit_before_retry(run)
    run.update(run.root, retries=run.root.retries + 1)
    paths = [node.path for node in plan.seeds if node.status is not Status.SKIPPED]
    kept: list[Node] = []
    for scope in sorted(plan.marked, key=lambda each: len(each.order)):
        if scope.is_current:
            _reopen(run, scope)
            kept += _restart_children(run, plan, scope)
    if run.root in plan.seeds:
        kept += _restart(run, run.root)
    if plan.named and plan.named.has_action and plan.named.step.once:
        _clear_doubts(run, run.latest[plan.named.path])
    if run.share:
        run.share = {item.parent.children[item.name] for item in run.share}
    reschedule(run)
    # An end that lost a tie, or was overtaken by a spent budget, still holds.
    for node in kept:
        if node.is_step and node.status is Status.SUCCEEDED:
            transitions.note_end(run, node)
    settle(run)
    return paths


def _clear_doubts(run: Run, node: Node) -> None:
    """A person who names a `once` step has checked what the jobs that are lost so far did."""
    if jobs := [job["id"] for job in lost_jobs_around(node)]:
        run.update(node, cleared=jobs)


def _reopen(run: Run, scope: Node) -> None:
    facts = NodeChanges(round=1, started=run.elapsed, budget_from=scope.spent)
    if scope.settled or scope.status is Status.DELIVERING:
        _cancel_attempt(run, scope)
        facts |= _reopened(Status.RUNNING)
        facts |= NodeChanges(end=None, ended_by=None, outputs=None, work=None, admitted=False)
        facts["to_deliver"] = False
    if scope.skip:  # for a refusal inside it
        facts |= NodeChanges(skip=None, stopped_by=[])
    if scope.index is not None and scope.settled:
        facts["started"] = None
    if scope.owner:
        facts["owner"] = None  # it may be gone for good; the next driver rebuilds the copy
    run.update(scope, **facts)


def _cancel_attempt(run: Run, node: Node) -> None:
    if attempt := node.open_attempt:
        transitions.close_attempt(run, node, attempt, reported=False)


def _restart_children(run: Run, plan: RetryPlan, scope: Node) -> Iterator[Node]:
    """Gives the children that the retry has no bearing on."""
    dependents = dependents_of(scope, plan.marked.get(scope, ()))
    for child in list(scope.children.values()):
        if child in dependents:
            if not plan.holds_spared(child):
                _begin_again(run, child)
        elif child in plan.seeds:
            yield from _restart(run, child)
        else:
            yield child


def _restart(run: Run, node: Node) -> list[Node]:
    """Gives the children that it keeps."""
    if is_at_delivery(node):
        _cancel_attempt(run, node)
        run.update(node, **_reopened(Status.DELIVERING))
        run.update(node, started=run.elapsed, budget_from=node.spent)
    elif is_at_commit(node):
        run.update(node, **_reopened(Status.PENDING))
        run.update(node, started=None, budget_from=node.spent, admitted=False, owner=None)
    elif ran_out_of_rounds(node):
        _reopen(run, node)
        next_round(run, node, 1)
    elif was_cut_short(node):
        _reopen(run, node)
        return list(node.children.values())
    else:
        _begin_again(run, node)
    return []


def _begin_again(run: Run, node: Node) -> None:
    untouched = not (node.attempts or node.question or node.children)
    if untouched and node.status in (Status.PENDING, Status.SKIPPED):
        # It never ran, so its pass is still to come.
        run.update(node, **_reopened(Status.PENDING))
        run.update(node, skip=None, stopped_by=[], turn=1, admitted=False)
        return
    facts = NodeChanges(carried=list(node.carried)) if node.carried else NodeChanges()
    if node.index is not None:
        facts |= NodeChanges(item=node.item, after=list(node.after))
    if node.lost_jobs:
        facts["lost_jobs"] = list(node.lost_jobs)
    transitions.renew(run, node, "A retry began a new pass.", **facts)


def _reopened(status: Status) -> NodeChanges:
    return NodeChanges(status=status, failure=None, timed_out=False, cut=False)
