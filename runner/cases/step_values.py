"""The values that an expectation reads from a case that has been played."""

from __future__ import annotations

from typing import Any

from runner.cases.player import Player
from runner.cases.step_types import FIELDS
from runner.cases.unknowns import GIVE_EVENT
from runner.engine.node import Node
from runner.engine.scope import NodeScope
from runner.engine.summary import run_status
from runner.language.definition import Step
from runner.language.diagnostics import suggest
from runner.language.expressions import ReadPath
from runner.language.values import Json, has_unknown

_FILLED = ("prompt", "env", "post", "deliver")


class CaseScope:
    def __init__(self, player: Player) -> None:
        self.player, self.run = player, player.run
        self.unknown_reads: list[tuple[StepValue, str]] = []
        self._own = NodeScope(self.run, self.run.root, inside=True)
        self._root = StepValue(self, self.run.root.step, "", self.run.root)

    def root(self, name: str) -> Json:
        if name != "run":
            return self._own.root(name)
        root = self.run.root
        return {
            "id": self.run.id,
            "status": run_status(self.run, driver_at_work=False),
            "end": root.end,
            "outputs": root.outputs or {},
            "failure": self._root.get("failure"),
        }

    def step(self, step_id: str, field: str) -> Json:
        return self._root.child(step_id).get(field)

    def advice(self, path: ReadPath) -> list[str]:
        """Say what to give so that the value at this path is known."""
        if path[0] == "event":
            return [GIVE_EVENT]
        if path[0] != "steps":
            field, rest = (
                (path[1], path[2:]) if path[0] == "run" and path[1:] else (path[0], path[1:])
            )
            return self._root.advice("outputs" if field == "run" else str(field), rest)
        value: Json = self._root
        for at, part in enumerate(path):
            inner = value[int(part)] if isinstance(value, list) else value.get(part)
            if isinstance(value, StepValue) and not isinstance(inner, StepValue | Steps | StepList):
                return value.advice(str(part), path[at + 1 :])
            value = inner
        return []

    def missing_element(self, path: ReadPath) -> str | None:
        """Say so if the path names an item, a pass or an undeclared output that there is not."""
        value: Json = self._root
        for at, part in enumerate(path if path[0] == "steps" else ()):
            if isinstance(value, StepList) and isinstance(part, int):
                if not -len(value) <= part < len(value):
                    return f"There is no [{part}]: the number of {value.name} is {len(value)}."
                value = value[part]
            elif isinstance(value, StepValue | Steps):
                value = value.get(str(part))
            elif isinstance(value, dict) and "outputs" in path[2:at]:
                if part not in value:
                    return f'There is no output "{part}"{suggest(str(part), value)}'
                value = value[part]
            else:
                break
        return None


class Steps(dict[str, Any]):
    """The steps of a workflow, by id."""


class StepList(list["StepValue"]):
    name = ""


class StepValue(dict[str, Any]):
    """One pass of a step or an item. It has no node if the step around it never started."""

    def __init__(
        self,
        scope: CaseScope,
        step: Step,
        path: str,
        node: Node | None,
        outer: StepValue | None = None,
    ) -> None:
        self._scope, self._step, self.path, self.node, self._outer = scope, step, path, node, outer

    def __bool__(self) -> bool:
        return True  # it is a dict only so that expressions select from it with `get`

    def child(self, name: str) -> StepValue:
        flow = self._scope.run.definitions.child_of(self._step)
        assert flow
        node = self.node.children.get(name) if self.node else None
        path = f"{self.path}.{name}".removeprefix(".")
        return StepValue(self._scope, flow.steps[name], path, node, self)

    def get(self, field: Any, default: Any = None) -> Json:
        flow = self._scope.run.definitions.child_of(self._step)
        if field not in FIELDS:
            return self.child(field)
        if field == "steps":
            return Steps({name: self.child(name) for name in (flow.steps if flow else ())})
        if field == "items":
            return self._list("items", list(self.node.children.values()) if self.node else [])
        if field == "passes":
            return self._list("passes", [each for each in self._passes() if each.settled])
        if self.node is None:
            is_skipped = field == "outcome" and self._outer and self._outer.get("outcome")
            return "skipped" if is_skipped else None
        value = self._field(self.node, field)
        if has_unknown(value):
            self._scope.unknown_reads.append((self, field))
        return value

    def advice(self, field: str, rest: ReadPath = ()) -> list[str]:
        player = self._scope.player
        if self.node is None:
            return []
        if field not in _FILLED:
            return player.unknowns.in_field(self.node, field, rest)
        by_key = player.filled[self.node][field].advice
        keys = [key for key in by_key if key in rest[:1]] or list(by_key)
        return [line for key in keys for line in by_key[key]]

    def _field(self, node: Node, field: str) -> Json:
        if field in _FILLED:
            filled = self._scope.player.filled.get(node, {}).get(field)
            return filled.value if filled else None
        if field in ("pass", "item"):
            return node.number if field == "pass" else node.item
        return _OneNode(self._scope.run, node).step("", field)

    def _passes(self) -> list[Node]:
        """A step in a workflow that was skipped this time still has the passes of earlier times."""
        if self.node:
            return self.node.passes()
        outer = self._outer._passes() if self._outer else []
        latest = self._scope.run.latest.get(self.path)
        return [each for each in latest.passes() if each.parent in outer] if latest else []

    def _list(self, name: str, nodes: list[Node]) -> StepList:
        values = StepList(StepValue(self._scope, each.step, each.path, each) for each in nodes)
        values.name = f"{name} of {self.path}"
        return values


class _OneNode(NodeScope):
    """Reads the fields of its own node, which may be an item or an earlier pass."""

    def resolve(self, step_id: str) -> Node:
        return self._node
