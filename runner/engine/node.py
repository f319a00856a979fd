"""One pass of one step, as a node in the run's tree."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from runner.engine.events import Attempt, FailedRebuild, GateAnswer, Held, LostJob, NodeKey, Skip
from runner.engine.messages import (
    Artifact,
    Changes,
    Delivered,
    Failure,
    Identity,
    Session,
    Uncommitted,
    Usage,
    Work,
)
from runner.engine.states import OUTCOMES, SETTLED, STOPPED, Status
from runner.language.definition import Mode, Step, Workflow


class Node:
    """The run itself, a step, a fan-out or one of a fan-out's items.

    Facts are written only through `Run.update`. Their defaults sit on the class, so that a node
    holds just those that were set.
    """

    step: Step  # the root has none
    parent: Node  # nor this
    previous: Node | None = None  # the earlier pass of this path
    workflow: Workflow | None = None  # whose steps are its children
    index: int | None = None  # of an item
    is_root = False
    is_fan_out = False
    mode: Mode = "checkout"  # as written or inherited; `work.mode_of` applies the default
    names_workspace = False  # it does, or a step around it
    copy: Node | None = None  # the node that opened the copy that this one is in

    status = Status.PENDING
    failure: Failure | None = None
    timed_out = False
    cut = False  # stopped because what encloses it was over
    skip: Skip | None = None
    stopped_by: Sequence[str] = ()  # the steps whose stop this skipped step passes on
    outputs: Any = None
    end: str | None = None
    ended_by: str | None = None  # the child that reached an end or a break
    turn = 1  # of its own step loop
    round = 1  # of the loop of the workflow that it holds
    item: Any = None
    after: Sequence[int] = ()
    admitted = False  # it has taken one of its fan-out's `max_parallel` places
    to_deliver = False  # its own work is done, and only its delivery is not
    inputs: dict[str, Any] | None = None
    question: str | None = None
    asked = 0.0  # when, so that an answer given earlier is not taken for it
    answer: GateAnswer | None = None
    attempts: Sequence[Attempt] = ()
    started: float | None = None  # on the run's elapsed time
    budget_from = 0
    incoming: Sequence[Work] = ()
    carried: Sequence[Work] = ()  # from the previous turn of a loop
    work: Sequence[Work] | None = None  # what it passes on, where that is not `incoming`
    changes: Changes | None = None
    uncommitted: Uncommitted | None = None  # it has run, and only its commit is left to do
    pr_url: str | None = None
    delivery: Delivered | None = None
    worktree: str | None = None
    session: Session | None = None
    usage: Usage | None = None
    denied: Sequence[str] = ()
    ignored_files: Sequence[str] = ()  # written by its prompt, and on no branch
    masked: Sequence[str] = ()  # the keys whose values were masked in its outputs
    log: str | None = None
    unenforced: Sequence[str] = ()
    artifacts: Sequence[Artifact] = ()
    built_on: str | None = None  # the tip of the copy that it built them in, if it only read that
    lost = False  # a driver lacked them: see rebuilds.py
    failed_rebuild: FailedRebuild | None = None
    losses = 0  # how often its driver lacked the files of other steps
    rebuilds = 0  # how many of its attempts were to build those again
    strays: Sequence[str] = ()  # commits that it reported too late for its branch
    assets: str | None = None
    lost_jobs: Sequence[LostJob] = ()  # of the root or an item: see once.py
    cleared: Sequence[str] = ()  # the lost jobs despite which a person has asked for this pass

    # Of a node that opened a copy.
    tip: str | None = None
    first_from: str | None = None
    pushed: str | None = None  # the tip that origin is known to have
    owner: Identity | None = None
    occupant: str | None = None  # the attempt that was leased in it last

    # Of the root.
    held: Sequence[Held] = ()
    unpushed: dict[str, str] | None = None
    kept: dict[str, str] | None = None  # a ref with work on no branch -> how to get it
    scattered: list[list[NodeKey]] | None = None
    comments: Sequence[str] = ()
    retries = 0

    # Counted by the run as facts are written.
    open_children = 0
    spent = 0
    rebuilding: Node | None = None  # the step whose action its open attempt runs

    def __init__(self, path: str, number: int, order: tuple[int, ...]) -> None:
        self.path = path
        self.number = number
        self.order = order
        self.children: dict[str | int, Node] = {}  # each at its latest pass

    def __repr__(self) -> str:
        return f"<{self.path or 'run'} pass {self.number} {self.status}>"

    @property
    def key(self) -> NodeKey:
        return self.path, self.number

    @property
    def name(self) -> str | int:
        return self.step.id if self.index is None else self.index

    @property
    def title(self) -> str:
        return "the run" if self.is_root else f'step "{self.path}"'

    @property
    def is_step(self) -> bool:
        """Whether it is a member of a workflow's graph, as the root and an item are not."""
        return not self.is_root and self.index is None

    @property
    def is_container(self) -> bool:
        return self.is_fan_out or self.workflow is not None

    @property
    def has_action(self) -> bool:
        """Whether it is leased to a driver."""
        return not self.is_container and self.step.action.is_leased

    @property
    def writes(self) -> bool:
        return self.copy is not None and self.mode in ("new", "continue")

    @property
    def settled(self) -> bool:
        return self.status in SETTLED

    @property
    def stopped(self) -> bool:
        """Whether it holds back its dependents."""
        if self.status is Status.FAILED and self.is_step and self.step.allow_failure:
            return False
        return self.status in STOPPED

    @property
    def fails_parent(self) -> bool:
        return self.stopped and not (self.is_step and self.step.continue_on_failure)

    @property
    def is_required_gate(self) -> bool:
        return self.is_step and self.step.gate is not None and self.step.gate.required

    @property
    def is_tolerated(self) -> bool:
        """Whether it failed under `allow_failure` or `continue_on_failure`."""
        return self.status is Status.FAILED and not self.fails_parent

    @property
    def outcome(self) -> str | None:
        return "timeout" if self.timed_out else OUTCOMES.get(self.status)

    @property
    def are_outputs_read(self) -> bool:
        """Whether an expression reads them as a whole."""
        return ("outputs",) in self._paths_read()

    @property
    def fields_read(self) -> list[str]:
        """The names that expressions read from its outputs."""
        paths = (path for path in self._paths_read() if len(path) == 2)
        return sorted({str(name) for field, name in paths if field == "outputs"})

    @property
    def is_log_read(self) -> bool:
        """Whether an expression reads its log, or that of a step around it."""
        return any(("log",) in each._paths_read() for each in self.lineage())

    def _paths_read(self) -> Collection[tuple[str | int, ...]]:
        return self.parent.flow.paths_read.get(self.step.id, ()) if self.is_step else ()

    @property
    def is_current(self) -> bool:
        return all(n.is_root or n.parent.children[n.name] is n for n in self.lineage())

    @property
    def open_attempt(self) -> Attempt | None:
        last = self.attempts[-1] if self.attempts else None
        return last if last and last["state"] == "open" else None

    @property
    def flow(self) -> Workflow:
        """`workflow`, where the caller knows that there is one."""
        assert self.workflow is not None
        return self.workflow

    def stored_work(self) -> list[Work]:
        """The commits of other steps that its own facts name."""
        inherited = not self.is_root and self.incoming is self.parent.incoming
        return [*(() if inherited else self.incoming), *self.carried, *(self.work or ())]

    def lineage(self) -> Iterator[Node]:
        """This node, then all that encloses it, ending with the root."""
        node = self
        while not node.is_root:
            yield node
            node = node.parent
        yield node

    def descendants(self) -> Iterator[Node]:
        for child in self.children.values():
            yield child
            if child.children:
                yield from child.descendants()

    def passes(self) -> list[Node]:
        """Every pass of this path up to this one, oldest first."""
        found: list[Node] = []
        node: Node | None = self
        while node:
            found.append(node)
            node = node.previous
        return found[::-1]
