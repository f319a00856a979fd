"""The tools that a prompt may run with, and the keys that a job must give them."""

from collections.abc import Iterable, Iterator

from runner.agents.registry import TOOLS, tool_info
from runner.engine.choice import configured_tool
from runner.engine.scores import judging_tool
from runner.language.definition import Definitions, Fallback, Model, PromptAction, Scorer, Step
from runner.language.models import for_fallback, resolve
from runner.language.templates import Template


def tools_and_keys(
    prompt: PromptAction,
    default: str | Model | None,
    fallback: tuple[Fallback, ...],
    definitions: Definitions,
) -> Iterator[tuple[str, Iterable[str]]]:
    """`default` and `fallback` are those of the nearest `defaults`."""
    tool = configured_tool(prompt, definitions, TOOLS, {}) or next(iter(TOOLS))
    agent = definitions.agent_for(prompt, tool)
    agents_model = agent.model if agent else None
    possible: list[str | Model | None]
    if not isinstance(prompt.model, Template):
        possible = [prompt.model or agents_model or default]
    elif isinstance(start := prompt.model.parts[0], str) and "/" in start:
        possible = [Model(start)]  # it names the vendor
    else:
        possible = [None, agents_model, *definitions.aliases]
    for model in possible:
        yield tool, _keys(tool, model, definitions)
        for entry in fallback if prompt.fallback is None else prompt.fallback:
            other, wanted = entry.tool or tool, for_fallback(entry, model, definitions.aliases)
            yield other, _keys(other, wanted, definitions)


def judge_and_keys(
    scorer: Scorer, step: Step, definitions: Definitions
) -> tuple[str, Iterable[str]]:
    tool = judging_tool(scorer, step, definitions, TOOLS, {}) or next(iter(TOOLS))
    return tool, _keys(tool, scorer.model, definitions)


def _keys(tool: str, wanted: str | Model | None, definitions: Definitions) -> Iterable[str]:
    if tool in definitions.config.custom_tools:
        return definitions.config.custom_tools[tool].env
    if tool not in TOOLS:  # an external driver's
        return ()
    model = resolve(wanted, definitions.aliases, tool) if wanted else None
    if model and TOOLS[tool].key_follows_model:
        return tool_info(tool, {}, {}, model.name).credentials
    return [TOOLS[tool].key_variable]
