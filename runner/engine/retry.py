"""Starting stopped steps again, with all that follows from them and nothing else."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from runner.engine import finish
from runner.engine.audit import audit_before_retry
from runner.engine.facts import Facts
from runner.engine.items import followers_of_items
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.settle import next_round, reschedule, settle
from runner.engine.states import STOPPED, Status
from runner.errors import BatonError, Code

Name = str | int  # of a step in its workflow, or an item in its fan-out


def retry(run: Run, path: str | None) -> list[str]:
    """Retry one step, or all whose stop failed the run. Gives their paths."""
    if path is None:
        target = run.root
        if target.status is Status.SUCCEEDED:
            raise _refused(f"Run {run.id} succeeded. To run it again, start a new run.")
    else:
        target = run.find(path)
        _check_named(target)
    plan = _Plan(run, target, named=path is not None, asked=True)
    if not plan.seeds:
        once = "".join(f" `baton retry {run.id} '{node.path}'`" for node in plan.spared)
        hint = f" A `once` step runs again only when it is named:{once}." if once else ""
        raise _refused(f"No step of run {run.id} has stopped in a way that a retry mends.{hint}")
    return plan.carry_out()


def retry_unasked(run: Run) -> list[str]:
    """What a re-run job does by itself: no `once` step, no cancelled run, none that ended."""
    if run.root.status in (Status.SUCCEEDED, Status.CANCELLED) or run.root.ended_by:
        return []
    return _Plan(run, run.root, named=False, asked=False).carry_out()


def _check_named(node: Node) -> None:
    if not node.is_current:
        raise _refused(f'"{node.path}" belongs to an earlier pass of what encloses it.')
    if not (node.status in STOPPED or node.open_attempt or node.answer):
        raise _refused(
            f'"{node.path}" is {node.status}. Only a step that stopped, '
            "is leased or was answered can be retried."
        )
    for each in node.lineage():
        if each is not node and each.status is Status.SKIPPED:
            raise _refused(f'"{node.path}" is inside {each.title}, which was skipped.')
        ender = None if each.is_root else each.parent.ended_by
        if ender and each.name not in _led_to_end(each.parent):
            raise _refused(
                f'"{ender}" ended {each.parent.title}, and that did not follow from '
                f'"{node.path}". Start a new run.'
            )


def _refused(message: str) -> BatonError:
    return BatonError(Code.INVALID_STATE, message)


class _Plan:
    """Worked out in full before anything changes, so that a refusal changes nothing."""

    def __init__(self, run: Run, target: Node, *, named: bool, asked: bool) -> None:
        self._run, self._asked = run, asked
        self._named = target if named else None
        self.spared: list[Node] = []
        self._untouched: list[Node] = []  # of the workflows that go on
        self.seeds: dict[Node, None] = {}
        self._marked: dict[Node, dict[Node, None]] = {}  # scope -> children that are or hold seeds
        starts_over = named and (target.answer and not target.stopped)
        self._add([target] if starts_over else self._causes(target))
        # A workflow that goes on again takes back the steps that it stopped by being over.
        done: set[Node] = set()
        while reopened := [s for s in self._marked if s.settled and s not in done]:
            done.update(reopened)
            for scope in reopened:
                self._add(self._cut_off(scope))

    def carry_out(self) -> list[str]:
        run = self._run
        if not self.seeds:
            return []
        audit_before_retry(run)
        run.update(run.root, retries=run.root.retries + 1)
        ran = [node.path for node in self.seeds if node.status is not Status.SKIPPED]
        for scope in sorted(self._marked, key=lambda each: len(each.order)):
            if scope.is_current:
                self._reopen(scope)
                self._restart_children(scope)
        if run.root in self.seeds:
            self._restart(run.root)
        reschedule(run)
        # An end that lost a tie, or was overtaken by a spent budget, still holds.
        for node in self._untouched:
            if node.status is Status.SUCCEEDED:
                finish.note_end(run, node)
        settle(run)
        return ran

    def _causes(self, node: Node) -> list[Node]:
        """The innermost steps whose stop is this node's."""
        if not node.children or _is_at_delivery(node) or _ran_out_of_rounds(node):
            return [node]
        stopped = [child for child in node.children.values() if child.stopped]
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
            if child.cut and not (scope.ended_by and scope not in self._marked):
                yield from [child] if child.status is Status.SKIPPED else self._causes(child)

    def _add(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if not _goes_on(node) and self._holds_spared(node):
                self.spared.append(node)
                continue
            self.seeds[node] = None
            for each in node.lineage():
                if not each.is_root:
                    self._marked.setdefault(each.parent, {})[each] = None

    def _holds_spared(self, node: Node) -> bool:
        """Whether a new pass of this node would run a `once` step again unasked."""
        inside = (node, *node.descendants())
        return node is not self._named and any(map(self._is_spared, inside))

    def _is_spared(self, node: Node) -> bool:
        if not (node.attempts and node.step.once):
            return False
        code = node.failure and node.failure["code"]
        plainly_failed = node.status is Status.FAILED and code not in (
            Code.INTERRUPTED,
            Code.TIMEOUT,
        )
        return not (self._asked and plainly_failed)

    def _reopen(self, scope: Node) -> None:
        facts = Facts(round=1, started=self._run.elapsed, budget_from=scope.spent)
        if scope.settled or scope.status is Status.DELIVERING:
            self._cancel_attempt(scope)
            facts |= _reopened(Status.RUNNING)
            facts |= Facts(end=None, ended_by=None, outputs=None, work=None, admitted=False)
            facts["to_deliver"] = False
        if scope.index is not None and scope.settled:
            facts["started"] = None
        self._run.update(scope, **facts)

    def _cancel_attempt(self, node: Node) -> None:
        if attempt := node.open_attempt:
            finish.close_attempt(self._run, node, attempt, reported=False)

    def _restart_children(self, scope: Node) -> None:
        dependents = _dependents(scope, self._marked.get(scope, ()))
        for child in list(scope.children.values()):
            if child in self.seeds and child not in dependents:
                self._restart(child)
            elif child in dependents and not self._holds_spared(child):
                self._begin_again(child)
            elif child.is_step and child not in dependents:
                self._untouched.append(child)

    def _restart(self, node: Node) -> None:
        run = self._run
        if _is_at_delivery(node):
            self._cancel_attempt(node)
            run.update(node, **_reopened(Status.DELIVERING))
            run.update(node, started=run.elapsed, budget_from=node.spent)
        elif _ran_out_of_rounds(node):
            self._reopen(node)
            next_round(run, node, 1)
        elif _was_cut_short(node):
            self._reopen(node)
            self._restart_children(node)
        else:
            self._begin_again(node)

    def _begin_again(self, node: Node) -> None:
        run = self._run
        untouched = not (node.attempts or node.question or node.children)
        if untouched and node.status in (Status.PENDING, Status.SKIPPED):
            # It never ran, so its pass is still to come.
            run.update(node, **_reopened(Status.PENDING))
            run.update(node, skip=None, stopped_by=[], turn=1, admitted=False)
            return
        facts = Facts(carried=list(node.carried)) if node.carried else Facts()
        if node.index is not None:
            facts |= Facts(item=node.item, after=list(node.after))
        finish.renew(run, node, "A retry began a new pass.", **facts)


def _reopened(status: Status) -> Facts:
    return Facts(status=status, failure=None, timed_out=False, cut=False)


def _goes_on(node: Node) -> bool:
    """Whether a retry takes it up where it stopped, and so begins no new pass."""
    return _is_at_delivery(node) or _ran_out_of_rounds(node) or _was_cut_short(node)


def _is_at_delivery(node: Node) -> bool:
    if not (node.to_deliver and (node.failure or node.open_attempt)):
        return False
    return not (node.failure and node.failure["code"] == Code.PROTECTED_PATH)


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
    """The step that ended a workflow, and all that it needs or reads."""
    assert scope.ended_by
    return _reached([scope.ended_by], scope.flow.graph.waits) | {scope.ended_by}


def _dependents(scope: Node, children: Iterable[Node]) -> set[Node]:
    """The siblings that need or read these, directly or not."""
    followers = followers_of_items(scope) if scope.is_fan_out else scope.flow.graph.waited_by
    return {scope.children[name] for name in _reached([c.name for c in children], followers)}


def _reached(starts: list[Name], edges: Mapping[Any, Sequence[Name]]) -> set[Name]:
    found: set[Name] = set()
    while starts:
        for name in edges.get(starts.pop(), ()):
            if name not in found:
                found.add(name)
                starts.append(name)
    return found
