"""Checks where `on_limit` may stand, and that later steps allow for an answer that is missing."""

from runner.language.diagnostics import Diagnostic, DiagnosticCode
from runner.language.draft import StepDraft, WorkflowBody


def check_on_limit(draft: StepDraft) -> None:
    keys = draft.location.value.keys()
    if "on_limit" not in keys:
        return
    if keys.isdisjoint(("prompt", "prompt_file", "workflow")):
        message = (
            "goes only on a prompt or a workflow step; "
            "`allow_failure` lets other steps go on after a timeout"
        )
    elif "for_each" in keys:
        message = (
            "cannot share a step with `for_each`, whose limits cover all items; "
            "move the prompt and its limits into a sub-workflow"
        )
    elif keys.isdisjoint(("timeout", "max_turns", "budget")):
        message = "applies to the step's own limits; give it a `timeout`, `max_turns` or `budget`"
    else:
        return
    draft.location.at("on_limit").error(DiagnosticCode.MISPLACED_KEY, message)


def limit_warnings(body: WorkflowBody) -> list[Diagnostic]:
    """Warn where null outputs could pass for an answer, as in `verdict != 'reject'`."""
    found: list[Diagnostic] = []
    for name, draft in body.steps.items():
        fields = {path[0] for path in body.workflow.paths_read.get(name, ())}
        may_be_null = draft.step.ends_turn and (draft.step.output or draft.child)
        if may_be_null and "outputs" in fields and "limit" not in fields:
            message = (
                f'at a limit, "{name}" succeeds with null outputs, and nothing tests for that; '
                f"read steps.{name}.limit where its outputs are used"
            )
            location = draft.location._replace(found=found).at("on_limit")
            location.warn(DiagnosticCode.UNCHECKED_LIMIT, message)
        if draft.inline:
            found += limit_warnings(draft.inline)
    return found
