"""One version of a workflow file: its own checks, and those against the files that it runs."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from runner.language.compiler import compile_file
from runner.language.default_workspace import WorkTrace
from runner.language.definition import Workflow
from runner.language.diagnostics import Diagnostic, DiagnosticCode
from runner.language.draft import StepDraft, WorkflowDraft
from runner.language.folder import Folder
from runner.language.read_checks import StepInterface, check_reads
from runner.language.rules import check_file

MAX_LEVELS = 32


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Compiling builds one big tree, and collections that rescan it cost more than its size."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class WorkflowVersion:
    """A file's text, compiled and put through its own checks."""

    @_collector_paused()
    def __init__(self, folder: Folder, name: str, path: str) -> None:
        self.draft: WorkflowDraft = compile_file(folder, name, path)
        self.runs = self.draft.runs()
        self.offer: StepInterface | None = None
        if body := self.draft.body:
            check_file(body, name)
            self.offer = check_reads(body, {}, self.draft.found)


class Linked(NamedTuple):
    """A version that fits all that it runs."""

    version: WorkflowVersion
    workflow: Workflow
    offer: StepInterface
    levels: int  # of sub-workflow beneath it
    trace: WorkTrace


def link(
    version: WorkflowVersion, children: Mapping[str, Linked | None], found: list[Diagnostic]
) -> Linked | None:
    """Check it against `children`, which has every file's name. Mistakes are added to `found`."""
    body, offer, before = version.draft.body, version.offer, len(found)
    if not (body and offer):
        return None
    levels = 0
    for draft, depth in body.all_steps():
        name = draft.child
        if name is None:
            continue
        draft = draft._replace(location=draft.location._replace(found=found))
        child = _check_call(draft, name, children) if isinstance(name, str) else None
        reach = depth + 1 + (child.levels if child else 0)
        if reach > MAX_LEVELS >= levels:
            message = f"is past the limit of {MAX_LEVELS} levels of sub-workflow; flatten some"
            draft.location.at("workflow").error(DiagnosticCode.LIMIT, message)
        levels = max(levels, reach)
    called = {name: child for name in version.runs if (child := children.get(name))}
    if called:
        offer = check_reads(body, {name: child.offer for name, child in called.items()}, found)
    trace = WorkTrace(body, {name: child.trace for name, child in called.items()})
    if len(found) == before and not version.draft.found:
        trace.check(found)
    return Linked(version, body.workflow, offer, levels, trace) if len(found) == before else None


def _check_call(
    draft: StepDraft, name: str, children: Mapping[str, Linked | None]
) -> Linked | None:
    child, location = children.get(name), draft.location.at("workflow")
    if child is None:
        if name in children:
            message = f'the workflow "{name}" has no valid version; correct that file first'
        else:
            advice = location.suggest(name, children, f"create workflows/{name}.yaml")
            message = f'there is no workflow "{name}"{advice}'
        location.error(DiagnosticCode.MISSING_CHILD, message)
        return None
    inputs, given, location = child.workflow.inputs, draft.step.arguments, draft.location.at("with")
    for key in given:
        if key not in inputs:
            message = f'"{name}" has no such input{location.suggest(key, inputs) or "; remove it"}'
            location.at(key).error(DiagnosticCode.WITH_MISMATCH, message)
    for key in inputs:
        if key not in given:
            location.error(
                DiagnosticCode.WITH_MISMATCH, f'lacks "{key}", an input of "{name}"; add it'
            )
    return child
