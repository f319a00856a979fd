"""The type of each `steps.ID.FIELD`."""

from collections.abc import Callable

from runner.language.definition import Step
from runner.language.diagnostics import DiagnosticCode, SourceLocation
from runner.language.draft import StepDraft
from runner.language.types import JSON, NUMBER, STRING, Type

_OUTCOME = Type("words", ("success", "failed", "skipped", "cancelled", "timeout"))
_TEXTS = Type("list", element=STRING)
_CHANGES = dict.fromkeys(("branch", "base", "from", "to", "pr_url"), STRING) | {"commits": _TEXTS}
_PLAIN = {
    "outcome": _OUTCOME,
    "log": STRING,
    "code": STRING,
    "note": STRING,
    "branches": _TEXTS,
    "changes": Type("map", fields=_CHANGES),
}
_FIELDS = (*_PLAIN, "outputs", "end", "passes", "results", "choice")

# A workflow step's outputs and ends; `json` where its child is not known.
Child = Callable[[], tuple[Type, Type]]


def field_type(
    draft: StepDraft, field: str, child: Child, item: Type, location: SourceLocation
) -> Type:
    step = draft.step
    if problem := _why_not(draft, field, location):
        location.error(DiagnosticCode.INVALID_READ, f"reads steps.{step.id}.{field}, but {problem}")
        return JSON
    if field in _PLAIN:
        return _PLAIN[field]
    if field == "choice":
        return Type("words", step.gate.options) if step.gate else JSON
    outputs, end = child() if draft.child else (_declared(step), JSON)
    if field in ("outputs", "end"):
        return outputs if field == "outputs" else end
    fields = {"outcome": _OUTCOME, "outputs": outputs}
    if field == "passes":
        fields |= {"pass": NUMBER, "end": end}
    else:
        fields |= {"item": item, "branch": STRING, "code": STRING, "pr_url": STRING}
    return Type("list", element=Type("map", fields=fields))


def _declared(step: Step) -> Type:
    return JSON if step.output is None else step.output


def _why_not(draft: StepDraft, field: str, location: SourceLocation) -> str | None:
    keys, name = draft.location.value.keys(), draft.step.id
    if field not in _FIELDS:
        advice = f"its outputs are under steps.{name}.outputs"
        return f'a step has no "{field}"{location.suggest(field, _FIELDS, advice)}'
    if field in ("outputs", "end") and "for_each" in keys:
        return f'"{name}" is a fan-out; read steps.{name}.results'
    if field in ("results", "branches") and "for_each" not in keys:
        return f'"{name}" has no `for_each`; read its outputs or its changes'
    if field in ("choice", "note") and keys.isdisjoint(("approve", "choose")):
        return f'"{name}" has no `approve` or `choose`'
    if field == "end" and "workflow" not in keys:
        return f'"{name}" runs no workflow, so it has no end; read its outcome'
    return None
