"""Retry stopped steps and their dependents, keeping all other finished work."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from runner.engine import parking, transitions
from runner.engine.advance import advance, next_round, reschedule
from runner.engine.audit import audit_before_retry
from runner.engine.events import NodeChanges
from runner.engine.fan_out_items import followers_of_items
from runner.engine.node import Node
from runner.engine.once import lost_jobs_around
from runner.engine.refusals import refused_gates
from runner.engine.run import Run
from runner.engine.states import STOPPED, WORK_DONE, Status
from runner.engine.teardown import finally_of, is_tearing_down, outcome_of, stopped_in_finally
from runner.engine.torn_down import torn_down
from runner.errors import BatonError, Code
from runner.language.definition import FINALLY

Name = str | int  # of a step in its workflow, or an item in its fan-out


class RetryPlan:
    """Selects the steps to retry. It changes nothing, so a rejected retry leaves the run intact.

    `target` is a step or the root. `manual` is false when a re-run CI job retries automatically. A
    shard retries the stopped items of its `share`, although their fan-out is still open.
    """

    def __init__(self, target: Node, *, manual: bool, share: set[Node] | None = None) -> None:
        self._manual, self._share = manual, share
        self.named = None if target.is_root else target
        self.targets: dict[Node, None] = {}  # the innermost steps to start again
        self.excluded: list[Node] = []  # nodes left out so that a `once` step is not repeated
        self.affected: dict[Node, dict[Node, None]] = {}  # scope -> children that are or hold seeds
        self.is_in_finally = any(each.is_finally for each in target.lineage())
        asks_again = target.answer and target.status not in STOPPED
        if share is None:
            self._add([target] if asks_again else self._causes(target))
        for item in sorted(share or (), key=lambda node: node.order):
            self._add(self._causes(item) if item.stopped else ())
        # A reopened workflow also restarts the steps that it cut off when it finished.
        done: set[Node] = set()
        while reopened := [s for s in self.affected if (s.settled or s.ending) and s not in done]:
            done.update(reopened)
            for scope in reopened:
                self._add(() if scope.is_root and self.is_in_finally else self._cut_off(scope))

    def repeats_once_step(self, node: Node) -> bool:
        """Whether a new pass of this node would repeat a `once` step that the user did not name."""
        inside = (node, *node.descendants())
        return node is not self.named and any(map(self._must_not_repeat, inside))

    def _causes(self, node: Node) -> list[Node]:
        """Return the innermost steps that caused this node to stop."""
        if not node.children or _is_at_delivery(node) or _ran_out_of_rounds(node):
            return [node]
        stopped = [child for child in node.children.values() if child.fails_parent]
        if node.ended_by:
            led_there = _led_to_end(node)
            failed = (c for c in node.children.values() if c.status in STOPPED and not c.cut)
            stopped = [child for child in failed if child.name in led_there]
        causes = [cause for child in stopped for cause in self._causes(child)]
        if not causes and node.settled and not node.ended_by:
            causes = list(self._cut_off(node))
        if causes or not node.settled or (node.is_root and not _was_cut_short(node)):
            return causes
        return [node]

    def _cut_off(self, scope: Node) -> Iterator[Node]:
        for child in scope.children.values():
            is_kept = child.is_finally or (scope.ended_by and scope not in self.affected)
            if child.cut and not is_kept:
                yield from [child] if child.status is Status.SKIPPED else self._causes(child)
            elif scope.is_past_allowance and not is_kept and _went_on_at_limit(child):
                yield from self._cut_off(child)

    def _add(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if self._share is not None and self._share.isdisjoint(node.lineage()):
                continue
            if not _is_resumable(node) and self.repeats_once_step(node):
                self.excluded.append(node)
                continue
            self.targets[node] = None
            for each in node.lineage():
                if not each.is_root:
                    self.affected.setdefault(each.parent, {})[each] = None

    def _must_not_repeat(self, node: Node) -> bool:
        code = node.failure and node.failure["code"]
        began = node.attempts or (code == Code.INTERRUPTED and not node.children)  # in a lost job
        if not (began and node.step.once):
            return False
        interrupted = code in (Code.INTERRUPTED, Code.TIMEOUT)
        return not (self._manual and node.status is Status.FAILED and not interrupted)


def _is_at_delivery(node: Node) -> bool:
    if not (node.to_deliver and (node.failure or node.open_attempt)):
        return False
    return not (node.failure and node.failure["code"] == Code.PROTECTED_PATH)


def _is_at_commit(node: Node) -> bool:
    return bool(node.uncommitted and node.failure)


def _went_on_at_limit(node: Node) -> bool:
    """Whether the steps cut off inside it were skipped by an enclosing step's `on_limit`."""
    return node.status in (Status.RUNNING, *WORK_DONE) and not (node.ended_by or node.ending)


def _was_cut_short(node: Node) -> bool:
    """Whether a deadline, a budget or a cancel stopped a workflow or a fan-out."""
    causes = (Code.TIMEOUT, Code.BUDGET_EXCEEDED, Code.CANCELLED)
    return bool(node.children and node.failure and node.failure["code"] in causes)


def _ran_out_of_rounds(node: Node) -> bool:
    loop = node.workflow and node.workflow.loop
    if not (loop and node.failure and node.failure["code"] == Code.LOOP_EXHAUSTED):
        return False
    return node.round >= loop.max_iterations


def _led_to_end(scope: Node) -> set[Name]:
    """Return the step that ended a workflow, and every step that it needs or reads."""
    assert scope.ended_by
    return _reachable([scope.ended_by], scope.flow.graph.waits) | {scope.ended_by}


def dependents_of(scope: Node, children: Iterable[Node]) -> set[Node]:
    """Return the siblings that need or read these children, directly or not."""
    followers = followers_of_items(scope) if scope.is_fan_out else scope.flow.graph.waited_by
    return {scope.children[name] for name in _reachable([c.name for c in children], followers)}


def _is_resumable(node: Node) -> bool:
    """Whether a retry resumes the node where it stopped, without a new pass."""
    checks = (_is_at_commit, _is_at_delivery, _ran_out_of_rounds, _was_cut_short)
    return any(check(node) for check in checks)


def _reachable(starts: list[Name], edges: Mapping[Any, Sequence[Name]]) -> set[Name]:
    found: set[Name] = set()
    while starts:
        for name in edges.get(starts.pop(), ()):
            if name not in found:
                found.add(name)
                starts.append(name)
    return found


def retry(run: Run, path: str | None) -> list[str]:
    """Retry one step or, without a path, every step that failed the run. Return their paths."""
    if limited := _parked_at_quota(run, path):
        return _go_on_now(run, limited)
    if path is None and run.root.status is Status.SUCCEEDED and stopped_in_finally(run):
        path = FINALLY
    if path is None:
        target = run.root
        if target.status is Status.SUCCEEDED and (gates := refused_gates(run)):
            raise _rejected(
                f'Nothing failed in run {run.id}, but "{gates[0].path}" was refused. To ask again '
                "and keep the work, name that step in the retry."
            )
        if target.status is Status.SUCCEEDED:
            raise _rejected(f"Run {run.id} succeeded. To run it again, start a new run.")
    else:
        target = run.find(path)
        _check_named(run, target)
    plan = RetryPlan(target, manual=True, share=run.share)
    if is_tearing_down(run) and not plan.is_in_finally:
        raise _rejected(
            f"Run {run.id} has stopped, but has not finished its `finally`. Let it "
            f"(`baton resume {run.id}`), and then retry."
        )
    if not plan.targets:
        once = "".join(f" `baton retry {run.id} '{node.path}'`" for node in plan.excluded)
        hint = f" A `once` step runs again only when it is named:{once}." if once else ""
        raise _rejected(f"No step of run {run.id} has stopped in a way that a retry mends.{hint}")
    return _apply_plan(run, plan)


def retry_automatically(run: Run) -> list[str]:
    """Retry for a re-run CI job. Leaves `once` steps, and cancelled or ended runs, alone."""
    if run.root.status in (Status.SUCCEEDED, Status.CANCELLED) or run.root.ended_by:
        return []
    if is_tearing_down(run):
        return []
    plan = RetryPlan(run.root, manual=False, share=run.share)
    return _apply_plan(run, plan) if plan.targets else []


def _parked_at_quota(run: Run, path: str | None) -> list[Node]:
    """Return the steps that a retry wakes: the named one, or all if no step has stopped."""
    nodes = [node for node in run.parked if node.quota and path in (None, node.path)]
    if nodes and path is None and RetryPlan(run.root, manual=True, share=run.share).targets:
        return []
    return sorted(nodes, key=lambda node: node.order)


def _go_on_now(run: Run, nodes: list[Node]) -> list[str]:
    """End the pause of steps that met a usage limit. They keep their pass, edits and session."""
    run.update(run.root, retries=run.root.retries + 1)
    for node in nodes:
        assert node.quota
        run.update(node, quota={**node.quota, "since": run.now, "rounds": 0, "limits": []})
    parking.wake(run, nodes)
    advance(run)
    return [node.path for node in nodes]


def _check_named(run: Run, node: Node) -> None:
    if not node.is_current:
        raise _rejected(f'"{node.path}" belongs to an earlier pass of what encloses it.')
    is_unrun = node.is_finally and node.cut
    # Only a driver can tell whether what it left in the run folder is lost.
    is_over = run.root.status is Status.SUCCEEDED
    is_lost = node.lost or (node.settled and node.run_files and not is_over)
    is_due = node.status in STOPPED or node.open_attempt or node.answer or is_lost or is_unrun
    if not (is_due or node in torn_down(run, _is_unfinished)):
        raise _rejected(
            f'"{node.path}" is {node.status}. Only a step that stopped, is leased, was answered '
            "or has lost its built files can be retried. After `finally`, so can a command that "
            "a stopped step depends on, unless it is `once`."
        )
    if obstacle := obstacle_around(node):
        raise _rejected(obstacle)


def _is_unfinished(node: Node) -> bool:
    """This still holds once the node has been retried, so that several commands can be named."""
    return node.status in STOPPED or node.cut or not node.settled


def obstacle_around(node: Node) -> str | None:
    """Return why the workflows that enclose the node keep it from being retried, if they do."""
    for each in node.lineage():
        if each is not node and each.skip not in (None, "refused"):
            return f'"{node.path}" is inside {each.title}, which was skipped.'
        ender = None if each.is_root or each.is_finally else each.parent.ended_by
        if ender and each.name not in _led_to_end(each.parent):
            return (
                f'"{ender}" ended {each.parent.title}, and that did not follow from '
                f'"{node.path}". Start a new run.'
            )
    return None


def _rejected(message: str) -> BatonError:
    return BatonError(Code.INVALID_STATE, message)


def _apply_plan(run: Run, plan: RetryPlan) -> list[str]:
    audit_before_retry(run)
    run.update(run.root, retries=run.root.retries + 1)
    paths = [node.path for node in plan.targets if node.status is not Status.SKIPPED]
    kept: list[Node] = []
    _reopen_finally(run, plan)
    for scope in sorted(plan.affected, key=lambda each: len(each.order)):
        if scope.is_current:
            if not (scope.is_root and plan.is_in_finally):
                _reopen(run, scope)
            kept += _restart_children(run, plan, scope)
    if run.root in plan.targets:
        kept += _restart(run, run.root)
    if plan.named and plan.named.has_action and plan.named.step.once:
        _clear_lost_jobs(run, run.latest[plan.named.path])
    if run.share:
        run.share = {item.parent.children[item.name] for item in run.share}
    reschedule(run)
    # A kept step's end applies again, though it lost a tie or a budget stopped the run first.
    for node in kept:
        if node.is_step and node.status is Status.SUCCEEDED:
            transitions.queue_end(run, node)
    advance(run)
    return paths


def _reopen_finally(run: Run, plan: RetryPlan) -> None:
    """A retry of `finally` keeps the run's outcome. After any other, it will have to run again."""
    root, last = run.root, finally_of(run)
    if last and root.settled and plan.is_in_finally:
        run.update(root, pending_outcome=outcome_of(root))
        run.update(root, **_reopened(Status.RUNNING))
    elif last and root.settled:
        run.update(root, pending_outcome=None)
        _start_over(run, last)


def _clear_lost_jobs(run: Run, node: Node) -> None:
    """Let a `once` step run despite lost jobs and earlier runs. Naming it confirms that is safe."""
    earlier = [run.header["rerun"]["run"]] if "rerun" in run.header else []
    if jobs := [*(job["id"] for job in lost_jobs_around(node)), *earlier]:
        run.update(node, cleared=jobs)


def _reopen(run: Run, scope: Node) -> None:
    facts = NodeChanges(round=1, started=run.elapsed) | scope.fresh_budget()
    if scope.settled or scope.status is Status.DELIVERING:
        _cancel_attempt(run, scope)
        facts |= _reopened(Status.RUNNING)
        facts |= NodeChanges(end=None, ended_by=None, outputs=None, work=None, admitted=False)
        facts["to_deliver"] = False
    if scope.ending:
        facts |= NodeChanges(ending=None, limit=None)
    if scope.skip:  # it was skipped because of a refusal inside it
        facts |= NodeChanges(skip=None, stopped_by=[])
    if scope.index is not None and scope.settled:
        facts["started"] = None
    if scope.owner:
        facts["owner"] = None  # that driver may be gone; the next one recreates the worktree
    run.update(scope, **facts)


def _cancel_attempt(run: Run, node: Node) -> None:
    if attempt := node.open_attempt:
        transitions.close_attempt(run, node, attempt, reported=False)


def _restart_children(run: Run, plan: RetryPlan, scope: Node) -> Iterator[Node]:
    """Restart the scope's affected children, and yield the ones that are kept."""
    dependents = dependents_of(scope, plan.affected.get(scope, ()))
    for child in list(scope.children.values()):
        if child in dependents:
            if not plan.repeats_once_step(child):
                _start_over(run, child)
        elif child in plan.targets:
            yield from _restart(run, child)
        else:
            yield child


def _restart(run: Run, node: Node) -> list[Node]:
    """Resume the node where it stopped, or else start a new pass. Return the children it keeps."""
    if _is_at_delivery(node):
        _cancel_attempt(run, node)
        run.update(node, **_reopened(Status.DELIVERING))
        run.update(node, **node.fresh_budget() | {"started": run.elapsed})
    elif _is_at_commit(node):
        run.update(node, **_reopened(Status.PENDING))
        run.update(node, started=None, admitted=False, owner=None)
        run.update(node, **node.fresh_budget())
    elif _ran_out_of_rounds(node):
        _reopen(run, node)
        next_round(run, node, 1)
    elif _was_cut_short(node):
        _reopen(run, node)
        return list(node.children.values())
    else:
        _start_over(run, node)
    return []


def _start_over(run: Run, node: Node) -> None:
    untouched = not (node.attempts or node.question or node.children)
    if untouched and node.status in (Status.PENDING, Status.SKIPPED):
        # It never ran, so reuse this pass.
        run.update(node, **_reopened(Status.PENDING))
        run.update(node, skip=None, stopped_by=[], turn=1, admitted=False)
        return
    facts = NodeChanges(carried=list(node.carried)) if node.carried else NodeChanges()
    if node.index is not None:
        facts |= NodeChanges(item=node.item, after=list(node.after))
    if node.lost_jobs:
        facts["lost_jobs"] = list(node.lost_jobs)
    transitions.start_next_pass(run, node, "A retry began a new pass.", **facts)


def _reopened(status: Status) -> NodeChanges:
    return NodeChanges(status=status, failure=None, timed_out=False, cut=False)
