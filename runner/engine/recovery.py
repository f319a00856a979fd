"""Tell whether a failed pass was later made good, and whether by a loop or by a plain retry."""

from typing import Literal

from runner.engine.node import Node
from runner.engine.states import Status
from runner.errors import Code

Recovery = Literal["repaired", "retried"]


def recovery_of(node: Node) -> Recovery | None:
    """Return None unless this pass failed, and the step's latest pass succeeded."""
    latest = _latest(node) if node.status is Status.FAILED else None
    if latest and latest.skip == "if" and _ran_out(node):
        return "retried"  # and then its loop ended by itself
    if not latest or latest.status is not Status.SUCCEEDED:
        return None
    *steps, root = latest.lineage()
    return "repaired" if not root.retries or any(map(_has_looped, steps)) else "retried"


def _ran_out(node: Node) -> bool:
    return node.failure is not None and node.failure["code"] == Code.LOOP_EXHAUSTED


def _latest(node: Node) -> Node | None:
    if node.is_root:
        return node
    parent = _latest(node.parent)
    latest = parent and parent.children.get(node.name)
    return latest if latest and latest.item == node.item else None


def _has_looped(node: Node) -> bool:
    """Whether a loop led to this pass. A retry starts the count anew."""
    if not node.is_step:
        return False
    owner = node.parent.flow.graph.loop_owner.get(node.step.id)
    is_by_another = owner and owner != node.step.id and node.parent.children[owner].turn > 1
    return bool(is_by_another) or node.parent.round > 1
