"""Resolve the names in an expression (`inputs`, `item`, `steps.x.outputs`, ...) for one node."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.states import Status
from runner.language.definition import CommandAction
from runner.language.event import NO_EVENT
from runner.language.expressions import Expression
from runner.language.values import UNKNOWN, Json, truthy

LOG_TAIL = 16 * 2**10


class NodeScope:
    """The scope of a node's own expressions or, with `inside`, of its workflow's."""

    def __init__(self, run: Run, node: Node, *, inside: bool = False) -> None:
        self._run = run
        self._node = node
        self._inside = inside

    def root(self, name: str) -> Json:
        if name == "with":
            return self.arguments()
        if name == "run":
            is_unknown = self._run.is_dry_run and not self._run.assumed_field
            return {"id": UNKNOWN if is_unknown else self._run.id}
        if name == "event":
            return self._run.header.get("event", UNKNOWN if self._run.is_dry_run else NO_EVENT)
        if name == "inputs":
            return list(self._workflows())[-1][0].inputs
        if not self._inside and self._node.index is not None:
            return self._node.item
        inline = (scope for scope, _ in self._workflows() if scope.flow.name is None)
        return next((scope.item for scope in inline if scope.index is not None), None)

    def step(self, step_id: str, field: str) -> Json:
        node = self.resolve(step_id)
        if node is None:
            return [] if field == "passes" else None
        if field == "passes":
            return [self._pass_summary(each) for each in node.passes() if each.settled]
        if self._run.assumed_field:
            return self._run.assumed_field(node, field, self._field(node, field))
        if self._run.is_dry_run and self._is_unknown(node, field):
            return UNKNOWN
        return self._field(node, field)

    def arguments(self) -> dict[str, Json]:
        return {name: value.render(self) for name, value in self._node.step.arguments.items()}

    def inputs_for_call(self) -> dict[str, Json]:
        """Return the inputs of the file that this step runs: its `with`, over the defaults."""
        return {**self._node.flow.input_defaults, **self.arguments()}

    def resolve(self, step_id: str) -> Node | None:
        """Return the pass of the named step that is visible from this scope."""
        for scope, reader in self._workflows():
            node = scope.children.get(step_id)
            if node is None:
                continue
            if reader and step_id in scope.flow.graph.looks_back.get(reader.step.id, ()):
                earlier = node.previous
                return earlier if earlier and earlier.parent is scope else None
            return node
        return None

    def is_true(self, expression: Expression, *, assume: bool) -> bool:
        """Evaluate a condition. If a dry run cannot, record that and return `assume`."""
        value = expression.evaluate(self)
        if value is not UNKNOWN:
            return truthy(value)
        (self._run.assumed_true if assume else self._run.assumed_false)[self._node] = (
            expression.source
        )
        return assume

    def _workflows(self) -> Iterator[tuple[Node, Node | None]]:
        """Yield each visible workflow, innermost first, with its step that contains this scope."""
        node = self._node
        if self._inside:
            yield node, None
            if node.flow.name is not None:
                return
        while True:
            reader = node if node.index is None else node.parent
            node = reader.parent
            yield node, reader
            if node.flow.name is not None:
                return

    def _is_unknown(self, node: Node, field: str) -> bool:
        assumed_true = self._run.assumed_true
        if field == "end":
            return any(child in assumed_true and child.step.end for child in node.children.values())
        if field in ("results", "branches"):
            return any(child.item is UNKNOWN for child in node.children.values())
        return field in ("log", "changes", "limit", "pr") or (
            field in ("outcome", "code", "failure") and node in assumed_true
        )

    def _field(self, node: Node, field: str) -> Json:
        if field in ("results", "branches"):
            return self._fan_out_field(node, field) if node.is_fan_out else None
        if field in ("choice", "note"):
            return node.answer and dict(node.answer)[field]
        if field == "code":
            return node.failure and node.failure["code"]
        if field == "changes":
            return changes_of(self._run, node)
        return _FIELDS[field](node)

    def _pass_summary(self, node: Node) -> Json:
        names = ("outputs", "end", "limit", "pr", "choice", "note", "results")
        optional = {name: self._field(node, name) for name in names}
        return {"pass": node.number, "outcome": node.outcome, **_without_none(optional)}

    def _fan_out_field(self, fan_out: Node, field: str) -> Json:
        cache = self._run.schedule.results
        if fan_out not in cache:
            results = [_item_result(self._run, item) for item in fan_out.children.values()]
            branches = [result["branch"] for result in results if "branch" in result]
            cache[fan_out] = {"results": results, "branches": branches}
        return cache[fan_out][field]


def log_tail(log: str) -> str:
    return log.encode()[-LOG_TAIL:].decode(errors="ignore")


def _log_of(node: Node) -> str | None:
    """Return the node's log. A container joins those of its stopped children, or else of all."""
    if not node.children:
        return node.log
    children = list(node.children.values())
    log = ""
    for child in reversed([child for child in children if child.stopped] or children):
        if len(log) >= LOG_TAIL:
            break
        if own := _log_of(child):
            log = own.removesuffix("\n") + "\n" + log
    return log_tail(log) or None


def _failure_of(node: Node) -> Json:
    """Return the code and message of a failed step. A command's message ends with its log."""
    if not (node.failure and node.status is Status.FAILED):
        return None
    message = node.failure["message"]
    if _stopped_in_command(node) and (log := _log_of(node)):
        message += "\n" + log
    return {"code": node.failure["code"], "message": message}


def _stopped_in_command(node: Node) -> bool:
    if node.children:
        return any(_stopped_in_command(child) for child in node.children.values() if child.stopped)
    return isinstance(node.step.action, CommandAction)


def _pull_request_of(node: Node) -> Json:
    return {"url": node.pr_url} if node.pr_url else None


_FIELDS: dict[str, Callable[[Node], Json]] = {
    "outcome": lambda node: node.outcome,
    "end": lambda node: node.end,
    "outputs": lambda node: node.outputs,
    "limit": lambda node: node.limit,
    "log": _log_of,
    "failure": _failure_of,
    "pr": _pull_request_of,
}


def changes_of(run: Run, node: Node) -> dict[str, Any] | None:
    """Return a step's commit range. That of a workflow with a branch spans its steps' ranges."""
    changes: dict[str, Any] | None = dict(node.changes) if node.changes else None
    if node.is_container and node.tip and node.branch_node is node:
        changes = {
            "branch": run.branch(node),
            "base": run.base["commit"],
            "from": node.first_from,
            "to": node.tip,
            "commits": _commits_in(node),
        }
    if changes and node.pr_url:
        changes["pr_url"] = node.pr_url
    return changes


def _commits_in(branch_node: Node) -> list[str]:
    ranges = []
    scopes = [branch_node]
    while scopes:
        scope = scopes.pop()
        for child in scope.children.values():
            for each in child.passes():
                if each.parent is scope and each.branch_node is branch_node:
                    scopes.append(each)
                    if each.changes:
                        ranges.append((each.attempts[0]["revision"], each.changes["commits"]))
    return [commit for _, commits in sorted(ranges) for commit in commits]


def _item_result(run: Run, item: Node) -> Json:
    optional = {
        "outputs": item.outputs,
        "branch": run.branch(item) if item.tip else None,
        "code": item.failure and item.failure["code"],
        "pr_url": item.pr_url,
        "pr": _pull_request_of(item),
    }
    return {"item": item.item, "outcome": item.outcome, **_without_none(optional)}


def _without_none(fields: dict[str, Json]) -> dict[str, Json]:
    return {name: value for name, value in fields.items() if value is not None}
