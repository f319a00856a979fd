"""The registry of built-in agents. To add one, add its package to `_PACKAGES`.

Most commands import this module, so an agent's code is only imported when it is used.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from runner.agents.spec import ToolSpec
from runner.errors import BatonError, Code

if TYPE_CHECKING:
    from runner.agents.tool import PromptJob, PromptUsage, Tool, ToolInfo
    from runner.language.definition import CustomTool

# Each package defines `SPEC`. A step that names no tool prefers them in this order.
_PACKAGES = (
    *("runner.agents.claude", "runner.agents.codex", "runner.agents.opencode"),
    *("runner.agents.gemini", "runner.agents.copilot"),
)
TOOLS: dict[str, ToolSpec] = {
    spec.name: spec for spec in (import_module(name).SPEC for name in _PACKAGES)
}
# The variables that show a coding agent's session, with its tool. Any agent may set the last two.
SESSION_VARIABLES: dict[str, str | None] = {
    **{variable: name for name, spec in TOOLS.items() for variable in spec.session_variables},
    **dict.fromkeys(("BATON_AGENT_SESSION", "TEAMAI_AGENT_SESSION_ID")),
}


class AgentSession(NamedTuple):
    variable: str
    tool: str | None


def session_of(env: Mapping[str, str]) -> AgentSession | None:
    """Return the coding agent's session that this environment is from, if any."""
    return next((AgentSession(*e) for e in SESSION_VARIABLES.items() if env.get(e[0])), None)


def model_variables(variables: Iterable[str]) -> list[str]:
    """Select the model endpoint variables. Every tool gets all: it may use another's provider."""
    from runner.agents.clouds.login import SETTINGS

    patterns = [SETTINGS, *filter(None, (spec.setting_variables for spec in TOOLS.values()))]
    return [name for name in variables if any(re.fullmatch(each, name) for each in patterns)]


def able_to_limit_tools(custom_tools: Mapping[str, CustomTool]) -> list[str]:
    return [name for name, spec in TOOLS.items() if spec.limits_tools and name not in custom_tools]


def able_to_limit_reads(custom_tools: Mapping[str, CustomTool]) -> list[str]:
    return [name for name in able_to_limit_tools(custom_tools) if TOOLS[name].limits_reads]


def tool_info(
    name: str,
    env: Mapping[str, str],
    custom_tools: Mapping[str, CustomTool],
    model: str | None = None,
) -> ToolInfo:
    """Describe a tool without starting it. A custom tool overrides a built-in one of its name."""
    from runner.agents.tool import ToolInfo

    if name in custom_tools:
        entry = custom_tools[name]
        return ToolInfo(installed=True, credentials=entry.env, enforces_max_turns=not entry.is_acp)
    if name in TOOLS:
        return TOOLS[name].load().info(env, model)
    return ToolInfo(installed=False)


def create(job: PromptJob, spent: PromptUsage, folder: Path) -> Tool:
    from runner.agents.custom import CommandTool

    name = job.lease["tool"]
    if name in job.custom_tools and job.custom_tools[name].is_acp:
        from runner.agents.acp.custom import CustomAcpTool

        return CustomAcpTool(job, spent, folder)
    if name in job.custom_tools:
        return CommandTool(job, spent, folder)
    if name in TOOLS:
        return TOOLS[name].load()(job, spent, folder)
    raise BatonError(
        Code.TOOL_FAILED,
        f"There is no tool named {name!r}. Use one of {', '.join(TOOLS)}, or add it to "
        "`custom_tools` in .baton/config.yaml.",
    )
