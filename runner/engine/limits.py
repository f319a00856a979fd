"""Enforce timeouts and budgets, on a step and on everything that encloses it."""

from collections.abc import Iterable
from heapq import heappop, heappush

from runner.engine import allowance, end_turn
from runner.engine.events import Attempt
from runner.engine.messages import StepResult
from runner.engine.node import Node
from runner.engine.requirements import is_prompt
from runner.engine.run import Run
from runner.engine.spending import PLACES, Unit, how_to_price, to_dollars, to_units
from runner.engine.transitions import stop
from runner.errors import Code
from runner.language.definition import Budget
from runner.language.values import format_duration


def timeout_of(node: Node) -> float | None:
    if node.rebuilding:
        return min(filter(None, map(timeout_of, _rebuild_scopes(node))), default=None)
    if node.pending_outcome:
        return None
    if node.ending and not node.workflow:
        return end_turn.GRACE_SECONDS
    # A step's timeout covers all its items together. A workflow's applies to each separately.
    limits = (node.is_step and node.step.timeout, node.workflow and node.workflow.timeout)
    own = min((limit for limit in limits if limit), default=None)
    return own and _time_to_finish(own) if node.ending else own


def budget_of(run: Run, node: Node) -> dict[Unit, int]:
    """Return the node's own limits, with dollars in the units of spending.py."""
    if node.rebuilding:
        return _tightest(budget_of(run, each) for each in _rebuild_scopes(node))
    if node.pending_outcome:
        return {}
    if node in run.budget_shares:
        return run.budget_shares[node]
    own = node.step.budget if node.is_step else None
    inner = node.workflow.budget if node.workflow else None
    return _tightest(map(_amounts, filter(None, (own, inner)))) if own or inner else {}


def start_clock(run: Run, node: Node) -> None:
    if node.started is None:
        used = (
            node.quota.get("used", 0) if node.quota and not (node.rebuilding or node.ending) else 0
        )
        run.update(node, started=run.elapsed - used)
        watch_deadline(run, node)


def watch_deadline(run: Run, node: Node) -> None:
    if (due := _deadline(node)) is not None:
        heappush(run.schedule.deadlines, (due, next(run.schedule.ties), node))


def seconds_left(run: Run, node: Node) -> float | None:
    is_agent = is_prompt(node.step) and not node.to_deliver  # any deadline stops an agent
    due_at = _deadline if is_agent else _stops_at
    deadlines = (due for each in node.lineage() if (due := due_at(each)) is not None)
    return min((due - run.elapsed for due in deadlines), default=None)


def seconds_to_next_deadline(run: Run) -> float | None:
    deadlines = run.schedule.deadlines
    while deadlines and deadlines[0][2].settled:
        heappop(deadlines)
    return deadlines[0][0] - run.elapsed if deadlines else None


def overdue(run: Run) -> list[list[Node]]:
    """Pop the outermost open nodes that are past their deadlines, grouped by deadline, in order."""
    deadlines, due = run.schedule.deadlines, {}
    while deadlines and deadlines[0][0] <= run.elapsed:
        deadline, _, node = heappop(deadlines)
        if not node.settled and deadline == _deadline(node):  # a rebuild restarts its clock
            due[node] = deadline
    groups: dict[float, list[Node]] = {}
    stopping = {node for node in due if not _has_allowance_left(node)}
    for node, deadline in due.items():
        if node.is_root or stopping.isdisjoint(node.parent.lineage()):
            groups.setdefault(deadline, []).append(node)
    return [sorted(nodes, key=lambda node: node.order) for nodes in groups.values()]


def expire(run: Run, node: Node) -> None:
    deadline = _deadline(node)
    if node.settled or deadline is None or deadline > run.elapsed:  # told to end its turn since
        return
    if end_turn.at_timeout(run, node) or allowance.use_up(run, node, "timeout"):
        _watch_ending(run, node)
        return
    limit = format_duration(timeout_of(node) or 0)
    message = f"The timeout of {_title(node)}, {limit}, has passed."
    if node.is_finally:
        message = f"The steps of `finally` have {limit} in all, and that has passed."
    elif node.ending and node.workflow:
        message = f"It reached its `{node.ending}`, and its running steps took another {limit}."
    elif node.ending and not node.rebuilding:
        message = (
            f"It reached its `{node.ending}`, and its driver did not finish it within {limit}."
        )
    stop(run, node, Code.TIMEOUT, message)


def budget_left(run: Run, node: Node) -> dict[Unit, int]:
    """Return what is left under every budget that covers the node. Empty if there is none."""
    return _tightest(own_budget_left(run, each) for each in node.lineage())


def own_budget_left(run: Run, node: Node) -> dict[Unit, int]:
    return {unit: limit - used(node, unit) for unit, limit in budget_of(run, node).items()}


def used(node: Node, unit: Unit) -> int:
    """Return what counts against the node's own budget."""
    return node.spent - node.budget_from if unit == "tokens" else node.cost - node.cost_from


def enforce_budgets(run: Run, node: Node) -> None:
    """Apply each exceeded budget from this node up, outermost first."""
    for scope in reversed(list(node.lineage())):
        if scope.settled or scope in run.budget_shares:
            continue
        if message := budget_error(run, scope):
            if scope.ending and scope.workflow:
                continue
            if end_turn.at_budget(run, scope) or allowance.use_up(run, scope, "budget"):
                _watch_ending(run, scope)
            else:
                stop(run, scope, Code.BUDGET_EXCEEDED, message)


def _watch_ending(run: Run, node: Node) -> None:
    for each in (node, *node.descendants()):
        if each.ending and not each.settled:
            watch_deadline(run, each)


def share_is_spent(run: Run, node: Node) -> bool:
    """Whether this shard has exceeded its part of a budget. The merging job checks the total."""
    return any(each in run.budget_shares and budget_error(run, each) for each in node.lineage())


def budget_error(run: Run, scope: Node) -> str | None:
    for unit, limit in budget_of(run, scope).items():
        if (spent := used(scope, unit)) <= limit:
            continue
        is_retried = (scope.budget_from or scope.cost_from) and not scope.rebuilds
        return (
            f"The budget of {_title(scope)} is {_exceeded(unit, limit, spent)}"
            f"{' since its retry' if is_retried else ''} when it was stopped. Each retry may "
            "spend as much again. A higher `budget` takes a new run."
        )
    return None


def _exceeded(unit: Unit, limit: int, spent: int) -> str:
    if unit == "tokens":
        return f"{limit:,} tokens, and {spent:,} were used"
    # Enough decimals to show the budget as it was written, and that it was exceeded.
    places = next(
        each
        for each in range(2, PLACES + 1)
        if limit % 10 ** (PLACES - each) == 0 and round(spent, each - PLACES) > limit
    )
    allowed, cost = (f"${to_dollars(amount):,.{places}f}" for amount in (limit, spent))
    return f"{allowed}, and about {cost} was spent"


def measuring_error(
    run: Run, node: Node, spent: Attempt | StepResult, *, is_over: bool
) -> str | None:
    """Say why a budget cannot hold what a prompt has spent, and how to mend that."""
    step, usage = (node.rebuilding or node).step, spent.get("usage", {})
    left = budget_left(run, node) if is_prompt(step) and not step.is_interactive else {}
    if "tokens" in left and is_over and spent.get("tokens") is None:
        return "It has a budget, but its tool gave no token count."
    lacks_cost = is_over and "cost_usd" not in usage and spent.get("tokens") != 0
    if "usd" in left and (usage.get("unpriced") or lacks_cost):
        has_counts = "input" in usage and "output" in usage  # without them, a price would not help
        return how_to_price(usage.get("unpriced", ()) if has_counts else ())
    return None


def _amounts(budget: Budget) -> dict[Unit, int]:
    amounts: dict[Unit, int] = {"tokens": budget.tokens} if budget.tokens else {}
    if budget.usd:
        amounts["usd"] = to_units(budget.usd)
    return amounts


def _tightest(budgets: Iterable[dict[Unit, int]]) -> dict[Unit, int]:
    tightest: dict[Unit, int] = {}
    for budget in budgets:
        for unit, amount in budget.items():
            tightest[unit] = min(amount, tightest.get(unit, amount))
    return tightest


def _deadline(node: Node) -> float | None:
    timeout = timeout_of(node)
    return None if timeout is None or node.started is None else node.started + timeout


def _stops_at(node: Node) -> float | None:
    """Return when the steps in or at the node are stopped. An allowance lets them finish first."""
    deadline, timeout = _deadline(node), timeout_of(node)
    if deadline is not None and timeout and _has_allowance_left(node):
        return deadline + _time_to_finish(timeout)
    return deadline


def _time_to_finish(timeout: float) -> float:
    """Return how long a workflow step's running steps may go on once its allowance is used up."""
    return max(timeout, end_turn.GRACE_SECONDS)


def _has_allowance_left(node: Node) -> bool:
    return end_turn.is_allowance(node) and not node.ending


def _rebuild_scopes(node: Node) -> list[Node]:
    """Return the nodes whose limits apply to a rebuild: those that enclose only the builder."""
    assert node.rebuilding
    shared = set(node.lineage())
    return [each for each in node.rebuilding.lineage() if each not in shared and each.settled]


def _title(node: Node) -> str:
    return f"{node.rebuilding.title}, run again for its files" if node.rebuilding else node.title
