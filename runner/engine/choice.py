"""Choose the tool, the model and the effort of a prompt."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from runner.engine.messages import DriverProfile
from runner.engine.node import Node
from runner.engine.requirements import fallback_at
from runner.engine.run import Run
from runner.engine.scope import NodeScope
from runner.language import models
from runner.language.definition import Definitions, Model, PromptAction
from runner.language.folder import ALIASES
from runner.language.templates import Template
from runner.language.values import has_unknown

# What a template may give. It may come from an agent or an outsider, and goes into arguments and
# into configuration files, in which some tools expand braces.
_MODEL_NAME = re.compile(r"\w[\w.:/@+\[\]-]{0,255}", re.ASCII)


class Choice(NamedTuple):
    """A prompt's model for one tool. With none, the tool chooses."""

    model: str | None = None
    effort: str | None = None
    is_filled: bool = False  # a template gave the name itself, and not an alias
    problem: str | None = None  # why the tool cannot be started
    needs_tool: bool = False  # `model` is an alias, and no tool is known to look it up for


def tool_for(
    node: Node, definitions: Definitions, profile: DriverProfile, fallback: int
) -> str | None:
    """Return the tool that runs a prompt, or None to let a driver that lists no tools choose."""
    if not isinstance(prompt := node.step.action, PromptAction):
        return None
    if (entry := fallback_at(node, fallback)) and entry.tool:
        return entry.tool
    tool = configured_tool(prompt, definitions, profile.built_in_tools, profile.tool_names)
    built_in, installed = profile.built_in_tools, profile.can.get("tools")
    if tool or installed is None:
        return tool
    return next((each for each in built_in if each in installed), built_in[0])


def configured_tool(
    prompt: PromptAction,
    definitions: Definitions,
    built_in: Collection[str],
    overrides: Mapping[str, str],
) -> str | None:
    """Return the tool that the step or a setting names, if any does."""
    config, agent = definitions.config, prompt.agent
    names = {**config.tools, **overrides}
    if prompt.tool:
        return prompt.tool
    if agent in names:
        return names[agent]
    return agent if agent in built_in or agent in config.custom_tools else names.get("default")


def model_for(run: Run, node: Node, tool: str | None, fallback: int) -> Choice:
    if not isinstance(prompt := node.step.action, PromptAction):
        return Choice()
    aliases = run.definitions.aliases
    own = _own_model(run, node, prompt, tool)
    if own.problem:
        return Choice(problem=own.problem)
    wanted = own.model
    if entry := fallback_at(node, fallback):
        wanted, own = models.for_fallback(entry, wanted, aliases), _Wanted(None)
    if not wanted:
        return Choice(effort=own.effort)
    if model := models.resolve(wanted, aliases, tool):
        return Choice(
            model.name, own.effort or model.effort, own.is_filled and wanted not in aliases
        )
    if tool is None:
        return Choice(str(wanted), needs_tool=True)
    return Choice(
        problem=f'Its model is the alias "{wanted}", which has no model for {tool}. Add one in '
        f"{ALIASES}, or give the step another `tool` or `model`, and start a new run."
    )


class _Wanted(NamedTuple):
    """What a step asks for, before aliases are looked up."""

    model: str | Model | None
    effort: str | None = None  # its agent's
    is_filled: bool = False
    problem: str | None = None


def _own_model(run: Run, node: Node, prompt: PromptAction, tool: str | None) -> _Wanted:
    default = None
    if isinstance(prompt.model, Template):
        if (filled := _filled(run, node, prompt.model)).model or filled.problem:
            return filled
    elif prompt.model:
        return _Wanted(prompt.model)
    else:
        default = next(filter(None, (n.flow.model for n in node.lineage() if n.workflow)), None)
    agent = run.definitions.agent_for(prompt, tool)
    return _Wanted(agent.model or default, agent.effort) if agent else _Wanted(default)


def _filled(run: Run, node: Node, template: Template) -> _Wanted:
    scope = NodeScope(run, node)
    text = template.render(scope).strip()
    is_known = not (run.is_dry_run and has_unknown(template.value(scope)))
    if text and is_known and not (text in run.definitions.aliases or _MODEL_NAME.fullmatch(text)):
        shown = ascii(text[:80])
        problem = (
            f"Its `model` was filled in as {shown}, which is neither an alias nor a model's name. "
            "A name is one word of letters, digits and _ . : / @ + [ ] -, up to 256 characters."
        )
        return _Wanted(None, problem=problem)
    return _Wanted(text, is_filled=True)
