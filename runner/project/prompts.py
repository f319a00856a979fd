"""Lists a workflow's prompts with what they inherit, without starting a run."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from runner.agents.installation import find_program
from runner.agents.registry import TOOLS
from runner.engine.choice import configured_tool
from runner.errors import BatonError
from runner.language.definition import Budget, Definitions, Fallback, Model, PromptAction, Workflow
from runner.language.pull import CheckedFolder
from runner.project.project import Project


class Inherited(NamedTuple):
    mcp: tuple[str, ...] | None = None
    fallback: tuple[Fallback, ...] | None = None
    model: str | Model | None = None  # `defaults.model`
    has_dollar_budget: bool = False

    def through(self, own: PromptAction | Workflow, budget: Budget | None) -> "Inherited":
        budgets = (budget, own.budget) if isinstance(own, Workflow) else (budget,)
        return Inherited(
            self.mcp if own.mcp is None else own.mcp,
            self.fallback if own.fallback is None else own.fallback,
            (own.model if isinstance(own, Workflow) else None) or self.model,
            self.has_dollar_budget or any(each and each.usd for each in budgets),
        )


class PromptUse(NamedTuple):
    step: str
    prompt: PromptAction  # with the `mcp` and `fallback` that it inherits
    tool: str  # the one that this machine would choose
    inherited: Inherited


def outermost(pulled: CheckedFolder) -> list[Definitions]:
    """Return the valid workflows that no other one calls."""
    valid: list[Definitions] = []
    for name in pulled.workflows:
        with suppress(BatonError):  # its errors are shown
            valid.append(pulled.pin(name))
    called = {name for each in valid for name in each.workflows if name != each.name}
    return [each for each in valid if each.name not in called]


def prompts_of(
    project: Project, definitions: Definitions, tools: Mapping[str, str] = {}
) -> Iterator[PromptUse]:
    """`tools` is the option --tools."""
    installed = (name for name in TOOLS if find_program(name, project.env))
    default, tools = next(installed, next(iter(TOOLS))), {**project.machine.tools, **tools}
    root = definitions.workflows[definitions.name]
    pending, seen = [(root, Inherited().through(root, None))], set[object]()
    while pending:
        flow, outer = pending.pop()
        for step in flow.steps.values():
            if isinstance(prompt := step.action, PromptAction):
                own = outer.through(prompt, step.budget)
                tool = configured_tool(prompt, definitions, TOOLS, tools) or default
                prompt = replace(prompt, mcp=own.mcp, fallback=own.fallback)
                yield PromptUse(step.id, prompt, tool, own)
            elif child := definitions.child_of(step):
                inner = outer.through(child, step.budget)
                if (key := (id(child), inner)) not in seen:
                    seen.add(key)
                    pending.append((child, inner))
