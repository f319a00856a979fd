"""`on_limit: end_turn` on a workflow step, whose limits are an allowance for the prompts inside.

When it is used up, running agents end their turns (end_turn.py), other running steps finish, and
those that have not begun are skipped. The workflow then closes as usual, but does not loop again.
"""

from runner.engine import end_turn, parking, transitions
from runner.engine.lineage import incoming_work
from runner.engine.messages import Limit
from runner.engine.node import Node
from runner.engine.requirements import asks_approval, is_prompt, step_contains
from runner.engine.run import Run
from runner.engine.states import Status


def use_up(run: Run, scope: Node, limit: Limit) -> bool:
    """Wind a workflow step down at its limit. Return False if it must fail instead."""
    if scope.ending or not end_turn.is_allowance(scope):
        return False
    left = {node: _has_begun(run, node) for node in scope.descendants() if not node.settled}
    if any(_cannot_finish(node) if left[node] else skips_approval(run, node) for node in left):
        return False
    run.update(scope, ending=limit, limit=limit, started=run.elapsed)
    for node, has_begun in left.items():
        if not has_begun:
            if node.carried:  # it passes on the commits of its loop's earlier passes
                run.update(node, incoming=list(incoming_work(run, node)))
            transitions.skip_unbegun(run, node)
        elif is_prompt(node.step) and node.status is not Status.DELIVERING and node.has_action:
            if not node.ending:
                end_turn.begin(run, node, limit)
            parking.wake(run, [node] * (node in run.parked))
    return True


def _has_begun(run: Run, node: Node) -> bool:
    if node.status is Status.RUNNING:
        # With all its steps skipped it would succeed. Around an approval, its steps decide.
        passes = (each for child in node.children.values() for each in child.passes())
        inside = (each for each in passes if each.parent is node and not each.skip)
        has_run = any(each.settled or _has_begun(run, each) for each in inside)
        return has_run or step_contains(run, node.step, asks_approval)
    if node.status in (Status.LEASED, Status.DELIVERING):
        return True
    if not (node.has_action and node.step.action.uses_workspace):
        return False
    return end_turn.has_work(node) if is_prompt(node.step) else bool(node.attempts)


def _cannot_finish(node: Node) -> bool:
    is_agent = node.status is Status.LEASED and is_prompt(node.step)
    return bool(node.rebuilding) or (is_agent and not end_turn.applies(node))


def skips_approval(run: Run, node: Node) -> bool:
    """Whether skipping the node could let its workflow deliver what nobody has approved."""
    is_approved = node.answer is not None and not node.is_container
    return step_contains(run, node.step, asks_approval) and not is_approved
