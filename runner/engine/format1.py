"""Handle refusals in format 1 runs, whose rules let later steps continue after a refusal.

Steps that have finished are accepted as they are. Unfinished ones follow the current rules.
"""

from runner.engine import transitions
from runner.engine.node import Node
from runner.engine.refusals import is_refused, refusals_before
from runner.engine.run import Run
from runner.engine.skip_rules import unread_refusals
from runner.engine.states import Status
from runner.errors import Code


def follows_old_refusal_rules(run: Run, node: Node) -> bool:
    """Whether format 1's rules may have decided this node differently from the current ones."""
    if run.header["format"] > 1:
        return False
    return is_refused(run, node) or (node.is_step and bool(refusals_before(run, node)))


def withdraw_refused(run: Run) -> None:
    """Skip each started step that a refusal blocks. The normal rules cover pending steps."""
    if run.header["format"] > 1 or not run.refusals:
        return
    for node in list(run.root.descendants()):
        if node.status is Status.DELIVERING and is_refused(run, node):
            run.update(node, to_deliver=False)
            transitions.refuse(run, node)
        elif node.status in (Status.WAITING, Status.RUNNING, Status.DELIVERING) and (
            stops := node.is_step and unread_refusals(run, node)
        ):
            cause = transitions.failure(Code.CANCELLED, "It was refused.")
            transitions.cut_children(run, node, cause)
            run.update(node, to_deliver=False)
            transitions.skip(run, node, "stop", stops)
