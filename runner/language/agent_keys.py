"""Turns the keys of an agent's file into an `Agent`, and notes those that have no effect."""

import re
from collections.abc import Collection, Iterator

from runner.language.definition import Agent, Aliases, Model
from runner.language.diagnostics import (
    Diagnostic,
    DiagnosticCode,
    SourceLocation,
    is_similar,
    listed,
)
from runner.language.folder import ALIASES
from runner.language.template_checks import template_error
from runner.language.values import Scalar

_SHARED_TOOL = "claude"  # whose models the files in its own folder name
_APPLIED = ("model", "effort", "tools", "disallowedTools", "maxTurns")
_LABELS = ("name", "description", "color")  # only a tool's own menus show them
_YAML_KEYS = ("instructions", "tool_extras", "targets")
_CODEX_EFFORT = "model_reasoning_effort"
# What to write in place of a key that Baton does not apply.
_INSTEAD = {
    "hooks": "write them in the tool's own settings, whose hooks run in each of its steps",
    "skills": "ask for each skill by name in the prompt",
    "permissionMode": "the step's `workspace` decides what it may change, and nobody is asked",
    "initialPrompt": "put it in the step's prompt",
    "isolation": "give the step `workspace: new`",
    "memory": "give the step `session: thread` to remember earlier runs",
    "background": "steps that do not need each other already run side by side",
    "allowed-tools": "rename it to `tools`",
    "allowedTools": "rename it to `tools`",
    "disallowed-tools": "rename it to `disallowedTools`",
}
_TOOL = r"[\w.:/*-]+(?:\(.*\))?"


def from_markdown(keys: SourceLocation, instructions: str) -> Agent:
    _refuse_typos(keys, _APPLIED)
    return _apply(Agent(instructions, file=keys.file), keys)


def from_shared_file(keys: SourceLocation, instructions: str, aliases: Aliases) -> Agent:
    """Build an agent from Claude Code's folder. Other tools do not know its models."""
    hooks = keys.value.get("hooks")
    has_hooks = isinstance(hooks, dict) and any(isinstance(each, list) for each in hooks.values())
    own = _apply(Agent(instructions, file=keys.file), keys, ["hooks"] * has_hooks)
    mapped = aliases.get(str(own.model), ())

    def for_others(key: str, fix: str) -> list[Diagnostic]:
        return _note(keys.at(key), f"is left off in a step of another tool; {fix}")

    notes = list(own.left_off)
    if has_hooks:
        notes += for_others("hooks", f"give the step `tool: {_SHARED_TOOL}`")
    if own.effort:
        notes += for_others("effort", "give the step `model: {name, effort}`")
    by_tool = dict.fromkeys(mapped, own._replace(effort=None, left_off=tuple(notes)))
    is_hidden = mapped and _SHARED_TOOL not in mapped  # by an alias that has nothing for it
    by_tool[_SHARED_TOOL] = own._replace(model=Model(str(own.model))) if is_hidden else own
    if own.model:
        fix = f"give the step a `model`, or make {own.model} an alias in {ALIASES}"
        notes += for_others("model", fix)
    return own._replace(model=None, effort=None, left_off=tuple(notes), by_tool=by_tool)


def from_yaml(keys: SourceLocation, instructions: str) -> Agent:
    """Build an agent from teamai's format, where an empty `tools` sets no limit."""
    _refuse_typos(keys, (*_APPLIED, *_YAML_KEYS))
    agent = _apply(Agent(instructions, file=keys.file), keys, _YAML_KEYS)
    agent = agent._replace(tools=agent.tools or None)
    by_tool, extras = {}, keys.at("tool_extras")
    for tool in extras.value if _is_map(extras) else ():
        by_tool[tool] = _apply(agent, extras.at(tool)) if _is_map(extras.at(tool)) else agent
    if not (targets := _words(keys.at("targets"))):
        return agent._replace(by_tool=by_tool)
    fix = f"give the step `tool: {targets[0]}`"
    notes = _note(keys.at("targets"), f"does not choose the step's tool, which is another; {fix}")
    by_tool = {tool: by_tool.get(tool, agent) for tool in targets} | {
        tool: each._replace(left_off=(*each.left_off, *notes))
        for tool, each in by_tool.items()
        if tool not in targets
    }
    return agent._replace(left_off=(*agent.left_off, *notes), by_tool=by_tool)


def _apply(agent: Agent, keys: SourceLocation, known: Collection[str] = ()) -> Agent:
    """Return the agent with these keys on top. The caller handles those in `known`."""
    at, given = keys.at, keys.value
    if model := _text(at("model")):
        inherits = model.lower() == "inherit" and keys.run_format > 1
        agent = agent._replace(model=None if inherits else model)
    if "tools" in given:
        names = _tools(at("tools"))
        agent = agent._replace(tools=None if "*" in names else names)
    servers = dict(agent.servers)
    for key, name in _servers(keys):
        message = f'the MCP server "{name}" is left off; list it in the step\'s `mcp`'
        servers.setdefault(name, *_note(at(key), message))
    return agent._replace(
        effort=_text(at("effort")) or _text(at(_CODEX_EFFORT)) or agent.effort,
        denied_tools=(*agent.denied_tools, *_tools(at("disallowedTools"))),
        max_turns=_count(at("maxTurns")) or agent.max_turns,
        servers=servers,
        left_off=(*agent.left_off, *_unapplied(keys, known)),
    )


def _unapplied(keys: SourceLocation, known: Collection[str]) -> Iterator[Diagnostic]:
    known = (*known, *_APPLIED, *_LABELS, _CODEX_EFFORT, "mcpServers")
    rest = [key for key in keys.value if key not in known and not key.startswith("x-")]
    for key in rest:
        if key in _INSTEAD and not _is_empty(keys.at(key)):
            yield from _note(keys.at(key), f"is left off; {_INSTEAD[key]}")
    if unknown := [key for key in rest if key not in _INSTEAD]:
        message = f"{listed(unknown)}: left off; Baton applies only {', '.join(_APPLIED)}"
        yield from _note(keys._replace(line=keys.at(unknown[0]).line), message)


def _refuse_typos(keys: SourceLocation, known: Collection[str]) -> None:
    for key in keys.value.keys() - {*known, *_INSTEAD}:
        if meant := next((each for each in known if is_similar(key, each)), None):
            message = f'is not a known key; did you mean "{meant}"?'
            keys.at(key).error(DiagnosticCode.UNKNOWN_KEY, message)


def _servers(keys: SourceLocation) -> Iterator[tuple[str, str]]:
    """Yield each MCP server that the agent expects, with the key that names it."""
    given = () if _is_empty(keys.at("mcpServers")) else keys.value["mcpServers"]
    for entry in [given] if isinstance(given, str | dict) else given:
        names = _split(entry) if isinstance(entry, str) else entry
        yield from (("mcpServers", name) for name in names if isinstance(name, str))
    for tool in _words(keys.at("tools")._replace(found=[])):
        if server := re.fullmatch(r"mcp__([\w.-]+?)(?:__.*)?", tool):
            yield "tools", server[1]


def _tools(location: SourceLocation) -> tuple[str, ...]:
    names = _words(location)
    if wrong := next((name for name in names if not re.fullmatch(_TOOL, name)), None):
        message = f'"{wrong[:80]}" is not a tool; write names, as in `Read, Bash(git diff:*)`'
        location.error(DiagnosticCode.INVALID_VALUE, message)
    return names


def _words(location: SourceLocation) -> tuple[str, ...]:
    if _is_empty(location):
        return ()
    entries = location.value if isinstance(location.value, list) else [location.value]
    if not all(isinstance(each, str) for each in entries):
        message = "must be a list of names, or names with commas between them"
        location.error(DiagnosticCode.INVALID_VALUE, message)
        return ()
    # In [Bash(a, b)], YAML has already split at the comma.
    return tuple(dict.fromkeys(_split(", ".join(entries))))


def _split(text: str) -> list[str]:
    """Split at commas and spaces, except between parentheses."""
    words, depth = [""], 0
    for char in text:
        depth = max(0, depth + (char == "(") - (char == ")"))
        if depth == 0 and (char == "," or char.isspace()):
            words.append("")
        else:
            words[-1] += char
    return [word for word in words if word]


def _text(location: SourceLocation) -> str | None:
    if _is_empty(location):
        return None
    if not isinstance(location.value, str) or "\0" in location.value:
        location.error(DiagnosticCode.INVALID_VALUE, "must be one name, as text")
        return None
    if "{{" in location.value:
        template_error(location, "takes no template; write the name")
    return str(location.value)


def _count(location: SourceLocation) -> int | None:
    if _is_empty(location):
        return None
    if isinstance(location.value, str) and re.fullmatch("[1-9][0-9]{0,8}", location.value):
        return int(location.value)
    location.error(DiagnosticCode.INVALID_VALUE, "must be a whole number from 1 up")
    return None


def _is_map(location: SourceLocation) -> bool:
    if not (isinstance(location.value, dict) or _is_empty(location)):
        location.error(DiagnosticCode.INVALID_VALUE, "must be a map of names to values")
    return isinstance(location.value, dict)


def _is_empty(location: SourceLocation) -> bool:
    value = location.value
    return not value or (isinstance(value, Scalar) and value.value is None)


def _note(location: SourceLocation, message: str) -> list[Diagnostic]:
    """Return a warning. It is shown only if a step uses the agent, so it is not in `found`."""
    notes: list[Diagnostic] = []
    location._replace(found=notes).warn(DiagnosticCode.LEFT_OFF, message)
    return notes
