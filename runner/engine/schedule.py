"""What the engine has left to look at. All of it follows from the tree, so none of it is stored."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Container
from heapq import heappop, heappush
from itertools import count
from typing import Any

from runner.engine.events import Held
from runner.engine.node import Node

_Heap = list[tuple[tuple[int, ...], int, Node]]


class ReadyQueue:
    """Steps that wait for a driver, in file order.

    A step that was passed over is set aside, so that a later call does not look at it again.
    """

    def __init__(self) -> None:
        self.members: set[Node] = set()
        self.held: dict[Node, Held] = {}
        self.profile: object = None  # for which `held` was worked out
        self._main: _Heap = []
        self._by_copy: dict[Node, _Heap] = {}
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

    def pop(self, busy: Container[Node], copy_of: Callable[[Node], Node | None]) -> Node | None:
        """The first step whose copy is not `busy`. The caller leases, holds or fails it."""
        while True:
            heaps = [heap for copy, heap in self._by_copy.items() if copy not in busy]
            if self._main:
                heaps.append(self._main)
            if not heaps:
                return None
            heap = min(heaps, key=lambda each: each[0])
            entry = heappop(heap)
            node = entry[2]
            copy = copy_of(node)
            if not heap and heap is not self._main:
                self._by_copy = {copy: rest for copy, rest in self._by_copy.items() if rest}
            if node not in self.members or node in self.held:
                continue
            if copy is None or copy not in busy:
                return node
            heappush(self._by_copy.setdefault(copy, []), entry)


class FanOutQueue:
    """A fan-out's items: who waits for whom, who waits for room, and who has it."""

    def __init__(self, followers: dict[int, list[int]]) -> None:
        self.followers = followers
        self.eligible: list[int] = []  # a heap
        self.active: set[Node] = set()


class Schedule:
    def __init__(self) -> None:
        self.stale = False
        self.agenda: deque[Node] = deque()
        self.cursors: dict[Node, int] = {}  # how many of a step's waits have settled
        self.ready = ReadyQueue()
        self.slots: dict[Node, FanOutQueue] = {}
        self.paused: set[Node] = set()  # open items that wait for room in their fan-out
        self.reached: dict[Node, list[Node]] = {}  # a workflow -> its steps that end or break it
        self.opened: set[Node] = set()  # during this settling
        self.optional_gates: deque[Node] = deque()
        self.deadlines: list[tuple[float, int, Node]] = []  # a heap
        self.ties = count()

        # Worked out once, since every item of a fan-out may ask for the same.
        self.results: dict[Node, dict[str, Any]] = {}  # a fan-out's `results` and `branches`
        self.guarded_secrets: frozenset[str] | None = None
        self.builders: dict[int, dict[str, frozenset[str]]] = {}  # by the id() of a workflow
        self.contents: dict[tuple[int, object], bool] = {}  # the same, and a test of its steps
        self.dependents: dict[tuple[int, str], set[str]] = {}  # the same, and a step's id
        self.agent_work: dict[int, tuple[object, bool]] = {}  # by the id() of a list of work
