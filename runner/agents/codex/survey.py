"""Codex's settings in a project, and which of them a step leaves off."""

import tomllib
from collections.abc import Iterator
from pathlib import Path

from runner.agents import mistakes
from runner.agents.codex.settings import CONFIG, HOOKS
from runner.agents.installation import table
from runner.agents.spec import Setting
from runner.agents.surveys import servers, subagents, unloaded

GUARD_FILES = {"hooks": HOOKS, "deny rules": ".codex/rules/"}
_COVERED = (
    *("hooks", "mcp_servers", "features", "sandbox_mode"),
    *("tui", "approval_policy"),  # These are for a person at its screen.
)


def survey(root: Path) -> Iterator[Setting]:
    yield from subagents(root, ".codex/agents")
    hooks = yield from mistakes.read(root, HOOKS)
    config = yield from mistakes.read(root, CONFIG, tomllib.loads)
    for file, given in ((HOOKS, hooks), (CONFIG, config)):
        if given.get("hooks"):
            yield Setting(file, "hooks", guard="hooks")
            yield from mistakes.in_hooks(file, given)
    for path in sorted(root.glob(".codex/rules/*.rules")):
        yield Setting(str(path.relative_to(root)), "", guard="deny rules")
    yield from servers(CONFIG, config, "mcp_servers")
    if config.get("sandbox_mode") in ("read-only", "workspace-write"):
        fix = "confine the step with `workspace: read-only` or `requires: {isolation: sandbox}`"
        yield from unloaded(CONFIG, ["sandbox_mode"], fix)
    keys = [key for key in config if key not in _COVERED]
    keys += (f"features.{key}" for key in table(config, "features") if not key.endswith("hooks"))
    yield from unloaded(CONFIG, {"model"}.intersection(keys), "give the step that `model`")
    fix = "pass it in config.yaml, as `tool_args: {codex: [-c, KEY=VALUE]}`"
    yield from unloaded(CONFIG, (key for key in keys if key != "model"), fix)
