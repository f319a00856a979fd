"""Helpers for a tool's `survey`, which lists its settings in a project."""

from collections.abc import Iterable, Iterator

from runner.agents.installation import table
from runner.agents.spec import Setting
from runner.agents.tool import Json


def unloaded(file: str, keys: Iterable[str], fix: str) -> Iterator[Setting]:
    return (Setting(file, key, f"is left off; {fix}") for key in keys if key != "$schema")


def servers(file: str, config: Json, key: str) -> Iterator[Setting]:
    """Yield the MCP servers under `key`, except those that the file itself disables."""
    names = [name for name in table(config, key) if table(config, key, name).get("enabled", True)]
    if names:
        yield Setting(file, key, servers=tuple(names))
