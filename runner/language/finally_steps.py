"""A file's `finally`, which is compiled as one last step with an inline workflow."""

from runner.language.definition import FINALLY, FINALLY_KEYS, FINALLY_SECONDS
from runner.language.diagnostics import DiagnosticCode, SourceLocation, listed
from runner.language.draft import ExpressionUse, WorkflowBody
from runner.language.expressions import Expression

FINALLY_STEP = {
    "id": FINALLY,
    "workspace": "checkout",
    "continue_on_failure": True,
    "timeout": FINALLY_SECONDS,
}


def route_outputs(
    listing: SourceLocation, outputs: dict[str, ExpressionUse]
) -> dict[str, ExpressionUse]:
    """Move the file's `outputs` that read a step of `finally` to that workflow. Return them."""
    ids = [step.get("id") for step in listing.value if isinstance(step, dict)]
    own = {
        name: use
        for name, use in outputs.items()
        if any(step in ids for step in use.expression.steps_read)
    }
    for name, use in own.items():
        outputs[name] = use._replace(expression=Expression(f"steps.{FINALLY}.outputs.{name}"))
    return own


def check_finally(body: WorkflowBody) -> None:
    last = body.steps.get(FINALLY)
    if not (last and last.inline and last.step.is_finally):
        return
    for draft in last.inline.steps.values():
        for key in draft.location.value:
            is_reported = any(d.field == draft.location.at(key).field for d in body.location.found)
            if key not in FINALLY_KEYS and not is_reported:
                message = f"does not go in `finally`, whose steps take only {listed(FINALLY_KEYS)}"
                draft.location.at(key).error(DiagnosticCode.MISPLACED_KEY, message)
        if other := body.steps.get(draft.step.id):
            message = f'"{other.step.id}" is also the id at line {other.location.line}; rename one'
            draft.location.at("id").error(DiagnosticCode.DUPLICATE_ID, message)
    for draft in body.steps.values():
        if FINALLY in draft.step.needs or (FINALLY in draft.reads and draft is not last):
            message = "needs or reads `finally`, which runs after it; only `outputs` can read that"
            draft.location.error(DiagnosticCode.INVALID_NEED, message)
