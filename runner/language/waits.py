"""The keys of `wait`, and how to compile and check them."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator, with_config
from typing_extensions import TypedDict

from runner.language import fields
from runner.language.definition import WaitAction
from runner.language.diagnostics import Diagnostic, DiagnosticCode
from runner.language.draft import StepDraft, WorkflowBody
from runner.language.event import CONDITIONS
from runner.language.values import PATTERN

if TYPE_CHECKING:
    from runner.language.compiler import StepCompiler

DAY = 86_400
DEFAULT_DAYS = 30
MAX_DAYS = 365


def _not_an_end(word: Any) -> Any:
    if word in ("merged", "closed"):
        raise ValueError(
            f'need not list "{word}", which always ends a wait; to wait only for that, write '
            f"`wait: {{}}`, and give the next step `if: steps.ID.outputs.reason == '{word}'`"
        )
    if _is_duration(word):
        raise ValueError(f"takes conditions; for a pause, write `wait: {{up_to: {word}}}`")
    return word


def _not_a_scalar(value: Any) -> Any:
    if _is_duration(value) or value in CONDITIONS:
        key = "for" if value in CONDITIONS else "up_to"
        raise ValueError(f"must be a map; write `wait: {{{key}: {value}}}`")
    return value


def _is_duration(value: Any) -> bool:
    return bool(isinstance(value, str) and value and re.fullmatch(PATTERN, value))


_Condition: Any = Annotated[fields.one_of(*CONDITIONS), BeforeValidator(_not_an_end)]
_Conditions: Any = fields.shorthand(_Condition, lambda word: [word], list[_Condition])
_Wait = TypedDict("Wait", {"for": _Conditions, "up_to": fields.Duration}, total=False)  # type: ignore[name-match]
Wait: Any = Annotated[with_config(fields.CLOSED)(_Wait), BeforeValidator(_not_a_scalar)]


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


def wait_warnings(body: WorkflowBody) -> list[Diagnostic]:
    """Warn of steps that take the end of a wait to mean that its condition was met."""
    found: list[Diagnostic] = []
    for draft in body.steps.values():
        found += wait_warnings(draft.inline) if draft.inline else ()
        for name in () if draft.step.condition else draft.step.needs:
            wait = body.steps[name].step.action if name in body.steps else None
            if isinstance(wait, WaitAction) and wait.conditions and name not in draft.reads:
                message = (
                    f'"{draft.step.id}" also runs if "{name}" ends by a merge, a close or `up_to`; '
                    f"add `if: steps.{name}.outputs.reason == '{wait.conditions[0]}'`, or "
                    "`if: true` if that is meant"
                )
                draft.location._replace(found=found).warn(DiagnosticCode.UNCHECKED_WAIT, message)
    return found
