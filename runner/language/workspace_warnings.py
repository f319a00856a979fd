"""Prompts that are valid, but probably meant to edit files and cannot."""

from collections.abc import Iterator, Mapping

from runner.language.diagnostics import Diagnostic, DiagnosticCode
from runner.language.draft import Body, StepDraft


def workspace_warnings(bodies: Mapping[str, Body]) -> list[Diagnostic]:
    """A file that another runs inside a copy has none."""
    steps = {name: list(_steps(body)) for name, body in bodies.items()}
    in_a_copy: set[str] = set()
    left = [draft for each in steps.values() for draft, is_inside in each if is_inside]
    while left:
        child = left.pop().child
        if isinstance(child, str) and child in steps and child not in in_a_copy:
            in_a_copy.add(child)
            left += (draft for draft, _ in steps[child])
    found: list[Diagnostic] = []
    for name in (name for name in steps if name not in in_a_copy):
        for draft, is_inside in steps[name]:
            step, prompt, keys = draft.step, draft.prompt, draft.location.value.keys()
            says_it_reads = not keys.isdisjoint(("workspace", "output"))
            if prompt and not (prompt.interactive or is_inside or says_it_reads):
                message = (
                    f'the prompt "{step.id}" cannot edit files; add `workspace: new` to let it, '
                    "or `workspace: read-only` or an `output` if it only reads"
                )
                draft.location._replace(found=found).warn(DiagnosticCode.CANNOT_EDIT, message)
    return found


def _steps(body: Body, in_a_copy: bool = False) -> Iterator[tuple[StepDraft, bool]]:
    for draft in body.steps.values():
        is_inside = in_a_copy or draft.step.workspace in ("new", "continue")
        yield draft, is_inside
        if draft.inline:
            yield from _steps(draft.inline, is_inside)
