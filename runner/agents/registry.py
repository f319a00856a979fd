"""The table of agent tools."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from runner.agents.claude.tool import Claude
from runner.agents.codex.tool import Codex
from runner.agents.custom import Custom
from runner.agents.job import PromptJob, PromptUsage
from runner.agents.json_events import BuiltIn
from runner.agents.opencode.tool import OpenCode
from runner.agents.tool import Json, Tool, ToolInfo
from runner.errors import BatonError, Code
from runner.language.definition import CustomTool

# In order of preference, for a step that names none.
BUILT_IN: Mapping[str, type[BuiltIn]] = {"claude": Claude, "codex": Codex, "opencode": OpenCode}


def facts(
    name: str,
    env: Mapping[str, str],
    custom_tools: Mapping[str, CustomTool],
    model: str | None = None,
) -> ToolInfo:
    """Look a tool up without starting it. A custom tool hides a built-in one of its name."""
    if name in custom_tools:
        return ToolInfo(installed=True, credentials=custom_tools[name].env, enforces_max_turns=True)
    if name in BUILT_IN:
        return BUILT_IN[name].facts(env, model)
    return ToolInfo(installed=False)


def create(job: PromptJob, spent: PromptUsage, folder: Path, schema: Json | None) -> Tool:
    name = job.lease["tool"]
    if name in job.custom_tools:
        return Custom(job, spent, folder, schema)
    if name in BUILT_IN:
        return BUILT_IN[name](job, spent, folder, schema)
    raise BatonError(
        Code.TOOL_FAILED,
        f"There is no tool named {name!r}. Use one of {', '.join(BUILT_IN)}, or add it to "
        "`custom_tools` in .baton/config.yaml.",
    )
