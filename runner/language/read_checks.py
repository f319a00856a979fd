"""What each expression may read from where it stands."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from runner.language.constant_conditions import is_always_false
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation
from runner.language.draft import Body, StepDraft, Use
from runner.language.static_types import Inference, Path
from runner.language.step_fields import field_type
from runner.language.types import JSON, STRING, Type


class StepInterface(NamedTuple):
    """What a workflow's step can read of it."""

    outputs: Type
    end: Type


_ANYTHING = StepInterface(JSON, JSON)
# Any mistake in these fields is a bad template or a bad loop, which decides what `pull` keeps.
_CODES = {
    **dict.fromkeys(("prompt", "template", "deliver"), DiagnosticCode.INVALID_TEMPLATE),
    "while": DiagnosticCode.INVALID_LOOP,
}


class _Place(NamedTuple):
    body: Body
    reader: StepDraft | None  # None for the workflow's own `outputs` and `while`
    outer: _Place | None
    item: Type | None


def check_reads(
    body: Body, children: Mapping[str, StepInterface], found: list[Diagnostic]
) -> StepInterface:
    """Check a file's reads. A workflow file that is not among `children` may offer anything."""
    return _Checker(body, children, found).check(_Place(body, None, None, None))


class _Checker:
    def __init__(
        self, top: Body, children: Mapping[str, StepInterface], found: list[Diagnostic]
    ) -> None:
        inputs = top.workflow.inputs
        has_mistake = "inputs" in top.location.value and top.location.value["inputs"] and not inputs
        self._inputs = JSON if has_mistake else Type("map", fields=inputs)
        self._children = children
        self._found = found
        # By each step's field, once it is checked. Only a read of a later step finds nothing.
        self._offers: dict[str, StepInterface] = {}
        self._items: dict[str, Type] = {}

    def check(self, place: _Place) -> StepInterface:
        body = place.body
        for name in body.ancestry.order:
            self._check_step(body.steps[name], place)
        if body.condition:
            self._type(body.condition, place)
        outputs = {name: self._type(use, place) for name, use in body.outputs.items()}
        return _offer(body, outputs)

    def _check_step(self, draft: StepDraft, around: _Place) -> None:
        place = inner = _Place(around.body, draft, around.outer, around.item)
        if "for_each" in draft.location.value:
            lists = [self._type(use, place) for use in draft.uses if use.role == "for_each"]
            item = self._items[draft.location.field] = (lists and lists[0].element) or JSON
            inner = place._replace(item=item)
        if draft.inline:
            offer = self.check(_Place(draft.inline, None, inner, inner.item))
            self._offers[draft.location.field] = offer
        for use in draft.uses:
            if use.role != "for_each":
                self._type(use, place if use.role == "if" else inner)
        if draft.session_from:
            self._check_session(draft.session_from, place)

    def _type(self, use: Use, place: _Place) -> Type:
        location, tree = self._here(use.location), use.expression.tree
        before = len(self._found)
        inference = Inference(location, lambda path: self._start(path, use, place, location))
        type = inference.of(tree)
        if use.role == "for_each":
            inference.expect("list", tree, type, "a fan-out takes a list")
        if use.role == "if" and is_always_false(tree):
            message = "is always false, so the step could never run; correct it, or remove the step"
            location.error(DiagnosticCode.ALWAYS_FALSE, message)
        if use.role != "if" and use.expression.calls_always:
            location.error(
                DiagnosticCode.INVALID_EXPRESSION, "always() has a meaning only in an `if`"
            )
        if code := _CODES.get(use.role):
            self._found[before:] = (each._replace(code=code.value) for each in self._found[before:])
        return type

    def _here(self, location: SourceLocation) -> SourceLocation:
        return SourceLocation(self._found, *location[1:])

    def _start(self, path: Path, use: Use, place: _Place, location: SourceLocation) -> Type:
        if path[0] == "inputs":
            return self._inputs
        if path[0] == "run":
            return Type("map", fields={"id": STRING})
        if path[0] == "steps":
            itself = use.role in ("while", "after", "deliver")
            found = _resolve(
                str(path[1]), place, location, DiagnosticCode.INVALID_READ, itself=itself
            )
            if not found:
                return JSON
            read = found[0]
            item = self._items.get(read.location.field, JSON)
            return field_type(read, str(path[2]), lambda: self._offer_of(read), item, location)
        if path[0] == "item":
            if place.item is None:
                message = (
                    "reads `item` outside a fan-out; a step's own `if` and list come before it"
                )
                location.error(DiagnosticCode.INVALID_READ, message)
            return place.item or JSON
        if use.role == "prompt" and place.reader:
            return Type("map", fields=dict.fromkeys(place.reader.step.arguments, JSON))
        message = "only a step's prompt reads `with`; a workflow file reads it as `inputs`"
        location.error(DiagnosticCode.INVALID_READ, message)
        return JSON

    def _offer_of(self, draft: StepDraft) -> StepInterface:
        if draft.inline:
            return self._offers.get(draft.location.field) or _offer(draft.inline, {})
        return self._children.get(str(draft.child), _ANYTHING)

    def _check_session(self, name: str, place: _Place) -> None:
        assert place.reader
        location = self._here(place.reader.location.at("session").at("from"))
        found = _resolve(name, place, location, DiagnosticCode.INVALID_SESSION, itself=True)
        if not found:
            return
        source, is_needed = found
        if source is place.reader:
            message = "is this step itself; write `session: continue`"
        elif not is_needed:
            message = "is not among the steps that this one needs; add it to `needs`"
        elif "for_each" in source.location.value:
            message = "is a fan-out, with a session for each item; put both in one item's workflow"
        elif not source.prompt:
            message = "is not a prompt, so it has no session"
        else:
            return
        location.error(DiagnosticCode.INVALID_SESSION, f'"{name}" {message}')


def _offer(body: Body, types: Mapping[str, Type]) -> StepInterface:
    outputs, ends = (body.location.value.get(key) for key in ("outputs", "ends"))
    fields = {name: types.get(name, JSON) for name in outputs} if isinstance(outputs, dict) else {}
    words = tuple(ends) if isinstance(ends, dict) else ()
    return StepInterface(
        Type("map", fields=fields, by_child=True), Type("words", words, by_child=True)
    )


def _resolve(
    name: str, place: _Place, location: SourceLocation, code: DiagnosticCode, *, itself: bool
) -> tuple[StepDraft, bool] | None:
    """The step that a name means here, and whether the reader needs it. Reports a bad read."""
    level: _Place | None = place
    while level and name not in level.body.steps:
        level = level.outer
    if level is None:
        advice = location.suggest(name, place.body.steps)
        location.error(code, f'there is no step "{name}" in sight{advice}')
        return None
    read, reader = level.body.steps[name], level.reader
    if reader is None or level.body.ancestry.needs(reader.step, read.step):
        return read, True
    looks_back = level.body.workflow.graph.looks_back.get(reader.step.id, ())
    if name in looks_back or (read is place.reader and itself):
        return read, False
    if read is reader:
        message = f'"{name}" reads itself, which only its `while`, `break` and `deliver` may do'
    else:
        message = f'reads "{name}", which "{reader.step.id}" does not need; add it to its `needs`'
    location.error(code, message)
    return None
