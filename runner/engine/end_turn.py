"""`on_limit: end_turn`: at its own limit a prompt's agent is stopped, and the step succeeds.

The lease stays open, since only its driver can commit the work. The step is marked as *ending*, the
driver stops the agent, and its report of success names the limit. If the lease is released instead,
the next one starts no agent, and only finishes the step.
"""

from runner.engine.messages import Failure, Limit, StepResult
from runner.engine.node import Node
from runner.engine.requirements import is_prompt
from runner.engine.run import Run
from runner.engine.states import Status
from runner.engine.transitions import failure, stop
from runner.errors import BatonError, Code

GRACE_SECONDS = 300  # replaces the timeout of an ending step, for its commit and for its delivery
CODES = {"timeout": Code.TIMEOUT, "budget": Code.BUDGET_EXCEEDED, "max_turns": Code.MAX_TURNS}


def applies(node: Node) -> bool:
    return is_wanted(node) and "on_limit" not in node.unenforced and not node.rebuilding


def is_wanted(node: Node) -> bool:
    """Whether the node is a prompt with `on_limit`, or inside a workflow step that has it."""
    is_agent = is_prompt(node.step) and not node.is_fan_out
    return is_agent and (node.step.ends_turn or any(map(is_allowance, node.lineage())))


def is_allowance(node: Node) -> bool:
    return node.step.ends_turn and node.workflow is not None


def _applies_to_own_limits(node: Node) -> bool:
    return node.step.ends_turn and applies(node)


def at_timeout(run: Run, node: Node) -> bool:
    """End the turn of a step whose own timeout has passed. Return False if it must fail instead."""
    is_idle = node.status is not Status.LEASED and not has_work(node)
    if (
        not _applies_to_own_limits(node)
        or node.ending
        or node.status is Status.DELIVERING
        or is_idle
    ):
        return False
    begin(run, node, "timeout")
    return True


def at_budget(run: Run, node: Node) -> bool:
    """Like `at_timeout`, for a step that has exceeded its own budget."""
    if not _applies_to_own_limits(node):
        return bool(node.ending) and applies(node)
    if not node.ending and node.status is not Status.DELIVERING:
        begin(run, node, "budget")
    return True


def has_work(node: Node) -> bool:
    """Whether an agent has worked on it, so that there is a turn to end."""
    commits = node.changes and node.changes["commits"]
    return bool(node.session or node.spent or node.cost or commits)


def may_end_unstarted(node: Node) -> bool:
    """Whether it succeeds though no agent starts now: there is earlier work to keep."""
    return has_work(node) or node.parent.is_past_allowance


def asked_of(run: Run, attempt: str) -> Limit | None:
    """Return the limit at which an attempt's driver must stop the agent, if it has been reached."""
    node = run.leased.get(attempt)
    return node.ending if node and node.status is Status.LEASED and applies(node) else None


def unstarted(node: Node) -> str:
    return f"The timeout of {node.title} passed before its agent could start. Raise it."


def fail_unstarted(run: Run, node: Node) -> None:
    stop(run, node, Code.TIMEOUT, unstarted(node))


def fail_unreported(run: Run, node: Node) -> None:
    """Fail an ending step whose driver is gone. It would succeed without the agent's edits."""
    assert node.ending
    message = (
        f"{node.title} reached its `{node.ending}`, and its job was lost before it had recorded "
        "the agent's work. Retry the step."
    )
    stop(run, node, CODES[node.ending], message)


def check_report(node: Node, result: StepResult) -> None:
    if "limit" in result and result["outcome"] != "released" and not applies(node):
        message = f'The lease on "{node.path}" has no `onLimit`, so its report takes no `limit`.'
        raise BatonError(Code.INVALID_REPORT, message)


def unwanted_limit(node: Node, result: StepResult) -> Failure | None:
    """Fail a prompt that reached a limit of its own, where only a workflow step has `on_limit`."""
    if (limit := result.get("limit")) and not (node.limit or node.step.ends_turn):
        return failure(CODES[limit], f"It reached its own `{limit}`. Raise it, or add `on_limit`.")
    return None


def record(run: Run, node: Node, result: StepResult, *, is_over_budget: bool) -> None:
    """Record the limit that a finished action reached. A tool may count tokens only at the end."""
    if not (applies(node) and (node.step.ends_turn or node.ending)):
        return
    limit = result.get("limit") or ("budget" if is_over_budget else None)
    if limit or (node.limit and result.get("began", True)):  # else it only committed earlier work
        run.update(node, limit=limit)
    if node.uncommitted:
        run.update(node, ending=None)  # a retry has new limits, and may have to run the agent again
    if node.step.deliver:
        run.update(node, started=None)  # the agent may have used all of its time


def begin(run: Run, node: Node, limit: Limit) -> None:
    run.update(node, ending=limit, started=run.elapsed if node.status is Status.LEASED else None)
