"""Warns of the models that a budget in dollars would refuse, for `check` and the dry run."""

from collections.abc import Iterator, Mapping

from runner.agents.prices import is_sure_to_lack_price
from runner.agents.registry import TOOLS
from runner.language import models
from runner.language.config import CONFIG
from runner.language.definition import Definitions, Model, PromptAction
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation
from runner.language.templates import Template
from runner.project.project import Project
from runner.project.prompts import prompts_of


def unpriced(
    project: Project, definitions: Definitions, tools: Mapping[str, str] = {}
) -> list[Diagnostic]:
    found: list[Diagnostic] = []
    steps: dict[str, str] = {}  # by model, the first that names it
    for step, prompt, tool, inherited in prompts_of(project, definitions, tools):
        if inherited.has_dollar_budget and not prompt.interactive:
            for model in _models(definitions, prompt, tool, inherited.model):
                steps.setdefault(model, step)
    location = SourceLocation(found, f"{project.folder_name}/{CONFIG}", field="prices")
    for model, step in steps.items():
        if is_sure_to_lack_price(definitions.config.prices, model):
            message = (
                f'{model} has no known price, so the step "{step}" of {definitions.name} would '
                "fail under its budget in dollars; correct the name, or "
                f'add `"{model}": {{input: N, output: N}}`, in dollars per million tokens'
            )
            location.warn(DiagnosticCode.UNKNOWN_PRICE, message)
    return found


def _models(
    definitions: Definitions, prompt: PromptAction, tool: str, default: str | Model | None
) -> Iterator[str]:
    """Yield the models of a prompt and its fallbacks that only Baton could price."""
    agent, aliases = definitions.agent_for(prompt, tool), definitions.aliases
    own = prompt.model or (agent and agent.model) or default
    named = None if isinstance(own, Template) else own
    fallbacks = (
        (each.tool or tool, models.for_fallback(each, named, aliases))
        for each in prompt.fallback or ()
    )
    for name, wanted in ((tool, named), *fallbacks):
        is_built_in = name in TOOLS and name not in definitions.config.custom_tools
        # A tool with many vendors has a catalogue of its own, with prices.
        needs_price = is_built_in and not TOOLS[name].key_follows_model
        if wanted and needs_price and (model := models.resolve(wanted, aliases, name)):
            yield model.name
