"""What the prompts of a project's workflows would run without, for `baton check`."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from runner.agents.installation import find_program
from runner.agents.left_off import Survey
from runner.agents.registry import TOOLS, able_to_limit_tools
from runner.engine.choice import configured_tool
from runner.errors import BatonError
from runner.language.definition import Definitions, Fallback, PromptAction, Workflow
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation
from runner.language.pull import CheckedFolder
from runner.project.project import Project


def left_off(project: Project, pulled: CheckedFolder) -> list[Diagnostic]:
    valid: list[Definitions] = []
    for name in pulled.workflows:
        with suppress(BatonError):  # its errors are shown
            valid.append(pulled.pin(name))
    survey = Survey(project.root, {name for each in valid for name in each.mcp})
    called = {name for each in valid for name in each.workflows if name != each.name}
    installed = (name for name in TOOLS if find_program(name, project.env))
    default, found = next(installed, next(iter(TOOLS))), list[Diagnostic]()
    for definitions in (each for each in valid if each.name not in called):
        for prompt in _prompts(definitions):
            own = configured_tool(prompt, definitions, TOOLS, project.machine.tools) or default
            for tool in dict.fromkeys([own, *(each.tool or own for each in prompt.fallback or ())]):
                found += survey.left_off(prompt, definitions, tool, prompt.mcp)
            found += _held(prompt, definitions, own)
    return found


def _held(prompt: PromptAction, definitions: Definitions, tool: str) -> list[Diagnostic]:
    """Warn of tool limits that would hold the step, perhaps after others have spent tokens."""
    custom, found = definitions.config.custom_tools, list[Diagnostic]()
    agent = definitions.agent_for(prompt, tool)
    is_unable = tool in (*TOOLS, *custom) and tool not in able_to_limit_tools(custom)
    if agent and (agent.tools is not None or agent.denied_tools) and is_unable:
        message = (
            f"{tool} cannot limit its tools, so its step is held; give the step another `tool`"
        )
        SourceLocation(found, agent.file).warn(DiagnosticCode.LEFT_OFF, message)
    return found


def _prompts(definitions: Definitions) -> Iterator[PromptAction]:
    """Yield each prompt, with the `mcp` and `fallback` that it inherits."""
    pending, seen = [definitions.workflows[definitions.name]], set[object]()
    while pending:
        flow = pending.pop()
        for step in flow.steps.values():
            if isinstance(prompt := step.action, PromptAction):
                mcp, fallback = _inherited(prompt, flow)
                yield replace(prompt, mcp=mcp, fallback=fallback)
            elif child := definitions.child_of(step):
                mcp, fallback = _inherited(child, flow)
                if (key := (id(child), mcp, fallback)) not in seen:
                    seen.add(key)
                    pending.append(child._replace(mcp=mcp, fallback=fallback))


def _inherited(
    own: PromptAction | Workflow, outer: Workflow
) -> tuple[tuple[str, ...] | None, tuple[Fallback, ...] | None]:
    return (
        outer.mcp if own.mcp is None else own.mcp,
        outer.fallback if own.fallback is None else own.fallback,
    )
