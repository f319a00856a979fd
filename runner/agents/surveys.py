"""Helpers for a tool's `survey`, which lists its settings in a project."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from runner.agents.installation import existing, table
from runner.agents.spec import Setting
from runner.agents.tool import Json


def unloaded(file: str, keys: Iterable[str], fix: str) -> Iterator[Setting]:
    return (Setting(file, key, f"is left off; {fix}") for key in keys if key != "$schema")


def servers(file: str, config: Json, key: str) -> Iterator[Setting]:
    """Yield the MCP servers under `key`, except those that the file itself disables."""
    names = [name for name in table(config, key) if table(config, key, name).get("enabled", True)]
    if names:
        yield Setting(file, key, servers=tuple(names))


def subagents(root: Path, *folders: str) -> Iterator[Setting]:
    off = "these agents' instructions are left off; copy one to .baton/agents for a step's `agent`"
    return (Setting(folder, "", off) for folder in folders if existing(root / folder))
