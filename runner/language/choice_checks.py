"""Checks the tools and models that steps, aliases and `tool_args` name."""

import unicodedata
from collections.abc import Collection, Iterator

from runner.language import config
from runner.language.definition import Aliases, Fallback, Model
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation, is_similar
from runner.language.draft import WorkflowBody
from runner.language.folder import ALIASES, Folder
from runner.language.models import resolve


def check_tools(
    body: WorkflowBody, folder: Folder, built_in: Collection[str], found: list[Diagnostic]
) -> None:
    """Report a mistyped tool. A step would be held for ever, and a fallback passed over."""
    if not (named := list(_named_tools(body))):
        return
    project = config.check_project_config(folder, [])
    tools = [*built_in, *project.custom_tools, *project.tools.values()]
    for tool, _, holder in named:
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
    for alias, entries in (given.get("aliases") or {}).items():
        assert root
        for name, choices in entries.items():
            location = root._replace(found=found).at("aliases").at(alias).at(name)
            if name not in tools:
                check_tool_name(name, [each for each in tools if each not in entries], location)
            if choices[1:]:
                message = "only the first model is used; give steps a `fallback` for the others"
                location.warn(DiagnosticCode.NO_EFFECT, message)


def model_warnings(body: WorkflowBody, aliases: Aliases) -> list[Diagnostic]:
    """Warn where a named tool gets an alias that has no model for it."""
    found: list[Diagnostic] = []
    for tool, model, holder in _named_tools(body):
        if model and not resolve(model, aliases, tool):
            message = f'the alias "{model}" has no model for {tool}; add one in {ALIASES}'
            holder._replace(found=found).at("tool").warn(DiagnosticCode.MISSING_MODEL, message)
    return found


def typo_of(name: str, known: Collection[str]) -> str | None:
    """Return the known name that `name` is a typo of, if any."""
    plain = unicodedata.normalize("NFKC", name)
    return (
        None if name in known else next((each for each in known if is_similar(plain, each)), None)
    )


def _named_tools(body: WorkflowBody) -> Iterator[tuple[str, str | Model | None, SourceLocation]]:
    """Yield each `tool`, with the model that it is sure to get, and the map that holds it."""
    lists: list[tuple[SourceLocation, tuple[Fallback, ...] | None]]
    lists = [(body.location.at("defaults"), body.workflow.fallback)]
    for draft, _ in body.all_steps():
        if prompt := draft.prompt:
            lists.append((draft.location, prompt.fallback))
            model = prompt.model or (None if prompt.agent else body.workflow.model)
            if prompt.tool:
                yield prompt.tool, model if isinstance(model, str) else None, draft.location
    for holder, fallback in lists:
        for index, each in enumerate(fallback or ()):
            if each.tool:
                yield each.tool, each.model, holder.at("fallback").at(index)
