"""A stored run as a case sees it: as if each step that was retried had done so the first time."""

from collections.abc import Sequence

from runner.engine import history
from runner.engine.node import Node


class PastRun:
    def __init__(self, lines: Sequence[str]) -> None:
        self.run = history.load(lines)
        self.first_retry: int | None = None  # its line in the history
        self.settled_at: dict[Node, int] = {}  # likewise
        replaced: set[Node] = set()
        for event in history.parse_events(lines[1:]):
            is_retry = history.is_retry(event)
            for key, creation, facts in event["nodes"]:
                node = self.run.nodes[key]
                if "status" in facts:
                    self.settled_at[node] = event["n"]
                earlier = node.previous if is_retry and creation else None
                if earlier and earlier.parent is node.parent:
                    replaced.add(earlier)
            if is_retry and self.first_retry is None:
                self.first_retry = event["n"]
        self.passes: dict[str, list[Node]] = {}  # by path
        for node in self.run.nodes.values():
            if replaced.isdisjoint(node.lineage()):
                self.passes.setdefault(node.path, []).append(node)

    def twin_of(self, played: Node) -> Node | None:
        """Return the pass that has the place of one in a case."""
        passes = self.passes.get(played.path, [])
        return passes[played.number - 1] if played.number <= len(passes) else None
