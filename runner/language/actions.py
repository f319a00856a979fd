"""The registry of step actions: the keys of each kind, and how to compile them."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import Field, WithJsonSchema

from runner.language import event, forge_actions, waits
from runner.language.definition import (
    Action,
    AnswerAction,
    CommandAction,
    Fallback,
    Model,
    PostAction,
    PromptAction,
    ReadAction,
    WaitAction,
    WorkflowAction,
)
from runner.language.diagnostics import DiagnosticCode, SourceLocation, suggest
from runner.language.draft import StepDraft
from runner.language.fields import Text
from runner.language.folder import FileError, Folder
from runner.language.layout import MODES
from runner.language.template_typos import unescape
from runner.language.templates import Template
from runner.language.types import Type
from runner.language.unsupported import GENERATED
from runner.language.writes import check_writes

if TYPE_CHECKING:
    from runner.language.compiler import StepCompiler


class ActionSyntax(NamedTuple):
    """How one kind of action is written in a step."""

    # The keys that select this action, each with the type that validates its value.
    keys: Mapping[str, Any]
    # Called if one of the keys is valid. Returns None after reporting an error.
    compile: Callable[[StepCompiler], Action | None]
    template_keys: tuple[str, ...] = ()  # those of its keys that may hold templates
    # Returns the type of an action's outputs, unless the step declares one.
    output: Callable[[Any], Type | None] = lambda action: None
    check: Callable[[StepDraft], None] | None = None  # extra checks, skipped for a pinned run


def action_keys() -> dict[str, Any]:
    """Return every key that selects an action, with the type of its value."""
    return {key: shape for syntax in ACTIONS.values() for key, shape in syntax.keys.items()}


def _compile_command(step: StepCompiler) -> CommandAction:
    at = step.location.at("writes").at
    paths = enumerate(step.given.get("writes", ()))
    writes = tuple(step.template(path, at(index)) for index, path in paths)
    return CommandAction(unescape(step.given["command"], step.location.run_format), writes)


def _compile_prompt(step: StepCompiler) -> PromptAction:
    given = step.given
    if given.keys().isdisjoint(("prompt", "prompt_file")):
        return AnswerAction(
            *(_prompt_text(step, "answer"), None, None, False, None, None, False),
            mcp=(),
            reads_base=given.get("workspace") == "new",
        )
    return PromptAction(
        _prompt_text(step, "prompt"),
        agent=given.get("agent"),
        model=_step_model(step),
        continues_session=given.get("session") == "continue",
        session_from=step.session_from,
        max_turns=given.get("max_turns"),
        interactive=given.get("interactive", False),
        thread_session=given.get("session") == "thread",
        fallback=fallback_of(given),
        mcp=mcp_of(given),
        tool=given.get("tool"),
        is_unattended="permissions" in given,
    )


def _prompt_text(step: StepCompiler, key: str) -> Template:
    """Compile the text that stands under `key`, or in the file that KEY_file names."""
    if key in step.given:
        return step.template(step.given[key], step.location.at(key), "prompt")
    location, folder = step.location.at(f"{key}_file"), step.file.folder
    path, text = _prompt_file(step.given[f"{key}_file"], location, folder, step.file.holder)
    if text:
        step.file.files[path] = text
    return step.template(text, location, "prompt", folder.shown(path))


def _step_model(step: StepCompiler) -> str | Model | Template | None:
    model = model_of(step.given)
    if isinstance(model, str) and "{{" in model and step.location.run_format > 1:
        return step.template(model, step.location.at("model"))
    return model


def model_of(given: Mapping[str, Any]) -> str | Model | None:
    model = given.get("model")
    return Model(**model) if isinstance(model, dict) else model


def fallback_of(given: Mapping[str, Any]) -> tuple[Fallback, ...] | None:
    if "fallback" not in given:
        return None
    return tuple(Fallback(each.get("tool"), model_of(each)) for each in given["fallback"])


def mcp_of(given: Mapping[str, Any]) -> tuple[str, ...] | None:
    return tuple(given["mcp"]) if "mcp" in given else None


def _prompt_file(
    written: str, location: SourceLocation, folder: Folder, holder: str | None
) -> tuple[str, str]:
    """Return the path and text of a prompt file. After an error, the text is empty."""
    path, home = posixpath.normpath(written), holder or "prompts"
    if holder or not path.startswith("prompts/"):
        path = posixpath.normpath(posixpath.join(home, written))
    modes = f"{holder}/{MODES}"
    at, entry = (path, None) if path == modes else folder.find(path)
    if not path.startswith(f"{home}/"):
        message = f'"{written}" is outside {folder.shown(home)}/; move it there'
    elif holder and ".." in written.split("/"):
        message = f'"{written}" has "..", which a workflow in a folder may not use; remove it'
    elif holder and isinstance(entry, FileError):
        return path, ""  # reported with the folder's other errors
    elif isinstance(entry, FileError):
        message = f"{folder.shown(at)} {entry.message}"
    elif entry is None and "{{" in written:
        message = "this key takes no template; name the file, and put the template in it"
    elif entry is None:
        known = [each for each in folder.files if each.startswith(f"{home}/") and each != modes]
        if holder:
            hint = _not_in_folder(written, [each[len(home) + 1 :] for each in known], folder)
        else:
            hint = location.suggest(path, known, "create it")
        message = f"there is no file {folder.shown(path)}{hint}"
    elif not entry.strip():
        message = f"{folder.shown(path)} is empty; write the prompt in it"
    else:
        return path, entry
    location.error(DiagnosticCode.INVALID_PROMPT_FILE, message)
    return path, ""


def _not_in_folder(written: str, known: list[str], folder: Folder) -> str:
    if f"prompts/{written.removeprefix('prompts/')}" in folder.files:
        return "; a workflow in a folder does not read prompts/, so move the file into its folder"
    return suggest(
        written, known, "create it; hidden files and those that git ignores are not read"
    )


def _compile_workflow(step: StepCompiler) -> WorkflowAction | None:
    child, location = step.given["workflow"], step.location.at("workflow")
    if isinstance(child, dict) and "from" in child:
        location.error(DiagnosticCode.UNSUPPORTED, GENERATED)
        return None
    if isinstance(child, dict):
        return WorkflowAction(step.inline_workflow(location))
    if child and isinstance(child, str):
        return WorkflowAction(str(child))
    message = "must be the name of a workflow file, or a map with `steps`"
    location.error(DiagnosticCode.INVALID_VALUE, message)
    return None


_Script = Annotated[Text, Field(description="A shell script. Pass values through `env`.")]
_Prompt = Annotated[Text, Field(description="What a coding agent is asked. A template.")]
_Answer = Annotated[Text, Field(description="One question to a model. A template.")]
_PromptFile = Annotated[
    Text, Field(description="A file under prompts/, or in the workflow's folder.")
]
_Child = Annotated[Any, WithJsonSchema({"description": "A file's name, or inline steps."})]

ACTIONS: dict[str, ActionSyntax] = {
    CommandAction.kind: ActionSyntax(
        {"command": _Script}, _compile_command, template_keys=("writes",), check=check_writes
    ),
    PromptAction.kind: ActionSyntax(
        {
            "prompt": _Prompt,
            "prompt_file": _PromptFile,
            "answer": _Answer,
            "answer_file": _PromptFile,
        },
        _compile_prompt,
        template_keys=("prompt", "answer"),
    ),
    WorkflowAction.kind: ActionSyntax({"workflow": _Child}, _compile_workflow),
    ReadAction.kind: ActionSyntax(
        {"read": forge_actions.Read},
        forge_actions.compile_read,
        template_keys=("read",),
        output=lambda read: event.THREAD_OUTPUTS if read.what == "thread" else event.LIST_OUTPUTS,
    ),
    PostAction.kind: ActionSyntax(
        {"post": forge_actions.Post},
        forge_actions.compile_post,
        template_keys=("post",),
        output=lambda post: event.POST_OUTPUTS,
        check=forge_actions.check_post,
    ),
    WaitAction.kind: ActionSyntax(
        {"wait": waits.Wait},
        waits.compile_wait,
        output=lambda wait: event.WAIT_OUTPUTS,
        check=waits.check_wait,
    ),
}
