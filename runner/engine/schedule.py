"""The engine's work queues and caches. They are derived from the tree, and never stored."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Container
from heapq import heappop, heappush
from itertools import count
from typing import TYPE_CHECKING, Any

from runner.engine.events import Held
from runner.engine.node import Node

if TYPE_CHECKING:
    from runner.engine.reuse import Reuser

_Heap = list[tuple[tuple[int, ...], int, Node]]


class ReadyQueue:
    """The steps that are ready to be leased, in file order.

    Steps that are held, or whose worktree is busy, are set aside so that each `pop` does not
    examine them again.
    """

    def __init__(self) -> None:
        self.members: set[Node] = set()
        self.held: dict[Node, Held] = {}
        self.profile: object = None  # the driver profile that `held` applies to
        self._main: _Heap = []
        self._by_branch: dict[Node, _Heap] = {}
        self._ties = count()

    def add(self, node: Node) -> None:
        self.members.add(node)
        heappush(self._main, (node.order, next(self._ties), node))

    def discard(self, node: Node) -> None:
        self.members.discard(node)
        self.held.pop(node, None)

    def reconsider(self) -> None:
        held, self.held = self.held, {}
        for node in held:
            self.add(node)

    def pop(self, busy: Container[Node], branch_of: Callable[[Node], Node | None]) -> Node | None:
        """Pop the first step whose worktree is not `busy`. The caller leases, holds or fails it."""
        while True:
            heaps = [heap for key, heap in self._by_branch.items() if key not in busy]
            if self._main:
                heaps.append(self._main)
            if not heaps:
                return None
            heap = min(heaps, key=lambda each: each[0])
            entry = heappop(heap)
            node = entry[2]
            branch_node = branch_of(node)
            if not heap and heap is not self._main:
                self._by_branch = {
                    branch_node: rest for branch_node, rest in self._by_branch.items() if rest
                }
            if node not in self.members or node in self.held:
                continue
            if branch_node is None or branch_node not in busy:
                return node
            heappush(self._by_branch.setdefault(branch_node, []), entry)


class FanOutQueue:
    """A fan-out's items: their dependents, those waiting for a slot, and those that have one."""

    def __init__(self, followers: dict[int, list[int]]) -> None:
        self.followers = followers
        self.eligible: list[int] = []  # a heap
        self.active: set[Node] = set()


class Schedule:
    def __init__(self) -> None:
        self.stale = False  # events were replayed, so the schedule must be recomputed
        self.agenda: deque[Node] = deque()  # the nodes to visit
        self.cursors: dict[Node, int] = {}  # how many of a step's waits have settled
        self.ready = ReadyQueue()
        self.slots: dict[Node, FanOutQueue] = {}
        self.paused: set[Node] = set()  # reopened items that wait for a slot
        self.ends: dict[Node, list[Node]] = {}  # workflow -> steps that end or break it
        self.opened: set[Node] = set()  # workflows and fan-outs opened in the current advance
        self.optional_gates: deque[Node] = deque()
        self.deadlines: list[tuple[float, int, Node]] = []  # a heap
        self.ties = count()
        self.reuser: Reuser | None = None  # in a rerun

        # Caches, since every item of a fan-out may need the same value.
        self.results: dict[Node, dict[str, Any]] = {}  # a fan-out's `results` and `branches`
        self.guarded_secrets: frozenset[str] | None = None
        self.builders: dict[int, dict[str, frozenset[str]]] = {}  # by the id() of a workflow
        self.contents: dict[tuple[int, object], bool] = {}  # by that id and a step predicate
        self.dependents: dict[tuple[int, str], set[str]] = {}  # by that id and a step's id
        self.agent_work: dict[int, tuple[object, bool]] = {}  # by the id() of a list of work
