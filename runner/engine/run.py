"""`Run`: the tree of nodes, its indexes and journal, and the names of its branches."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable
from typing import Any, Unpack

from runner.engine.events import (
    Attempt,
    HistoryEvent,
    NodeChanges,
    NodeCreation,
    NodeKey,
    Patch,
    RunHeader,
    UsageLimit,
)
from runner.engine.messages import Identity
from runner.engine.node import Node
from runner.engine.schedule import Schedule
from runner.engine.spending import Unit, cost_in, has_unknown_cost
from runner.engine.states import SETTLED, TRANSITIONS, Status
from runner.errors import BatonError, Code
from runner.language.definition import RUN_BRANCH, Definitions, Step, WorkflowAction, step_mode

# Stored runs have these kinds of Baton's own drivers. Any other has the prefix.
_BARE_KINDS = frozenset({"local", "github", "gitlab", "generic"})
_KIND_PREFIX = "baton:"

# Given a node, a field of `steps.ID` and its stored value, returns what a test case knows of it.
AssumedField = Callable[[Node, str, Any], Any]


def built_in_kind(name: str) -> str:
    """The `kind` for one of Baton's own drivers, which no outside driver may take."""
    return name if name in _BARE_KINDS else _KIND_PREFIX + name


def is_built_in(driver: Identity) -> bool:
    return driver["kind"] in _BARE_KINDS or driver["kind"].startswith(_KIND_PREFIX)


class Run:
    def __init__(self, header: RunHeader, definitions: Definitions) -> None:
        self.header = header
        self.id = header["run"]
        self.base = header["base"]
        self.definitions = definitions
        origin = header["origin"]
        self.config_commit = origin.get("config")  # set if the base is a pull request's head
        self.is_fork = origin.get("fork", False)
        self.is_open_to_outsiders = origin.get("open_to_outsiders", False) or self.is_fork
        self.revision = 1  # the number of lines in the history
        self.now = header["at"]
        self.elapsed = 0.0
        self.ended_at: float | None = None  # when the root settled, unless a retry has reopened it

        self.root = Node("", 1, ())
        self.root.is_root = True
        self.root.workflow = definitions.workflows[definitions.name]
        self.root.inputs = header["inputs"]
        self.root.step = Step("", 0, (), WorkflowAction(definitions.name))
        if self.root.flow.opens_branch:
            self.root.mode, self.root.names_workspace = "new", True
            self.root.branch_node = self.root
        self.nodes: dict[NodeKey, Node] = {self.root.key: self.root}
        self.latest: dict[str, Node] = {}
        self.attempts: dict[str, Node] = {}
        self.leased: dict[str, Node] = {}  # by the id of an open attempt
        self.draining: dict[str, Node] = {}  # by the id of a cancelled attempt yet to be reported
        self.gates: dict[Node, None] = {}  # the waiting gates, as an ordered set
        self.parked: dict[Node, None] = {}  # the other waiting steps
        self.waits: dict[Node, None] = {}  # every pass of a `wait` that a driver has reported on
        # Gates whose last answer is no, indexed under their own path and each ancestor's.
        self.refusals: dict[str, dict[str, Node]] = {}
        self.scored_at: dict[tuple[Node, str], float] = {}  # by pass and scorer
        self.has_artifacts = False
        self.run_dir_users: dict[Node, None] = {}  # the nodes with `run_files`
        self.lost: set[Node] = set()  # the steps whose artifacts are lost
        self.strays: dict[str, None] = {}  # reported commits that are on no branch
        self.masked_secrets: set[str] = set()  # the secrets masked in any step's outputs
        self.paths_with_sessions: set[str] = set()
        self.session_writers: dict[str | None, Node] = {}  # in a rerun: the last one, by handle
        self.replaced_sessions: dict[str, Node] = {}  # a session -> the step that has its copy
        # By tool and model: the latest end of a usage limit, and the step that met it.
        self.usage_limits: dict[tuple[str | None, str | None], tuple[Node, UsageLimit]] = {}
        self.branch_nodes: dict[str, Node] = {}  # branch name -> its node, once it has a tip
        self.shared_deliveries: dict[Node, list[Node]] = {}  # by branch node: see shared_branch.py

        # Never stored: recomputed after a load, or set by a driver or a dry run.
        self.schedule = Schedule()
        self.share: set[Node] | None = None  # in a shard, the items that it works on
        self.budget_shares: dict[Node, dict[Unit, int]] = {}
        self.is_dry_run = False
        self.assumed_field: AssumedField | None = None  # set in the dry run of a test case
        self.checkout_is_base = False  # the driver found the checkout clean and at the base
        self.assumed_true: dict[Node, str] = {}  # in a dry run, each `if` that was assumed true
        self.assumed_false: dict[
            Node, str
        ] = {}  # and each `while` or `break` that was assumed false
        # From the audit before each retry: the violations, and the decisions that passed.
        self.violations: dict[str, None] = {}
        self.audited: set[tuple[Node, bool, tuple[str, ...], int]] = set()

        self._journal: dict[Node, Patch] = {}

    def find(self, path: str) -> Node:
        if path not in self.latest:
            raise BatonError(
                Code.STEP_NOT_FOUND,
                f'Run {self.id} has no step "{path}". `baton status {self.id}` lists its steps.',
            )
        return self.latest[path]

    def branch(self, node: Node) -> str:
        return branch_name(self.id, node.path, node.number)

    def add(self, parent: Node, name: str | int, **facts: Unpack[NodeChanges]) -> Node:
        """Create the next pass of a step or item, replacing any earlier one in the tree."""
        node = self._create(parent, name)
        self._journal[node] = (node.key, (parent.key, name), facts)
        self._write(node, facts)
        return node

    def update(self, node: Node, **facts: Unpack[NodeChanges]) -> None:
        if not facts:
            return
        status = facts.get("status", node.status)
        assert status is node.status or status in TRANSITIONS[node.status], (node, status)
        self._record(node, None, facts)

    def update_attempt(self, node: Node, attempt: Attempt) -> None:
        others = [attempt if each["id"] == attempt["id"] else each for each in node.attempts]
        self.update(node, attempts=others)

    def adopt(self, patch: Patch) -> None:
        """Apply a patch from a shard's history, as part of the current operation."""
        key, creation, facts = patch
        self._record(self._locate(key, creation), creation, facts)

    def end_operation(self, operation: str) -> HistoryEvent | None:
        """End the current operation, and return its history event if it changed anything."""
        if not self._journal:
            return None
        patches = list(self._journal.values())
        self._journal = {}
        event = HistoryEvent(
            n=self.revision, op=operation, at=self.now, elapsed=self.elapsed, nodes=patches
        )
        self.revision += 1
        return event

    def replay(self, event: HistoryEvent) -> None:
        """Apply a stored event. No rule is evaluated, so every release loads the same state."""
        if event["n"] != self.revision:
            raise ValueError(f"line {self.revision} of its history is numbered {event['n']}")
        self.now, self.elapsed = event["at"], event["elapsed"]
        for key, creation, facts in event["nodes"]:
            self._write(self._locate(key, creation), facts)
        self.revision += 1
        self.schedule.stale = True

    def _locate(self, key: NodeKey, creation: NodeCreation | None) -> Node:
        if creation is None:
            return self.nodes[key]
        node = self._create(self.nodes[creation[0]], creation[1])
        if node.key != key:
            raise ValueError(f"its history names {key} where {node.key} belongs")
        return node

    def _record(self, node: Node, creation: NodeCreation | None, facts: NodeChanges) -> None:
        if node in self._journal:
            self._journal[node][2].update(facts)
        else:
            self._journal[node] = (node.key, creation, facts)
        self._write(node, facts)

    def _create(self, parent: Node, name: str | int) -> Node:
        if isinstance(name, int):
            if not parent.is_fan_out:
                raise ValueError(f"{parent.title} has no items")
            step, path, position = parent.step, f"{parent.path}[{name}]", name
        else:
            step = parent.flow.steps[name]
            path, position = name if parent.is_root else f"{parent.path}.{name}", step.position
        previous = self.latest.get(path)
        node = Node(path, previous.number + 1 if previous else 1, (*parent.order, position))
        node.step, node.parent = step, parent
        if parent.incoming:
            node.incoming = parent.incoming  # shared; stored only if it later differs
        if previous:
            node.previous = previous
        if isinstance(name, int):
            node.index = name
        self._set_structure(node)
        parent.children[name] = self.latest[path] = self.nodes[node.key] = node
        parent.open_children += 1
        return node

    def _set_structure(self, node: Node) -> None:
        step, parent = node.step, node.parent
        child = self.definitions.child_of(step)
        mode = step_mode(step, parent.mode if parent.names_workspace else None, child)
        node.mode = parent.mode if parent.is_fan_out else mode or "checkout"
        if step.workspace or parent.names_workspace or node.mode == "new":
            node.names_workspace = True
        if step.for_each and node.index is None:
            node.is_fan_out = True
        elif child:
            node.workflow = child
        if node.mode == "new" and not node.is_fan_out:
            node.branch_node = node
        elif not step.reads_base:
            node.branch_node = parent.branch_node

    def _write(self, node: Node, facts: NodeChanges) -> None:
        if node.answer and facts.get("answer", node.answer) != node.answer:
            raise ValueError(f"the answer at {node.title} was changed")
        if "status" in facts:
            self._index_status(node, facts["status"], bool(facts.get("parked", node.parked)))
        if "attempts" in facts:
            self._index_attempts(node, facts["attempts"])
        if "answer" in facts:
            self._index_answer(node, facts["answer"]["choice"])
        if "usage" in facts or "attempts" in facts:
            self._index_cost(node, facts)
        for score in facts.get("scores", ()):
            if score not in node.scores:
                self.scored_at[node, score["scorer"]] = self.now
        self._index_results(node, facts)
        self._index_usage_limits(node, facts)
        for name, value in facts.items():
            setattr(node, name, value)

    def _index_cost(self, node: Node, facts: NodeChanges) -> None:
        usage, attempts = facts.get("usage", node.usage), facts.get("attempts", node.attempts)
        added = cost_in(usage) - cost_in(node.usage)
        unknown = has_unknown_cost(usage, attempts) - has_unknown_cost(node.usage, node.attempts)
        if added or unknown:
            for scope in node.lineage():
                scope.cost += added
                scope.unknown_costs += unknown

    def _index_results(self, node: Node, facts: NodeChanges) -> None:
        if "watched" in facts:
            self.waits[node] = None
        if "session" in facts:
            self.paths_with_sessions.add(node.path)
            if "rerun" in self.header:
                self.session_writers[facts["session"].get("handle")] = node
        for session in facts.get("replaces", ()):
            self.replaced_sessions.setdefault(session, node)
        if "artifacts" in facts:
            self.has_artifacts = True
        if "run_files" in facts:
            self.run_dir_users[node] = None
        if "lost" in facts:
            (self.lost.add if facts["lost"] else self.lost.discard)(node)
        if "strays" in facts:
            self.strays.update(dict.fromkeys(facts["strays"]))
        if "masked" in facts:
            self.masked_secrets.update(facts["masked"])
        if "tip" in facts:
            self.branch_nodes[self.branch(node)] = node
            if node.branch_node and node.branch_node is not node:
                marked = self.shared_deliveries.setdefault(node.branch_node, [])
                marked[:] = [*(each for each in marked if each is not node), node]

    def _index_usage_limits(self, node: Node, facts: NodeChanges) -> None:
        if "retries" in facts:
            self.usage_limits.clear()  # a person may have raised them
        for limit in facts["quota"]["limits"] if "quota" in facts else ():
            key = limit["tool"], limit["model"]
            known = self.usage_limits[key][1]["until"] if key in self.usage_limits else 0
            if limit.get("until", 0) > known:
                self.usage_limits[key] = node, limit

    def _index_status(self, node: Node, status: Status, is_parked: bool) -> None:
        if not node.is_root:
            node.parent.open_children += node.settled - (status in SETTLED)
        else:
            self.ended_at = self.now if status in SETTLED else None
        if node.status is Status.WAITING:
            self.gates.pop(node, None)
            self.parked.pop(node, None)
        if status is Status.WAITING:
            (self.parked if is_parked else self.gates)[node] = None

    def _index_answer(self, node: Node, choice: str) -> None:
        gate = node.step.gate if node.is_step else None
        if not gate or gate.kind != "approve" or node.step.continue_on_failure:
            return
        for each in node.lineage():
            if choice == "no":
                self.refusals.setdefault(each.path, {})[node.path] = node
            elif each.path in self.refusals:
                self.refusals[each.path].pop(node.path, None)

    def _index_attempts(self, node: Node, attempts: list[Attempt]) -> None:
        added_tokens = 0
        for attempt in node.attempts:
            added_tokens -= attempt.get("tokens", 0)
            self.leased.pop(attempt["id"], None)
            if "rebuild" in attempt:  # a finished rebuild may be dropped from the new list
                self.attempts.pop(attempt["id"], None)
                node.rebuilding = None
            self.draining.pop(attempt["id"], None)
        for attempt in attempts:
            added_tokens += attempt.get("tokens", 0)
            self.attempts[attempt["id"]] = node
            if attempt["state"] == "open":
                self.leased[attempt["id"]] = node
                if "rebuild" in attempt:
                    node.rebuilding = self.nodes[attempt["rebuild"]]
            elif attempt["state"] == "cancelled" and is_built_in(attempt["driver"]):
                self.draining[attempt["id"]] = node
        if added_tokens:
            for scope in node.lineage():
                scope.spent += added_tokens


RUN_ID = re.compile(r"r[0-9a-f]{12}")
COMMIT = re.compile(r"[0-9A-Za-z]{1,64}")  # git cannot mistake this for an option or a refspec

_PLAIN = re.compile(r"[a-z0-9_.-]{1,120}")
_KEPT_BYTES = 100  # each component of a ref is a file name, of at most 255 bytes


def branch_name(run: str, path: str, number: int) -> str:
    if not path:
        return f"baton/{run}/{RUN_BRANCH}"
    # A step's children are items or steps, never both, so `a[0]` and `a.0` cannot collide.
    name = path.replace("[", ".").replace("]", "")
    if not _PLAIN.fullmatch(name) or name.endswith(".lock"):
        # The digest keeps names distinct on file systems that fold case or normalise Unicode.
        readable = re.sub(r"[^\w.-]", "_", name).encode()[:_KEPT_BYTES].decode(errors="ignore")
        name = f"{readable}@{_digest(path)}"
    return f"baton/{run}/{name}/p{number}"


def attempt_id(run: str, path: str, number: int, count: int) -> str:
    """Return an id that is unique without a shared counter, so shards need not coordinate."""
    return f"a{_digest(f'{run} {path} {number}')}-{count}"


def _digest(text: str) -> str:
    return hashlib.blake2s(text.encode(), digest_size=7).hexdigest()
