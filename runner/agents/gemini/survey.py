"""Gemini CLI's settings in a project, and which of them a step leaves off."""

import tomllib
from collections.abc import Iterator
from pathlib import Path

from runner.agents import mistakes
from runner.agents.gemini.policy import PROJECT_FOLDER, SHELL
from runner.agents.gemini.settings import NEVER_FIRED, PROJECT_FILE, SAFE_SETTINGS
from runner.agents.installation import existing, table
from runner.agents.spec import Setting
from runner.agents.surveys import servers, subagents, unloaded

GUARD_FILES = {"hooks": PROJECT_FILE, "deny rules": f"{PROJECT_FOLDER}/"}
_EVENTS = (
    *("BeforeTool", "AfterTool", "BeforeAgent", "AfterAgent", "BeforeModel", "AfterModel"),
    *("BeforeToolSelection", "SessionStart", "PreCompress", *NEVER_FIRED),
)
_COVERED = (
    *("hooks", "hooksConfig", "mcpServers", "mcp"),
    *("ui", "ide", "general", "privacy", "telemetry"),  # These do not change its work.
)


def survey(root: Path) -> Iterator[Setting]:
    yield from subagents(root, ".gemini/agents")
    config = yield from mistakes.read(root, PROJECT_FILE)
    if hooks := table(config, "hooks"):
        yield Setting(PROJECT_FILE, "hooks", guard="hooks")
        yield from mistakes.in_hooks(PROJECT_FILE, config, _EVENTS, [SHELL])
    events = (f"hooks.{event}" for event in NEVER_FIRED if hooks.get(event))
    yield from unloaded(PROJECT_FILE, events, "a step has no such event, so use AfterAgent")
    if denied := table(config, "tools").get("exclude"):
        yield Setting(PROJECT_FILE, "tools.exclude", guard="deny rules")
        yield from mistakes.in_rules(PROJECT_FILE, "tools.exclude", denied, [SHELL])
    for path in sorted(root.glob(f"{PROJECT_FOLDER}/*.toml")):
        yield Setting(str(path.relative_to(root)), "", guard="deny rules")
        yield from mistakes.read(root, str(path.relative_to(root)), tomllib.loads)
    yield from servers(PROJECT_FILE, config, "mcpServers")
    keys = ["mcp.serverCommand"] * ("serverCommand" in table(config, "mcp"))
    for group in (group for group in config if group not in _COVERED):
        names = [name for name in table(config, group) if name not in SAFE_SETTINGS.get(group, ())]
        keys += (
            (f"{group}.{name}" for name in names) if isinstance(config[group], dict) else [group]
        )
    yield from unloaded(PROJECT_FILE, keys, "where gemini has an option, pass that in `tool_args`")
    if existing(root / ".gemini/.env"):
        yield Setting(".gemini/.env", "", "is left off; put its variables in .baton/env/env.yaml")
