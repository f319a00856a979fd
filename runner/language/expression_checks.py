"""Checks expressions statically: reads out of scope, type errors and always-false conditions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from runner.language.always_false import is_always_false
from runner.language.definition import AnswerAction
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation
from runner.language.draft import ExpressionUse, StepDraft, WorkflowBody
from runner.language.event import EVENT
from runner.language.expressions import (
    ReadPath,
)
from runner.language.type_inference import TypeInference, describe_operand
from runner.language.types import (
    JSON,
    NUMBER,
    STRING,
    Type,
    type_mismatch,
)

_OUTCOME = Type("words", ("success", "failed", "skipped", "cancelled", "timeout"))
_LIMIT = Type("words", ("timeout", "max_turns", "budget"))
_TEXTS = Type("list", element=STRING)
_CHANGES = dict.fromkeys(("branch", "base", "from", "to", "pr_url"), STRING) | {"commits": _TEXTS}
_PR = Type("map", fields={"url": STRING})
FIXED_TYPES = {
    "outcome": _OUTCOME,
    "log": STRING,
    "code": STRING,
    "limit": _LIMIT,
    "note": STRING,
    "branches": _TEXTS,
    "changes": Type("map", fields=_CHANGES),
    "failure": Type("map", fields={"code": STRING, "message": STRING}),
    "pr": _PR,
}
_FIELDS = (*FIXED_TYPES, "outputs", "end", "passes", "results", "choice")


class StepInterface(NamedTuple):
    """The types of a sub-workflow's outputs and end, as its calling step exposes them."""

    outputs: Type
    end: Type


_ANY_INTERFACE = StepInterface(JSON, JSON)
# All errors in these fields get one code, which decides whether a cached version is dropped.
_CODE_BY_ROLE = {
    **dict.fromkeys(("prompt", "template", "deliver"), DiagnosticCode.INVALID_TEMPLATE),
    "while": DiagnosticCode.INVALID_LOOP,
}


class _ReadScope(NamedTuple):
    body: WorkflowBody
    reader: StepDraft | None  # None for the workflow's own `outputs` and `while`
    outer: _ReadScope | None
    item: Type | None


def check_reads(
    body: WorkflowBody, children: Mapping[str, StepInterface], found: list[Diagnostic]
) -> StepInterface:
    """Check a file's expressions. Any read of a workflow missing from `children` is allowed."""
    return _ReadChecker(body, children, found).check(_ReadScope(body, None, None, None))


class _ReadChecker:
    def __init__(
        self, body: WorkflowBody, children: Mapping[str, StepInterface], found: list[Diagnostic]
    ) -> None:
        inputs = body.workflow.inputs
        has_error = "inputs" in body.location.value and body.location.value["inputs"] and not inputs
        self._inputs = JSON if has_error else Type("map", fields=inputs)
        self._children = children
        self._found = found
        # Keyed by a step's field path, and filled in order, so steps later in a loop are missing.
        self._interfaces: dict[str, StepInterface] = {}
        self._items: dict[str, Type] = {}

    def check(self, scope: _ReadScope) -> StepInterface:
        body = scope.body
        for name in body.ancestry.order:
            self._check_step(body.steps[name], scope)
        if body.condition:
            self._type(body.condition, scope)
        outputs = {name: self._type(use, scope) for name, use in body.outputs.items()}
        return _interface(body, outputs)

    def _check_step(self, draft: StepDraft, workflow: _ReadScope) -> None:
        scope = inner = workflow._replace(reader=draft)
        if "for_each" in draft.location.value:
            lists = [self._type(use, scope) for use in draft.uses if use.role == "for_each"]
            item = self._items[draft.location.field] = (lists and lists[0].element) or JSON
            inner = scope._replace(item=item)
        if draft.inline:
            interface = self.check(_ReadScope(draft.inline, None, inner, inner.item))
            self._interfaces[draft.location.field] = interface
        for use in draft.uses:
            if use.role != "for_each":
                self._type(use, scope if use.role == "if" else inner)
        if draft.session_from:
            self._check_session(draft.session_from, scope)

    def _type(self, use: ExpressionUse, scope: _ReadScope) -> Type:
        """Check one expression, and return its type."""
        location, tree = use.location._replace(found=self._found), use.expression.tree
        before = len(self._found)
        inference = TypeInference(location, lambda path: self._root(path, use, scope, location))
        type = inference.of(tree)
        if use.role == "for_each":
            inference.expect("list", tree, type, "a fan-out takes a list")
        if use.wanted and (problem := _wrong_type(use.wanted, type, describe_operand(tree))):
            location.error(DiagnosticCode.TYPE_MISMATCH, problem)
        if _misplaces_markdown(use):
            message = "markdown() goes around a whole template, in a `body` of `post` or `deliver`"
            location.error(DiagnosticCode.INVALID_EXPRESSION, message)
        if use.role == "if" and is_always_false(tree):
            message = "is always false, so the step could never run; correct it, or remove the step"
            location.error(DiagnosticCode.ALWAYS_FALSE, message)
        if use.role != "if" and use.expression.calls_always:
            message = "always() has a meaning only in an `if`"
            location.error(DiagnosticCode.INVALID_EXPRESSION, message)
        if code := _CODE_BY_ROLE.get(use.role):
            self._found[before:] = (each._replace(code=code.value) for each in self._found[before:])
        return type

    def _root(
        self, path: ReadPath, use: ExpressionUse, scope: _ReadScope, location: SourceLocation
    ) -> Type:
        """Return the type of a read's root, or of `steps.ID.FIELD`."""
        if path[0] == "inputs":
            return self._inputs
        if path[0] == "event":
            return EVENT
        if path[0] == "run":
            return Type("map", fields={"id": STRING})
        if path[0] == "steps":
            itself = use.role in ("while", "after", "deliver")
            code = DiagnosticCode.INVALID_READ
            resolved = _resolve(str(path[1]), scope, location, code, itself=itself)
            if not resolved:
                return JSON
            read = resolved[0]
            item = self._items.get(read.location.field, JSON)
            child = self._interface_of(read)
            if read is scope.reader and use.role == "deliver" and path[2] == "outputs":
                return child[0] if read.child else read.step.output or JSON  # or its item's
            return _field_type(read, str(path[2]), child, item, location)
        if path[0] == "item":
            if scope.item is None:
                message = (
                    "reads `item` outside a fan-out; a step's own `if` and list come before it"
                )
                location.error(DiagnosticCode.INVALID_READ, message)
            return scope.item or JSON
        if use.role == "prompt" and scope.reader:
            return Type("map", fields=dict.fromkeys(scope.reader.step.arguments, JSON))
        message = "only a step's prompt reads `with`; a workflow file reads it as `inputs`"
        location.error(DiagnosticCode.INVALID_READ, message)
        return JSON

    def _interface_of(self, draft: StepDraft) -> StepInterface:
        if draft.inline:
            return self._interfaces.get(draft.location.field) or _interface(draft.inline, {})
        return self._children.get(str(draft.child), _ANY_INTERFACE)

    def _check_session(self, name: str, scope: _ReadScope) -> None:
        assert scope.reader
        location = scope.reader.location._replace(found=self._found).at("session").at("from")
        resolved = _resolve(name, scope, location, DiagnosticCode.INVALID_SESSION, itself=True)
        if not resolved:
            return
        source, is_needed = resolved
        if source is scope.reader:
            message = "is this step itself; write `session: continue`"
        elif not is_needed:
            message = "is not among the steps that this one needs; add it to `needs`"
        elif "for_each" in source.location.value:
            message = "is a fan-out, with a session for each item; put both in one item's workflow"
        elif not source.prompt or isinstance(source.prompt, AnswerAction):
            message = "is not a prompt, so it has no session"
        else:
            return
        location.error(DiagnosticCode.INVALID_SESSION, f'"{name}" {message}')


def _wrong_type(wanted: Type, given: Type, name: str) -> str | None:
    is_one_of_a_list = wanted.element and wanted.element.is_text and given.is_text
    return None if is_one_of_a_list else type_mismatch(wanted, given, name)


def _misplaces_markdown(use: ExpressionUse) -> bool:
    tree = use.expression.tree
    calls = [node for node in tree.walk() if node.op == "markdown"]
    return bool(calls) and not (use.is_in_body and calls == [tree])


def _interface(body: WorkflowBody, types: Mapping[str, Type]) -> StepInterface:
    outputs, ends = (body.location.value.get(key) for key in ("outputs", "ends"))
    fields = {name: types.get(name, JSON) for name in outputs} if isinstance(outputs, dict) else {}
    words = tuple(ends) if isinstance(ends, dict) else ()
    end = Type("words", words, from_child=True)
    return StepInterface(Type("map", fields=fields, from_child=True), end)


def _resolve(
    name: str, scope: _ReadScope, location: SourceLocation, code: DiagnosticCode, *, itself: bool
) -> tuple[StepDraft, bool] | None:
    """Find a step by name, and whether the reader needs it. Report it if it is out of scope."""
    level: _ReadScope | None = scope
    while level and name not in level.body.steps:
        level = level.outer
    if level is None:
        hint = location.suggest(name, scope.body.steps)
        location.error(code, f'there is no step "{name}" in sight{hint}')
        return None
    read, reader = level.body.steps[name], level.reader
    if reader is None or level.body.ancestry.needs(reader.step, read.step):
        return read, True
    if reader.step.is_finally:
        message = (
            f'reads "{name}", but `finally` reads only inputs and its own steps, since it runs '
            "however the others ended; pass values in a file under $BATON_RUN_DIR"
        )
        location.error(code, message)
        return None
    looks_back = level.body.workflow.graph.looks_back.get(reader.step.id, ())
    if name in looks_back or (read is scope.reader and itself):
        return read, False
    if read is reader:
        message = (
            f'"{name}" reads itself, which only its `while`, `break`, `commit` and `deliver` may do'
        )
    else:
        message = f'reads "{name}", which "{reader.step.id}" does not need; add it to its `needs`'
    location.error(code, message)
    return None


def _field_type(
    draft: StepDraft, field: str, child: StepInterface, item: Type, location: SourceLocation
) -> Type:
    """Return the type of `steps.ID.FIELD`. `item` is the element type if the step fans out."""
    step = draft.step
    if problem := _field_error(draft, field, location):
        location.error(DiagnosticCode.INVALID_READ, f"reads steps.{step.id}.{field}, but {problem}")
        return JSON
    if field in FIXED_TYPES:
        return FIXED_TYPES[field]
    if field == "choice":
        return Type("words", step.gate.options) if step.gate else JSON
    outputs, end = child if draft.child else (step.output or JSON, JSON)
    if field in ("outputs", "end"):
        return outputs if field == "outputs" else end
    shared = {"outcome": _OUTCOME, "outputs": outputs} | ({"pr": _PR} if step.deliver else {})
    of_item = {"item": item, "branch": STRING, "code": STRING, "pr_url": STRING}
    results = Type("list", element=Type("map", fields=shared | of_item))
    if field == "results":
        return results
    of_pass = {"pass": NUMBER, "end": end, "limit": _LIMIT}
    of_pass |= {"choice": Type("words", step.gate.options), "note": STRING} if step.gate else {}
    of_pass |= {"results": results} if step.for_each else {}
    return Type("list", element=Type("map", fields=shared | of_pass))


def _field_error(draft: StepDraft, field: str, location: SourceLocation) -> str | None:
    """Return why the step has no such field, or None if it has."""
    keys, name = draft.location.value.keys(), draft.step.id
    if field not in _FIELDS:
        hint = f"its outputs are under steps.{name}.outputs"
        return f'a step has no "{field}"{location.suggest(field, _FIELDS, hint)}'
    if field in ("outputs", "end") and "for_each" in keys:
        return f'"{name}" is a fan-out; read steps.{name}.results'
    if field in ("results", "branches") and "for_each" not in keys:
        return f'"{name}" has no `for_each`; read its outputs or its changes'
    if field in ("choice", "note") and keys.isdisjoint(("approve", "choose")):
        return f'"{name}" has no `approve` or `choose`'
    if field == "pr" and "for_each" in keys:
        return f'"{name}" is a fan-out; read steps.{name}.results, whose entries have `pr`'
    if field == "pr" and not (draft.step.deliver and draft.step.deliver.kind == "pr"):
        return f'"{name}" has no `deliver: pr`'
    if field == "limit" and "on_limit" not in keys:
        return f'"{name}" has no `on_limit`, so a limit fails it; read its code'
    if field == "end" and "workflow" not in keys:
        return f'"{name}" runs no workflow, so it has no end; read its outcome'
    return None
