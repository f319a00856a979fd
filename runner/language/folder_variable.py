"""Reports uses of $BATON_WORKFLOW_DIR in a single file, where it would be an empty path."""

import re
from collections.abc import Collection

from runner.language.definition import CommandAction
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation
from runner.language.draft import WorkflowBody
from runner.language.layout import DEFINITION, VARIABLES


def check_folder_variable(body: WorkflowBody) -> None:
    if body.workflow.folder:
        return
    if setup := body.workflow.setup:
        _check_script(setup.command, (), body.location.at("setup").at("command"), body)
    for draft, _ in body.all_steps():
        if isinstance(action := draft.step.action, CommandAction):
            _check_script(action.script, draft.step.env, draft.location.at("command"), body)


def folder_variable_warnings(body: WorkflowBody) -> list[Diagnostic]:
    """Only warn for a prompt, which may just be talking about the variable."""
    found: list[Diagnostic] = []
    drafts = () if body.workflow.folder else body.all_steps()
    for text in (text for draft, _ in drafts for text in draft.texts if text.role == "prompt"):
        if name := _unguarded(text.template.source, ()):
            text.location._replace(found=found).warn(DiagnosticCode.NO_EFFECT, _unset(name, body))
    return found


def _check_script(
    script: str, env: Collection[str], location: SourceLocation, body: WorkflowBody
) -> None:
    if "_WORKFLOW_DIR" in script and (name := _unguarded(re.sub(r"(?m)(^| )#.*", "", script), env)):
        message = f"{_unset(name, body)}, or write ${{{name}:-}} if it may be empty"
        location.error(DiagnosticCode.INVALID_VALUE, message, since=2)


def _unguarded(text: str, env: Collection[str]) -> str | None:
    """Return a variable that the text expands, and neither sets nor gives a default."""
    for name in (each for each in VARIABLES if each in text and each not in env):
        is_handled = re.search(rf"\$\{{{name}:?[-+=]|(?<![\w${{]){name}=", text)
        if not is_handled and re.search(rf"(?<!\\)\$\{{?{name}\b", text):
            return name
    return None


def _unset(name: str, body: WorkflowBody) -> str:
    return (
        f"uses ${name}, which is set only for a workflow in a folder; move this file to "
        f"workflows/{body.workflow.name}/{DEFINITION}, with its scripts beside it"
    )
