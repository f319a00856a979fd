"""OpenCode's settings in a project, and which of them a step leaves off."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from runner.agents import mistakes
from runner.agents.installation import existing, parse_jsonc, table
from runner.agents.opencode.settings import FILES, SAFE_SETTINGS
from runner.agents.spec import Setting
from runner.agents.surveys import servers, subagents, unloaded

GUARD_FILES = {"hooks": ".opencode/plugins/", "deny rules": FILES[0]}
_NEVER = ("formatter", "lsp")
_COVERED = (
    *(*SAFE_SETTINGS, *_NEVER, "permission", "tools", "default_agent", "mcp", "plugin"),
    *("agent", "mode"),
    # These are for a person at its screen.
    *("theme", "keybinds", "tui", "command", "autoupdate", "share", "snapshot", "watcher"),
)


def survey(root: Path) -> Iterator[Setting]:
    yield from subagents(root, ".opencode/agent", ".opencode/agents")
    for file in (folder + name for folder in ("", ".opencode/") for name in FILES):
        config = yield from mistakes.read(root, file, _parse)
        if '"deny"' in json.dumps(config.get("permission")):
            yield Setting(file, "permission", guard="deny rules")
        yield from servers(file, config, "mcp")
        yield from unloaded(file, filter(config.get, _NEVER), "run such programs in a command step")
        if any(not _is_local(each) for each in _listed(config.get("plugin"))):
            fix = "put a plugin's code in .opencode/plugins to run its hooks"
            yield Setting(file, "plugin", f"Baton installs no plugins; {fix}")
        keys = [key for key in config if key not in _COVERED]
        for name in table(config, "agent"):
            own = table(config, "agent", name).keys() - {"permission", "tools", "description"}
            keys += [f"agent.{name}"] * bool(own)
        yield from unloaded(file, keys, "set what steps need in OPENCODE_CONFIG_CONTENT")
    for path in existing(root / ".opencode/plugin", root / ".opencode/plugins"):
        yield Setting(str(path.relative_to(root)), "", guard="hooks")
    for path in existing(root / ".opencode/tool", root / ".opencode/tools"):
        off = "these tools are left off; serve them through MCP, and list that in a prompt's `mcp`"
        yield Setting(str(path.relative_to(root)), "", off)


def _parse(text: str) -> object:
    """A variable may stand for a whole value, outside quotes."""
    return parse_jsonc(re.sub(r"\{env:[^}]+\}", "0", text))


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def _is_local(plugin: object) -> bool:
    """A plugin is a name or a path, alone or in a list with its options."""
    return str(next(iter(_listed(plugin)), plugin)).startswith((".", "file:"))
