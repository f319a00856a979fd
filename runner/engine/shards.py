"""Divide fan-out items among parallel CI jobs (shards), and merge their results."""

from collections.abc import Container, Iterable
from heapq import heappop, heappush

from runner.engine import limits
from runner.engine.advance import advance, expire_and_advance, reschedule
from runner.engine.events import HistoryEvent, LostJob, NodeKey
from runner.engine.integrity import check_nodes
from runner.engine.node import Node
from runner.engine.once import record_lost_job
from runner.engine.run import Run
from runner.errors import BatonError, Code


def scattered_item(node: Node) -> Node | None:
    """Return the outermost item around the node, unless it shares a worktree with other items."""
    items = [each for each in node.lineage() if each.index is not None]
    if not items:
        return None
    item = items[-1]
    return item if item.branch_node in (None, item) or item.mode == "checkout" else None


def scatter(run: Run) -> int:
    """Record the open items for sharding, grouping those linked by `after`. Return the count."""
    groups: list[list[NodeKey]] = []
    for node in run.root.descendants():
        if node.is_fan_out and not node.settled:
            items = [item for item in node.children.values() if not item.settled]
            if items and scattered_item(items[0]) is items[0]:
                groups += _group_by_after(items)
    run.update(run.root, scattered=groups)
    return len(groups)


def take_share(run: Run, shard: int, shards: int) -> None:
    """Restrict this `Run` to one shard's items and its part of each budget. Shards count from 1."""
    run.share = set(current_items(run, shard, shards))
    for scope in {each for item in run.share for each in item.parent.lineage()}:
        if left := limits.own_budget_left(run, scope):
            run.budget_shares[scope] = {
                unit: limits.used(scope, unit) + amount // shards for unit, amount in left.items()
            }
    reschedule(run)
    advance(run)


def take_empty_share(run: Run) -> None:
    """Give this shard no items, because it started after the merge."""
    run.share = set()
    reschedule(run)


def current_items(run: Run, shard: int, shards: int) -> list[Node]:
    """Return a shard's items at their latest passes, since a retry may have started new ones."""
    items = (item.parent.children[item.name] for item in _share(run, shard, shards))
    return sorted(items, key=lambda item: item.order)


def remove_from_share(run: Run, scope: Node) -> None:
    """Remove the items at or beneath `scope` from this shard's share."""
    share = run.share or ()
    run.share = {item for item in share if all(n.path != scope.path for n in item.lineage())}
    reschedule(run)


def merge_shard(run: Run, shard: int, shards: int, events: Iterable[HistoryEvent]) -> set[Node]:
    """Adopt a shard's patches to its own items, and return those items.

    An item that was cancelled meanwhile stays cancelled. Call `close_scatter` after the last shard.
    """
    share = {item for item in _share(run, shard, shards) if not item.settled}
    for event in events:
        run.elapsed = max(run.elapsed, event["elapsed"])
        for patch in event["nodes"]:
            key, creation, _ = patch
            node = run.nodes.get(creation[0] if creation else key)
            if node and not share.isdisjoint(node.lineage()):
                run.adopt(patch)
            elif node and creation and node.children.get(creation[1]) in share:  # a retried item
                run.adopt(patch)
                share.add(run.nodes[key])
    return share


def close_scatter(run: Run, merged: Container[Node] = ()) -> None:
    """Continue as a single job. Items that were not `merged` run here, except for `once` steps.

    Raises ValueError if the merged state is inconsistent.
    """
    check_nodes(run, run.nodes.values())
    fan_outs = {run.nodes[group[0]].parent for group in run.root.scattered or ()}
    missing = (item for item in current_items(run, 1, 1) if item not in merged)
    why = "It was shared out to a shard whose results were not merged"
    record_lost_job(run, missing, LostJob(id=f"merge {run.revision}", why=why))
    run.update(run.root, scattered=None)
    reschedule(run)
    for fan_out in sorted(fan_outs, key=lambda node: node.order):
        limits.enforce_budgets(run, fan_out)
    expire_and_advance(run)


def _share(run: Run, shard: int, shards: int) -> set[Node]:
    if run.root.scattered is None:
        message = "This run has not been scattered. Run a job with --scatter before its shards."
        raise BatonError(Code.INVALID_STATE, message)
    share: set[Node] = set()
    loads = [(0, number) for number in range(1, shards + 1)]
    for group in sorted(run.root.scattered, key=len, reverse=True):
        load, number = heappop(loads)
        heappush(loads, (load + len(group), number))
        if number == shard:
            share.update(run.nodes[key] for key in group)
    return share


def _group_by_after(items: list[Node]) -> list[list[NodeKey]]:
    leader = {item.order[-1]: item.order[-1] for item in items}

    def find(index: int) -> int:
        while leader[index] != index:
            leader[index] = leader[leader[index]]
            index = leader[index]
        return index

    for item in items:
        for earlier in item.after:
            if earlier in leader:
                leader[find(item.order[-1])] = find(earlier)
    groups: dict[int, list[NodeKey]] = {}
    for item in items:
        groups.setdefault(find(item.order[-1]), []).append(item.key)
    return list(groups.values())
