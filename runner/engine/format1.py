"""Refusals in a run that 1.0 stored, whose rules let steps go on after one.

What such a run has done stands. What it has only begun is brought under today's rules.
"""

from runner.engine import transitions
from runner.engine.node import Node
from runner.engine.refusals import is_refused, refusals_before
from runner.engine.run import Run
from runner.engine.skip_rules import unread_refusals
from runner.engine.states import Status
from runner.errors import Code


def follows_old_refusal_rules(run: Run, node: Node) -> bool:
    """Whether 1.0 may have decided it otherwise than today's rules would."""
    if run.header["format"] > 1:
        return False
    return is_refused(run, node) or (node.is_step and bool(refusals_before(run, node)))


def withdraw_refused(run: Run) -> None:
    """Skip each open step that a refusal stops. One that is still to be decided needs no help."""
    if run.header["format"] > 1 or not run.refusals:
        return
    for node in list(run.root.descendants()):
        if node.status is Status.DELIVERING and is_refused(run, node):
            run.update(node, to_deliver=False)
            transitions.refuse(run, node)
        elif node.status in (Status.WAITING, Status.RUNNING, Status.DELIVERING) and (
            stops := node.is_step and unread_refusals(run, node)
        ):
            transitions.cut_children(
                run, node, transitions.failure(Code.CANCELLED, "It was refused.")
            )
            run.update(node, to_deliver=False)
            transitions.skip(run, node, "stop", stops)
