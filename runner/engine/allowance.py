"""`on_limit: end_turn` on a workflow step, whose limits are an allowance for the prompts inside.

When it is used up, running agents end their turns (end_turn.py), other running steps finish, and
those that have not begun are skipped. The workflow then closes as usual, but does not loop again.
"""

from runner.engine import end_turn, parking, transitions
from runner.engine.messages import Limit
from runner.engine.node import Node
from runner.engine.requirements import asks_approval, is_prompt, step_contains
from runner.engine.run import Run
from runner.engine.states import Status


def use_up(run: Run, scope: Node, limit: Limit) -> bool:
    """Wind a workflow step down at its limit. Return False if it must fail instead."""
    if scope.ending or not (end_turn.is_allowance(scope) and scope.status is Status.RUNNING):
        return False
    left = [node for node in scope.descendants() if not node.settled]
    if any(_prevents_success(run, node) for node in left):
        return False
    run.update(scope, ending=limit, limit=limit, started=run.elapsed)
    for node in left:
        if not _has_begun(node):
            transitions.skip_unbegun(run, node)
        elif is_prompt(node.step) and node.status is not Status.DELIVERING and node.has_action:
            if not node.ending:
                end_turn.begin(run, node, limit)
            parking.wake(run, [node] * (node in run.parked))
    return True


def _has_begun(node: Node) -> bool:
    if node.status in (Status.LEASED, Status.RUNNING, Status.DELIVERING):
        return True
    if not (node.has_action and node.step.action.uses_workspace):
        return False
    return end_turn.has_work(node) if is_prompt(node.step) else bool(node.attempts)


def _prevents_success(run: Run, node: Node) -> bool:
    if not _has_begun(node):
        return skips_approval(run, node)
    is_agent = node.status is Status.LEASED and is_prompt(node.step)
    return bool(node.rebuilding) or (is_agent and not end_turn.applies(node))


def skips_approval(run: Run, node: Node) -> bool:
    """Whether skipping the node could let its workflow deliver what nobody has approved."""
    is_approved = node.answer is not None and not node.is_container
    return step_contains(run, node.step, asks_approval) and not is_approved
