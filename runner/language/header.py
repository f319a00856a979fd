"""Checks a file's own keys, and warns of keys that would have no effect."""

import re
from typing import get_args

from runner.language.confinement import Confined
from runner.language.definition import FINALLY, FINALLY_SECONDS, RUN_BRANCH, Invoke
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation
from runner.language.draft import WorkflowBody
from runner.language.inputs import parallel_inputs
from runner.language.scorer_keys import ScorerDefaults
from runner.language.validation import validate_map


def check_header(body: WorkflowBody) -> None:
    flow, at, keys = body.workflow, body.location.at, body.location.value
    if "invoke" in keys and not flow.invoke:
        message = f"must be one of {', '.join(get_args(Invoke))}"
        at("invoke").error(DiagnosticCode.INVALID_VALUE, message, since=2)
    if "alias" in keys and not re.fullmatch(r"\w[\w.-]*", flow.alias or ""):
        message = "must be one word, of letters, digits, _, . and -"
        at("alias").error(DiagnosticCode.INVALID_VALUE, message, since=2)
    elif flow.alias == flow.name:
        message = "is the workflow's name already; choose another, or remove it"
        at("alias").error(DiagnosticCode.INVALID_VALUE, message, since=2)
    if flow.opens_branch and RUN_BRANCH in body.steps:
        message = "is the name of the run's own branch; rename this step"
        body.steps[RUN_BRANCH].location.at("id").error(DiagnosticCode.DUPLICATE_ID, message)
    _check_scorer_defaults(at("defaults"))
    for name in dict.fromkeys(parallel_inputs(flow)):
        value = flow.input_defaults.get(name)
        if flow.on and name in flow.inputs and name not in flow.input_defaults:
            message = "sets a `max_parallel`, and an event gives no inputs; add `defaults.inputs`"
            at("inputs").at(name).error(DiagnosticCode.MISSING_KEY, message)
        elif isinstance(value, int | float) and (value < 1 or value % 1):
            message = "sets a `max_parallel`, so it must be a whole number from 1 up"
            at("defaults").at("inputs").at(name).error(DiagnosticCode.INVALID_VALUE, message)


def _check_scorer_defaults(defaults: SourceLocation) -> None:
    is_given = isinstance(defaults.value, dict) and "scorers" in defaults.value
    if not is_given or defaults.run_format == 1:
        return
    location = defaults.at("scorers")
    if isinstance(location.value, dict) and "names" not in location.value:
        validate_map(ScorerDefaults, location)
    else:
        message = "takes no names; put `scorers` on each prompt or workflow step to be judged"
        location.error(DiagnosticCode.MISPLACED_KEY, message)


def no_effect_warnings(body: WorkflowBody) -> list[Diagnostic]:
    found: list[Diagnostic] = []

    def warn(location: SourceLocation, message: str) -> None:
        location._replace(found=found).warn(DiagnosticCode.NO_EFFECT, message)

    last = body.steps[FINALLY].inline if body.workflow.finally_step else None
    for draft in last.steps.values() if last else ():
        if (draft.step.timeout or 0) > FINALLY_SECONDS:
            warn(draft.location.at("timeout"), "is past the 10 minutes that all of `finally` has")
    for location in _strict_about_nothing(body, Confined(), body.location.at("defaults")):
        warn(location, "sets no minimum here; add `isolation` or `network` beside it")
    return found


def _strict_about_nothing(
    body: WorkflowBody, outer: Confined, defaults: SourceLocation
) -> list[SourceLocation]:
    outer = outer.inside(body.workflow.requires)
    levels = [(body.workflow.requires, outer, defaults)]
    found = []
    for draft in body.steps.values():
        inner = outer.inside(draft.step.requires)
        levels.append((draft.step.requires, inner, draft.location))
        found += _strict_about_nothing(draft.inline, inner, defaults) if draft.inline else []
    return found + [
        location.at("requires").at("strict")
        for requires, confined, location in levels
        if requires.strict
        and confined.strict_isolation == "none"
        and not confined.has_strict_network
    ]
