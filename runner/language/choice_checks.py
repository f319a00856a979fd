"""Checks the tools and models that steps, aliases and `tool_args` name."""

import unicodedata
from collections.abc import Collection, Iterator

from runner.language import config
from runner.language.definition import Aliases, Fallback
from runner.language.diagnostics import (
    Diagnostic,
    DiagnosticCode,
    SourceLocation,
    is_similar,
    listed,
)
from runner.language.draft import WorkflowBody
from runner.language.folder import ALIASES, Folder
from runner.language.models import resolve


def check_tools(
    body: WorkflowBody, folder: Folder, built_in: Collection[str], found: list[Diagnostic]
) -> None:
    """Report a mistyped tool. A step would be held for ever, and a fallback passed over."""
    if not (named := [(tool, holder) for tool, _, holder in _choices(body) if tool]):
        return
    project = config.check_project_config(folder, [])
    tools = [*built_in, *project.custom_tools, *project.tools.values()]
    for tool, holder in named:
        location = holder._replace(found=found).at("tool")
        if tool in project.tools and tool not in tools:
            message = f'"{tool}" is an agent, and no tool; a step names one with `agent`'
            location.error(DiagnosticCode.INVALID_VALUE, message)
        else:
            check_tool_name(tool, tools, location)


def check_tool_name(name: str, tools: Collection[str], location: SourceLocation) -> None:
    """Report a typo. Any other unknown name may be a tool of an external driver."""
    if meant := typo_of(name, tools):
        message = f'there is no tool "{name}"; did you mean "{meant}"?'
        location.error(DiagnosticCode.INVALID_VALUE, message, since=2)


def check_tool_settings(folder: Folder, built_in: Collection[str], found: list[Diagnostic]) -> None:
    """Report entries of `tool_args` and of aliases that would have no effect."""
    given, root = config.parse_config(folder, config.CONFIG, "ProjectFile", [])
    custom = given.get("custom_tools", {})
    tools = [*built_in, *custom]
    for name in given.get("tool_args", ()):
        assert root
        location = root._replace(found=found).at("tool_args").at(name)
        check_tool_name(name, tools, location)
        if name in custom:
            message = "is a custom tool; write these arguments in its entry under `custom_tools`"
            location.error(DiagnosticCode.INVALID_VALUE, message)
    given, root = config.parse_config(folder, ALIASES, "AliasesFile", [])
    for alias, entries in given.get("aliases", {}).items():
        assert root
        for name in entries:
            location = root._replace(found=found).at("aliases").at(alias).at(name)
            if name not in tools:
                check_tool_name(name, [each for each in tools if each not in entries], location)
            if isinstance(location.value, list) and location.value[1:]:
                message = "only the first model is used; give steps a `fallback` for the others"
                location.warn(DiagnosticCode.NO_EFFECT, message)


def tool_warnings(body: WorkflowBody, tools: Collection[str]) -> list[Diagnostic]:
    """Warn of a `tool` that only an external driver could have. A typo is an error already."""
    found: list[Diagnostic] = []
    for tool, _, holder in _choices(body):
        if tool and tool not in tools and not typo_of(tool, tools):
            message = (
                f'only a driver of your own could run "{tool}"; add it under `custom_tools` in '
                f"{config.CONFIG}, or use one of {listed(tools)}"
            )
            holder._replace(found=found).at("tool").warn(DiagnosticCode.UNKNOWN_TOOL, message)
    return found


def model_warnings(body: WorkflowBody, aliases: Aliases) -> list[Diagnostic]:
    """Warn of a mistyped alias, and of one that has no model for the tool that a step names."""
    found: list[Diagnostic] = []
    for tool, model, holder in _choices(body):
        location = holder._replace(found=found)
        if not isinstance(model, str):
            continue
        if tool and not resolve(model, aliases, tool):
            message = f'the alias "{model}" has no model for {tool}; add one in {ALIASES}'
            location.at("tool").warn(DiagnosticCode.MISSING_MODEL, message)
        is_versioned = any(map(str.isdigit, model))  # such names differ little from each other
        if "model" in holder.value and not is_versioned and (meant := typo_of(model, aliases)):
            message = f'"{model}" is no alias; did you mean "{meant}"? If not, write '
            message += f"{{name: {model}}}"
            location.at("model").warn(DiagnosticCode.MISSING_MODEL, message)
    return found


def typo_of(name: str, known: Collection[str]) -> str | None:
    """Return the known name that `name` is a typo of, if any."""
    plain = unicodedata.normalize("NFKC", name)
    return (
        None if name in known else next((each for each in known if is_similar(plain, each)), None)
    )


def _choices(body: WorkflowBody) -> Iterator[tuple[str | None, object, SourceLocation]]:
    """Yield each map that can choose, with its `tool` and the model that it is sure to get."""
    defaults = body.location.at("defaults")
    lists: list[tuple[SourceLocation, tuple[Fallback, ...] | None]]
    lists = [(defaults, body.workflow.fallback)]
    yield None, body.workflow.model, defaults
    for draft, _ in body.all_steps():
        if prompt := draft.prompt:
            lists.append((draft.location, prompt.fallback))
            model = prompt.model or (None if prompt.agent else body.workflow.model)
            yield prompt.tool, model, draft.location
    for holder, fallback in lists:
        for index, each in enumerate(fallback or ()):
            yield each.tool, each.model, holder.at("fallback").at(index)
