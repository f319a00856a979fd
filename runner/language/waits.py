"""The keys of `wait`, and how to compile and check them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, with_config
from typing_extensions import TypedDict

from runner.language import fields
from runner.language.definition import WaitAction
from runner.language.diagnostics import DiagnosticCode
from runner.language.draft import StepDraft
from runner.language.event import CONDITIONS

if TYPE_CHECKING:
    from runner.language.compiler import StepCompiler

DAY = 86_400
DEFAULT_DAYS = 30
MAX_DAYS = 365


def _not_an_end(word: Any) -> Any:
    if word in ("merged", "closed"):
        raise ValueError(f'need not list "{word}", which always ends a wait; remove it')
    return word


_Condition: Any = Annotated[fields.one_of(*CONDITIONS), BeforeValidator(_not_an_end)]
_Conditions: Any = fields.shorthand(_Condition, lambda word: [word], list[_Condition])
_Wait = TypedDict("Wait", {"for": _Conditions, "up_to": fields.Duration}, total=False)  # type: ignore[name-match]
Wait: Any = with_config(fields.CLOSED)(_Wait)


def compile_wait(step: StepCompiler) -> WaitAction:
    given = step.given["wait"]
    return WaitAction(tuple(given.get("for", ())), given.get("up_to", DEFAULT_DAYS * DAY))


def check_wait(draft: StepDraft) -> None:
    action, at = draft.step.action, draft.location.at
    if not isinstance(action, WaitAction):
        return
    if action.up_to > MAX_DAYS * DAY:
        message = f"is past the limit of {MAX_DAYS}d; to wait longer, put the step in a loop"
        at("wait").at("up_to").error(DiagnosticCode.LIMIT, message)
    if draft.step.timeout:
        message = "does not count the time that a step waits; write `wait: {up_to: ...}`"
        at("timeout").error(DiagnosticCode.MISPLACED_KEY, message)
