"""`Node`: one pass of a step or item in the run's tree, with its stored facts."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from runner.engine.events import (
    Attempt,
    FailedRebuild,
    GateAnswer,
    Held,
    LostJob,
    NodeChanges,
    NodeKey,
    Parked,
    PendingOutcome,
    Quota,
    Reused,
    Score,
    Skip,
)
from runner.engine.messages import (
    Artifact,
    Changes,
    Delivered,
    Failure,
    Identity,
    Limit,
    Memory,
    RunFiles,
    Session,
    Uncommitted,
    Usage,
    Watched,
    Work,
)
from runner.engine.spending import Cost, to_dollars
from runner.engine.states import OUTCOMES, SETTLED, STOPPED, Status
from runner.language.definition import Mode, Step, Workflow


class Node:
    """The run itself, a step, a fan-out or one of a fan-out's items.

    Facts (the fields of `NodeChanges`) are written only by `Run`. Their defaults are class
    attributes, so that a node takes memory only for those that were set.
    """

    step: Step  # the root's is one that only runs the workflow
    parent: Node  # not set on the root
    previous: Node | None = None  # the earlier pass of this path
    workflow: Workflow | None = None  # the workflow whose steps are its children
    index: int | None = None  # an item's position in its fan-out
    is_root = False
    is_fan_out = False
    mode: Mode = "checkout"  # as written or inherited; `lineage.mode_of` applies the default
    names_workspace = False  # it or an enclosing step sets `workspace`
    branch_node: Node | None = (
        None  # the branch node: the nearest one, from here up, with mode `new`
    )

    status = Status.PENDING
    failure: Failure | None = None
    timed_out = False
    cut = False  # stopped or skipped because its parent finished or its pass was replaced
    skip: Skip | None = None
    stopped_by: Sequence[str] = ()  # if skipped, the stopped or refused steps that caused it
    outputs: Any = None
    end: str | None = None
    ended_by: str | None = None  # the child that reached an end or a break
    turn = 1  # the iteration of the step's own `loop`
    round = 1  # the iteration of its workflow's `loop`
    item: Any = None
    after: Sequence[int] = ()
    admitted = False  # an item that has been given a `max_parallel` slot
    to_deliver = False  # its work is done, but its delivery is not
    inputs: dict[str, Any] | None = None
    question: str | None = None
    asked = 0.0  # when the gate opened, so that an older answer is not accepted for it
    answer: GateAnswer | None = None
    parked: Parked | None = None  # it stays when the step is woken; see parking.py
    quota: Quota | None = None
    watched: Watched | None = None
    attempts: Sequence[Attempt] = ()
    started: float | None = None  # the value of `Run.elapsed` at which its timeout started
    budget_from = 0  # the value of `spent` at which its budget started
    cost_from = 0  # and that of `cost`
    incoming: Sequence[Work] = ()  # the commits that it builds on
    carried: Sequence[Work] = ()  # commits from the previous iteration of a loop
    work: Sequence[Work] | None = None  # the commits that it passes on, if not `incoming`
    changes: Changes | None = None
    uncommitted: Uncommitted | None = None  # it has run, and only its commit is left to do
    pr_url: str | None = None
    delivery: Delivered | None = None
    posts: Sequence[str] = ()  # names the comments, reviews and issues that it began to create
    worktree: str | None = None
    session: Session | None = None
    replaces: Sequence[str] = ()  # the sessions that its own is a copy of; see sessions.py
    ending: Limit | None = None  # its agent has to stop, having reached this; see end_turn.py
    limit: Limit | None = None  # the limit that its last report shows it to have reached
    usage: Usage | None = None  # the sum over its attempts
    denied: Sequence[str] = ()
    ignored_files: Sequence[str] = ()  # files that its prompt wrote and git ignores
    written: Sequence[str] = ()  # paths in the checkout that changed under its `writes`
    masked: Sequence[str] = ()  # the secrets that were masked in its outputs
    log: str | None = None
    unenforced: Sequence[str] = ()
    artifacts: Sequence[Artifact] = ()
    run_files: Sequence[RunFiles] = ()  # on the root: what changed between Baton's drivers
    built_on: str | None = None  # the tip at which a read-only step built its artifacts
    lost = False  # a driver could not find its artifacts; see rebuilds.py
    failed_rebuild: FailedRebuild | None = None
    losses = 0  # how often its driver could not find other steps' artifacts
    rebuilds = 0  # how many of its attempts were rebuilds
    strays: Sequence[str] = ()  # commits that it reported too late for its branch
    assets: str | None = None
    prompt: str | None = None  # as it was leased; kept only for a scorer
    scores: Sequence[Score] = ()  # at most one for each scorer
    lost_jobs: Sequence[LostJob] = ()  # on the root or an item: jobs that may have run its steps
    cleared: Sequence[str] = ()  # ids of lost jobs that a retry of this step has overridden

    reused: Reused | None = None
    fingerprint: str | None = None  # in a rerun, if an earlier run's step had the same

    # Facts of a branch node.
    tip: str | None = None
    first_from: str | None = None  # the commit that the branch started from
    pushed: str | None = None  # the tip that origin is known to have
    owner: Identity | None = None  # the driver that has the worktree
    occupant: str | None = None  # the latest attempt that was leased in the worktree

    # Facts of the root.
    held: Sequence[Held] = ()
    unpushed: dict[str, str] | None = None
    kept: dict[str, str] | None = None  # a ref with commits on no branch -> how to fetch it
    scattered: list[list[NodeKey]] | None = None
    comments: Sequence[str] = ()
    retries = 0
    memory: Memory | None = None
    pending_outcome: PendingOutcome | None = None  # see teardown.py

    # Derived by `Run` as facts are written.
    open_children = 0
    spent = 0  # tokens, including those of all its descendants
    cost = 0  # likewise, in the units of spending.py
    unknown_costs = 0  # how many of those steps have used something that `cost` leaves out
    rebuilding: Node | None = None  # the builder, while its open attempt is a rebuild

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
    def step_path(self) -> str:
        """Its path without item indexes, which every item of a fan-out shares."""
        return ".".join(each.step.id for each in reversed(list(self.lineage())) if each.is_step)

    @property
    def title(self) -> str:
        return "the run" if self.is_root else f'step "{self.path}"'

    @property
    def is_step(self) -> bool:
        """Whether it is a step of a workflow, rather than the root or an item."""
        return not self.is_root and self.index is None

    @property
    def is_finally(self) -> bool:
        return self.step.is_finally

    @property
    def is_past_allowance(self) -> bool:
        """Whether it is, or is inside, a workflow step that has used up its `on_limit`."""
        return any(each.ending and each.workflow for each in self.lineage())

    @property
    def was_delivered(self) -> bool:
        return bool(self.pr_url or (self.delivery and self.delivery["result"] == "pushed"))

    @property
    def is_container(self) -> bool:
        return self.is_fan_out or self.workflow is not None

    @property
    def has_action(self) -> bool:
        """Whether it has an action that a driver must run."""
        return not self.is_container and self.step.action.is_leased

    @property
    def writes(self) -> bool:
        return self.branch_node is not None and self.mode in ("new", "continue")

    @property
    def settled(self) -> bool:
        return self.status in SETTLED

    @property
    def stopped(self) -> bool:
        """Whether it failed or was cancelled in a way that blocks its dependents."""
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
    def estimate(self) -> Cost:
        """Its cost in dollars, including that of all its descendants."""
        is_unknown = self.unknown_costs and not self.cost
        return Cost(None if is_unknown else to_dollars(self.cost), not self.unknown_costs)

    @property
    def are_outputs_read(self) -> bool:
        """Whether an expression reads its `outputs` as a whole."""
        return ("outputs",) in self._paths_read()

    @property
    def fields_read(self) -> list[str]:
        """The fields of its `outputs` that expressions read."""
        paths = (path for path in self._paths_read() if len(path) == 2)
        return sorted({str(name) for field, name in paths if field == "outputs"})

    @property
    def is_log_read(self) -> bool:
        """Whether an expression reads its log, or that of an enclosing step."""
        readers = {("log",), ("failure",), ("failure", "message")}
        return any(not readers.isdisjoint(each._paths_read()) for each in self.lineage())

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
        """`workflow`, for callers that know it is set."""
        assert self.workflow is not None
        return self.workflow

    def fresh_budget(self) -> NodeChanges:
        """Return the facts that make its budget count from now on."""
        facts = NodeChanges(budget_from=self.spent)
        if self.cost != self.cost_from:
            facts["cost_from"] = self.cost
        return facts

    def stored_work(self) -> list[Work]:
        """Return the other steps' commits that are stored on this node rather than inherited."""
        inherited = not self.is_root and self.incoming is self.parent.incoming
        return [*(() if inherited else self.incoming), *self.carried, *(self.work or ())]

    def lineage(self) -> Iterator[Node]:
        """Yield this node and then its ancestors, ending with the root."""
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
        """Return every pass of this path up to this one, oldest first."""
        found: list[Node] = []
        node: Node | None = self
        while node:
            found.append(node)
            node = node.previous
        return found[::-1]
