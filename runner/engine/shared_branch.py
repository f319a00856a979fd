"""`deliver` on a step that continues an enclosing step's branch.

The step delivers from a branch of its own name, set to the shared branch's tip when the step
finishes. So later commits reach the pull request only through another delivery, with its checks.
"""

from runner.engine.node import Node
from runner.engine.run import Run


def shares_branch(node: Node) -> bool:
    """Whether the node delivers a branch that another node opened."""
    is_inside = node.writes and node.branch_node is not node and not node.is_fan_out
    return is_inside and node.step.deliver is not None


def mark_delivery(run: Run, node: Node) -> None:
    """Record what a step that has just finished its work is to deliver."""
    branch_node = node.branch_node
    if shares_branch(node) and branch_node and branch_node.tip and branch_node.first_from:
        tip = node.changes["to"] if node.changes else branch_node.tip
        run.update(node, tip=tip, first_from=branch_node.first_from)


def deliveries_before(run: Run, node: Node) -> list[Node]:
    """Return the steps that set out to deliver this node's branch before it, latest first."""
    marked = run.shared_deliveries.get(node.branch_node or node, [])
    return (marked[: marked.index(node)] if node in marked else marked)[::-1]


def overtaken_by(run: Run, node: Node) -> Node | None:
    """Return a later step that has delivered this one's commits with its own."""
    marked = run.shared_deliveries.get(node.branch_node or node, [])
    later = marked[marked.index(node) + 1 :] if node in marked else []
    return next((each for each in later if each.was_delivered), None)


def is_all_delivered(run: Run, branch_node: Node) -> bool:
    """Whether a step inside it has delivered the branch as it is now."""
    marked = run.shared_deliveries.get(branch_node, ())
    return any(each.was_delivered and each.tip == branch_node.tip for each in marked)
