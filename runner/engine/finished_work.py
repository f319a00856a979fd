"""Choose the commits that `baton apply` takes from a run, as far as the history can tell.

Which commit contains which is left to git: see project/apply_selection.py.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from runner.engine.delivery import without_replaced
from runner.engine.heads import head_of
from runner.engine.lineage import outgoing_work
from runner.engine.messages import Work
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.states import Status

Reason = Literal["refused", "failed", "unfinished"]


class StepWork(NamedTuple):
    step: str
    number: int  # of the pass
    branch: str
    commit: str


class RunWork(NamedTuple):
    finished: list[StepWork]  # in file order
    left_out: list[tuple[StepWork, Reason]]
    refused: set[str]  # commits that a person said no to: whatever contains one is refused too
    reviewed: set[str]  # those of them whose ancestors were part of the question


def finished_work(run: Run, path: str | None = None) -> RunWork:
    """Return the work of the run, or of the step at `path`.

    A named step gives the last work that it did, even if that failed, was refused or was replaced.
    """
    reports = sorted(_reports(run), key=lambda each: (each[0].order, each[0].number))
    if path is None:
        return _work_in(run, run.root, reports)
    for scope in reversed(run.find(path).passes()):
        if inside := [each for each in reports if scope in each[0].lineage()]:
            found = _work_in(run, scope, inside)
            if found.finished or any(why == "refused" for _, why in found.left_out):
                return found
            last = {node.path: work for node, work in inside}
            return found._replace(finished=list(last.values()), left_out=[])
    return RunWork([], [], set(), set())


def _reports(run: Run) -> Iterator[tuple[Node, StepWork]]:
    """Yield each pass that ended on a commit other than the base."""
    for node in run.nodes.values():
        if (changes := node.changes) and changes["to"] != run.base["commit"]:
            yield node, StepWork(node.path, node.number, changes["branch"], changes["to"])


def _work_in(run: Run, scope: Node, reports: list[tuple[Node, StepWork]]) -> RunWork:
    found, in_use = RunWork([], [], set(), set()), _commits_in_use(run, scope)
    refused_nodes = _add_refusals(run, scope, reports, found)
    for node, work in reports:
        # A branch only grows, so it has every pass that ran on it.
        branch = node.branch_node
        is_on_its_branch = branch and (branch.is_current or branch in scope.lineage())
        if not (work.commit in in_use or is_on_its_branch):
            continue
        if not refused_nodes.isdisjoint(node.lineage()):
            found.left_out.append((work, "refused"))
            if node.changes and node.changes["from"] != node.changes["to"]:
                found.refused.add(work.commit)
        elif reason := _why_unfinished(node, scope):
            found.left_out.append((work, reason))
        else:
            found.finished.append(work)
    return found._replace(finished=_with_heads(run, scope, found.finished))


def _commits_in_use(run: Run, scope: Node) -> set[str]:
    """Return what the latest passes build on or pass on. A loop carries earlier passes' work."""
    nodes = (scope, *scope.descendants())
    lists = [each for n in nodes for each in (n.incoming, n.carried, outgoing_work(run, n))]
    return {work["commit"] for works in {id(e): e for e in lists}.values() for work in works}


def _add_refusals(
    run: Run, scope: Node, reports: list[tuple[Node, StepWork]], found: RunWork
) -> set[Node]:
    """Add the commits that refused gates came after, and return the nodes that they refuse.

    An `end` does not lift a refusal here, as it does in refusals.py: the answer was still no.
    """
    nodes = set()
    for gate in run.refusals.get(scope.path, {}).values():
        item = next((each for each in gate.lineage() if each.index is not None), None)
        if item and _is_inside(item, scope):  # the question was not about what all items share
            nodes.add(item)
        elif scope.is_root or _is_inside(gate.parent, scope):
            around = (gate, gate.parent, gate.branch_node)
            nodes |= {each for each in around if each and _is_inside(each, scope)}
            seen: set[str] = {work["commit"] for work in (*gate.incoming, *gate.carried)}
            if gate.branch_node is scope and scope.is_root and scope.tip:
                seen.add(scope.tip)
            seen &= {work.commit for _, work in reports}
            found.refused.update(seen)
            found.reviewed.update(seen)
    return nodes


def _is_inside(node: Node, scope: Node) -> bool:
    return node is not scope and scope in node.lineage()


def _why_unfinished(node: Node, scope: Node) -> Reason | None:
    if node is scope:
        return None
    is_allowed = node.status is Status.FAILED and not node.stopped  # by `allow_failure`
    if not (node.status in (Status.SUCCEEDED, Status.DELIVERING) or node.to_deliver or is_allowed):
        return "failed" if node.status is Status.FAILED else "unfinished"
    # The run goes on without a failed item, and without a failure that it tolerates.
    for each in node.lineage():
        if each is scope:
            break
        is_dropped = each.index is not None or not each.fails_parent
        if each.stopped and is_dropped and each.is_current and not each.to_deliver:
            return "failed"
    return None


def _with_heads(run: Run, scope: Node, finished: list[StepWork]) -> list[StepWork]:
    """Replace delivered work with its pull request's head, where a `wait` has seen a later one."""
    heads = (head_of(wait) for wait in run.waits if _is_inside(wait, scope))
    for head in sorted(filter(None, heads), key=lambda each: each.revision):
        wait = head.wait
        [passed_on] = outgoing_work(run, wait)
        kept = [each for each in finished if not _is_replaced(run, each, passed_on)]
        if len(kept) < len(finished):
            finished = [*kept, StepWork(wait.path, wait.number, head.branch, head.commit)]
    return finished


def _is_replaced(run: Run, work: StepWork, head: Work) -> bool:
    own = Work(branch=work.branch, commit=work.commit)
    if head_of(wait := run.nodes[work.step, work.number]):
        [own] = outgoing_work(run, wait)
    return own not in without_replaced(run, [own, head])
