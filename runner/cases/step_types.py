"""The types of what an expectation reads, so that a misspelt field is an error and not null."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

from runner.errors import Code
from runner.language.definition import (
    CommandAction,
    Definitions,
    PostAction,
    PromptAction,
    Step,
    Workflow,
)
from runner.language.diagnostics import SourceLocation
from runner.language.expression_checks import FIXED_TYPES
from runner.language.expressions import ReadPath
from runner.language.forge_actions import POST_TYPES
from runner.language.type_inference import TypeInference
from runner.language.types import BOOLEAN, JSON, NUMBER, STRING, Type

STATUS = Type("words", ("succeeded", "failed", "cancelled", "waiting"))
# An inner step with one of these ids is read as `steps.OUTER.steps.ID`.
FIELDS = (
    *FIXED_TYPES,
    *("outputs", "end", "passes", "pass", "results", "choice", "items", "item", "steps"),
    *("prompt", "env", "post", "deliver"),
)

_TEXTS = Type("list", element=STRING)
_DELIVER = Type(
    "map",
    fields={
        "kind": Type("words", ("pr", "push")),
        **dict.fromkeys(("title", "body", "target", "branch", "key"), STRING),
        **dict.fromkeys(("labels", "reviewers"), _TEXTS),
        "draft": BOOLEAN,
    },
)


class Types:
    def __init__(self, definitions: Definitions, own_codes: Collection[str] = ()) -> None:
        """`own_codes` are those that the case assumes, which may be a custom tool's."""
        self.definitions = definitions
        self.code = Type("words", (*(code.value for code in Code), *own_codes))
        self.failure = Type("map", fields={"code": self.code, "message": STRING})

    def of_run(self) -> Type:
        flow = self.definitions.workflows[self.definitions.name]
        fields = {"status": STATUS, "end": Type("words", tuple(flow.ends)), "id": STRING}
        return Type("map", fields=fields | {"outputs": self.outputs(flow), "failure": self.failure})

    def of_step(self, step: Step, *, is_item: bool = False) -> Type:
        return Type("map", fields=StepFields(self, step, is_item))

    def outputs(self, flow: Workflow) -> Type:
        def start(path: ReadPath) -> Type:
            step = flow.steps.get(str(path[1])) if path[0] == "steps" else None
            is_declared = step and path[2] == "outputs" and not step.for_each
            return (step.output if step and is_declared else None) or JSON

        inference = TypeInference(SourceLocation([], ""), start)
        return Type("map", fields={k: inference.of(v.tree) for k, v in flow.outputs.items()})


class StepFields(Mapping[str, Type]):
    """The fields of a step or an item. They are made on demand, since `passes` has them again."""

    def __init__(self, types: Types, step: Step, is_item: bool) -> None:
        self._types, self.step, self._is_item = types, step, is_item
        self.is_fan_out = bool(step.for_each) and not is_item
        self.flow = None if self.is_fan_out else types.definitions.child_of(step)

    def __getitem__(self, name: str) -> Type:
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __eq__(self, other: object) -> bool:
        return self is other

    @cached_property
    def _fields(self) -> dict[str, Type]:
        types, step = self._types, self.step
        fields = {name: FIXED_TYPES[name] for name in ("outcome", "log", "changes")}
        fields |= {"code": types.code, "failure": types.failure, "pass": NUMBER}
        fields["passes"] = Type("list", element=Type("map", fields=self))
        if step.gate and not self._is_item:
            fields |= {"choice": Type("words", step.gate.options), "note": STRING}
        if not self.is_fan_out:
            return fields | self._of_action() | ({"item": JSON} if self._is_item else {})
        item = types.of_step(step, is_item=True)
        result = {
            k: item.fields[k] for k in ("outcome", "code", "item", "outputs") if k in item.fields
        }
        result |= {"branch": STRING, "pr_url": STRING, "pr": FIXED_TYPES["pr"]}
        return fields | {
            "items": Type("list", element=item),
            "results": Type("list", element=Type("map", fields=result)),
            "branches": _TEXTS,
        }

    def _of_action(self) -> dict[str, Type]:
        step, action = self.step, self.step.action
        fields: dict[str, Type] = {}
        if step.deliver:
            fields |= {"deliver": _DELIVER, "pr": FIXED_TYPES["pr"]}
        if step.ends_turn or isinstance(action, PromptAction):
            fields["limit"] = FIXED_TYPES["limit"]
        if flow := self.flow:
            inner = {name: self._types.of_step(each) for name, each in flow.steps.items()}
            fields |= {name: each for name, each in inner.items() if name not in FIELDS}
            fields |= {"steps": Type("map", fields=inner), "outputs": self._types.outputs(flow)}
            fields["end"] = Type("words", tuple(flow.ends))
        elif action.is_leased:
            fields["outputs"] = step.output or JSON
        if isinstance(action, PromptAction):
            fields["prompt"] = STRING
        elif isinstance(action, CommandAction):
            fields["env"] = Type("map", fields=dict.fromkeys(step.env, STRING))
        elif isinstance(action, PostAction):
            posts = {key: POST_TYPES[key] for key in action.posts}
            fields["post"] = Type("map", fields=posts | {"to": JSON})
        return fields
