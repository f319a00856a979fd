"""Tell what a plain retry of a stopped run would leave unmended."""

from runner.engine.node import Node
from runner.engine.retry import RetryPlan, dependents_of, obstacle_around
from runner.engine.run import Run
from runner.engine.states import STOPPED
from runner.engine.teardown import has_outcome
from runner.engine.torn_down import torn_down
from runner.errors import Code

# These follow from what a retry keeps: the run's files, inputs and base, or a step's outputs.
PINNED_CAUSES = frozenset(
    {
        Code.INVALID_TEMPLATE,
        Code.INVALID_INPUTS,
        Code.INVALID_ITEMS,
        Code.ITEM_CYCLE,
        Code.FAILED_END,
        Code.BUDGET_UNMEASURED,
        Code.MODEL_UNAVAILABLE,
        Code.ENV_CONFLICT,
        Code.ENV_TOO_LARGE,
        Code.MASKED_OUTPUT,
        Code.SETUP_DIRTY,
        Code.POST_REFUSED,
        Code.FORK_CODE,
    }
)


def needs_new_run(run: Run) -> bool:
    """Whether the run has stopped for a cause that a retry would meet again."""
    if run.root.status not in STOPPED:
        return False
    if run.root.end:
        return True
    plan = RetryPlan(run.root, manual=True)
    pinned = [n for n in plan.targets if n.failure and n.failure["code"] in PINNED_CAUSES]
    if not pinned:
        return False
    # A step that follows another retried one may get other values from it.
    later = {n for scope, retried in plan.affected.items() for n in dependents_of(scope, retried)}
    return any(later.isdisjoint(node.lineage()) for node in pinned)


def to_set_up_again(run: Run) -> list[str]:
    """Return the paths of the earliest commands that stopped steps need, if `finally` has run."""
    if run.root.status not in STOPPED or not run.root.flow.finally_step or needs_new_run(run):
        return []
    plan = RetryPlan(run.root, manual=True)
    retried = {each for children in plan.affected.values() for each in children}
    # One that holds a `once` step would not run again after the command.
    commands = torn_down(run, lambda node: node in retried and not plan.repeats_once_step(node))
    named = {node for node in commands if not obstacle_around(node)}
    return [node.path for node in _earliest(run.root, named)]


def still_torn_down(run: Run, paths: list[str]) -> list[str]:
    """Narrow an earlier answer of `to_set_up_again` to what the steps being retried still lack."""
    commands = torn_down(run, lambda node: not node.settled)
    return [path for path in paths if run.latest[path] in commands and not has_outcome(run)]


def _earliest(node: Node, commands: set[Node]) -> list[Node]:
    if not node.children:
        return [node] * (node in commands)
    inside = {child: _earliest(child, commands) for child in node.children.values()}
    later = dependents_of(node, filter(inside.get, inside))
    return [each for child, found in inside.items() if child not in later for each in found]
