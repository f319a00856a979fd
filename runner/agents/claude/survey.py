"""Claude Code's settings in a project, and which of them a step leaves off."""

from collections.abc import Iterator
from pathlib import Path

from runner.agents import mistakes
from runner.agents.installation import read_config, table
from runner.agents.spec import Setting
from runner.agents.surveys import unloaded

SHARED, PERSONAL = ".claude/settings.json", ".claude/settings.local.json"
GUARD_FILES = {"hooks": SHARED, "deny rules": SHARED}
# It writes these as a person answers its questions, which a step does not ask.
_ANSWERS = (
    *("permissions", "enabledMcpjsonServers", "disabledMcpjsonServers"),
    *("enableAllProjectMcpServers", "spinnerTipsEnabled", "statusLine"),
)


def survey(root: Path) -> Iterator[Setting]:
    shared = yield from mistakes.read(root, SHARED)
    personal = read_config(root / PERSONAL)
    if shared.get("hooks") and not shared.get("disableAllHooks"):
        yield Setting(SHARED, "hooks", guard="hooks")
        yield from mistakes.in_hooks(SHARED, shared)
    denied = table(shared, "permissions").get("deny")
    yield from mistakes.in_rules(SHARED, "permissions.deny", denied, mistakes.TOOL_NAMES)
    # Rules for MCP tools hold in every tool.
    if isinstance(denied, list) and any(not str(rule).startswith("mcp__") for rule in denied):
        yield Setting(SHARED, "permissions.deny", guard="deny rules")
    if any(table(shared, "enabledPlugins").values()):
        fix = "copy the skills and agents that steps need to .claude/"
        yield Setting(SHARED, "enabledPlugins", f"Baton installs no plugins; {fix}")
    keys = [f"permissions.{k}" for k in ("deny", "ask") if table(personal, "permissions").get(k)]
    keys += (key for key in personal if key not in _ANSWERS)
    yield from unloaded(PERSONAL, keys, f"move what steps need to {SHARED}")
