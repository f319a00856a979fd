"""What the prompts of a project's workflows would run without, for `baton check`."""

from runner.agents.left_off import Survey
from runner.agents.registry import TOOLS, able_to_limit_reads, able_to_limit_tools
from runner.language.definition import Definitions, PromptAction
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation
from runner.language.pull import CheckedFolder
from runner.project.project import Project
from runner.project.prompts import outermost, prompts_of


def left_off(project: Project, pulled: CheckedFolder) -> list[Diagnostic]:
    workflows, found = outermost(pulled), list[Diagnostic]()
    survey = Survey(project.root, {name for each in workflows for name in each.mcp})
    for definitions in workflows:
        for _, prompt, own, _ in prompts_of(project, definitions):
            for tool in dict.fromkeys([own, *(each.tool or own for each in prompt.fallback or ())]):
                found += survey.left_off(prompt, definitions, tool, prompt.mcp)
            found += _held(prompt, definitions, own)
    return found


def _held(prompt: PromptAction, definitions: Definitions, tool: str) -> list[Diagnostic]:
    """Warn of tool limits that would hold the step, perhaps after others have spent tokens."""
    custom, found = definitions.config.custom_tools, list[Diagnostic]()
    agent = definitions.agent_for(prompt, tool)
    able = able_to_limit_reads if agent and agent.limits_reads else able_to_limit_tools
    is_unable = tool in (*TOOLS, *custom) and tool not in able(custom)
    what = "the paths that it reads" if tool in able_to_limit_tools(custom) else "its tools"
    if agent and (agent.tools is not None or agent.denied_tools) and is_unable:
        message = f"{tool} cannot limit {what}, so its step is held; give the step another `tool`"
        SourceLocation(found, agent.file).warn(DiagnosticCode.LEFT_OFF, message)
    return found
