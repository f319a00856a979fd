"""Deadlines and token budgets, at every depth."""

from heapq import heappop, heappush

from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.transitions import stop
from runner.errors import Code
from runner.language.durations import format_duration


def timeout_of(node: Node) -> float | None:
    if node.rebuilding:
        return min(filter(None, map(timeout_of, _around_builder(node))), default=None)
    # A step's limit covers all its items together, and a child workflow's covers each apart.
    limits = (node.is_step and node.step.timeout, node.workflow and node.workflow.timeout)
    return min((limit for limit in limits if limit), default=None)


def budget_of(run: Run, node: Node) -> int | None:
    if node.rebuilding:
        budgets = (budget_of(run, each) for each in _around_builder(node))
        return min((limit for limit in budgets if limit is not None), default=None)
    if node in run.budget_shares:
        return run.budget_shares[node]
    own = node.step.budget if node.is_step else None
    inner = node.workflow.budget if node.workflow else None
    return min((limit for limit in (own, inner) if limit is not None), default=None)


def start_clock(run: Run, node: Node) -> None:
    if node.started is None:
        run.update(node, started=run.elapsed)
        watch_deadline(run, node)


def watch_deadline(run: Run, node: Node) -> None:
    if (due := _deadline(node)) is not None:
        heappush(run.schedule.deadlines, (due, next(run.schedule.ties), node))


def seconds_left(run: Run, node: Node) -> float | None:
    dues = (due for each in node.lineage() if (due := _deadline(each)) is not None)
    return min((due - run.elapsed for due in dues), default=None)


def seconds_to_next_deadline(run: Run) -> float | None:
    deadlines = run.schedule.deadlines
    while deadlines and deadlines[0][2].settled:
        heappop(deadlines)
    return deadlines[0][0] - run.elapsed if deadlines else None


def overdue(run: Run) -> list[list[Node]]:
    """The outermost open nodes whose deadlines have passed, grouped by deadline, in order."""
    deadlines, due = run.schedule.deadlines, {}
    while deadlines and deadlines[0][0] <= run.elapsed:
        deadline, _, node = heappop(deadlines)
        if not node.settled and deadline == _deadline(node):  # a rebuild restarts its clock
            due[node] = deadline
    groups: dict[float, list[Node]] = {}
    for node, deadline in due.items():
        if node.is_root or not any(each in due for each in node.parent.lineage()):
            groups.setdefault(deadline, []).append(node)
    return [sorted(nodes, key=lambda node: node.order) for nodes in groups.values()]


def expire(run: Run, node: Node) -> None:
    if not node.settled:
        limit = format_duration(timeout_of(node) or 0)
        stop(run, node, Code.TIMEOUT, f"The timeout of {_title(node)}, {limit}, has passed.")


def tokens_left(run: Run, node: Node) -> int | None:
    lefts = (left for each in node.lineage() if (left := own_tokens_left(run, each)) is not None)
    return min(lefts, default=None)


def own_tokens_left(run: Run, node: Node) -> int | None:
    budget = budget_of(run, node)
    return None if budget is None else budget - (node.spent - node.budget_from)


def enforce_budgets(run: Run, node: Node) -> None:
    """Stop the outermost open holder, from this node up, whose budget is spent."""
    for holder in reversed(list(node.lineage())):
        if holder.settled or holder in run.budget_shares:
            continue
        if message := overspent(run, holder):
            stop(run, holder, Code.BUDGET_EXCEEDED, message)
            return


def share_is_spent(run: Run, node: Node) -> bool:
    """Whether a shard has used its part of a budget. The job that merges judges the whole."""
    return any(each in run.budget_shares and overspent(run, each) for each in node.lineage())


def overspent(run: Run, holder: Node) -> str | None:
    left = own_tokens_left(run, holder)
    if left is None or left >= 0:
        return None
    used = holder.spent - holder.budget_from
    return f"The budget of {_title(holder)} is {used + left:,} tokens, and {used:,} were used."


def _deadline(node: Node) -> float | None:
    timeout = timeout_of(node)
    return None if timeout is None or node.started is None else node.started + timeout


def _around_builder(node: Node) -> list[Node]:
    """A rebuild has the limits of its builder, and of all around that but not around the step."""
    assert node.rebuilding
    shared = set(node.lineage())
    return [each for each in node.rebuilding.lineage() if each not in shared and each.settled]


def _title(node: Node) -> str:
    return f"{node.rebuilding.title}, run again for its files" if node.rebuilding else node.title
