"""Read the hooks that a project gives Claude Code: in its settings, skills, agents and plugins."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from runner.agents.hooks.table import Entry, entries
from runner.agents.installation import read_config, table
from runner.language.agent_files import LEADING_COMMENTS

SETTINGS = ".claude/settings.json"
MANIFEST = ".claude-plugin/plugin.json"


class ProjectHook(NamedTuple):
    entry: Entry
    skill: str = ""  # It applies once this skill has been used,
    agent: str = ""  # or only to this agent.
    file_name: str = ""  # A step may also name the agent by this.
    plugin: str = ""  # The folder of its plugin, from the project's root.


def read_hooks(root: Path) -> list[ProjectHook]:
    settings = read_config(root / SETTINGS, strict=True)
    if settings.get("disableAllHooks") is True:
        return []
    found = [ProjectHook(entry) for entry in entries(settings.get("hooks"), SETTINGS)]
    for pattern in ("skills/*/SKILL.md", "commands/**/*.md", "agents/**/*.md"):
        for path in sorted((root / ".claude").glob(pattern)):
            head = read_config(path, _front_matter, strict=True)
            name = str(head.get("name") or (path.parent.name if "SKILL" in pattern else path.stem))
            for entry in entries(head.get("hooks"), path.relative_to(root)):
                if pattern.startswith("agents"):
                    found.append(ProjectHook(entry, agent=name, file_name=path.stem))
                else:
                    found.append(ProjectHook(entry, skill=name))
    for folder in _plugins(root, settings):
        listed = (each for hooks in _plugin_hooks(root / folder) for each in entries(hooks, folder))
        found += (ProjectHook(entry, plugin=folder) for entry in listed)
    return found


def _front_matter(text: str) -> Any:
    """Parse only the name and the hooks: Claude Code allows descriptions that are invalid YAML."""
    head = re.match(rf"{LEADING_COMMENTS}\s*---[ \t]*\n(.*?\n)---", text, re.DOTALL)
    if not (head and re.search(r"(?ms)^hooks:.*\b(Stop|([A-Z][a-z]+){2,})\"?:", head[1])):
        return {}  # It lists no event. Other programs use that key too.
    import yaml

    try:
        return yaml.safe_load(
            "".join(re.findall(r"(?m)^(?:name|hooks):.*\n(?:[\s#].*\n)*", head[1]))
        )
    except yaml.YAMLError as error:
        raise ValueError(f"its hooks are not valid YAML: {error}") from error


def _plugins(root: Path, settings: dict[str, Any]) -> Iterator[str]:
    """Yield the folder of each enabled plugin that is in the project itself."""
    folders = [path.parents[1] for path in sorted(root.glob(f".claude/skills/*/{MANIFEST}"))]
    for name, is_enabled in table(settings, "enabledPlugins").items():
        plugin, _, market = name.partition("@")
        source = table(settings, "extraKnownMarketplaces", market, "source")
        if is_enabled and source.get("source") == "directory":
            top = root / str(source.get("path"))
            listed = read_config(top / ".claude-plugin/marketplace.json").get("plugins")
            for each in listed if isinstance(listed, list) else ():
                if isinstance(each, dict) and each.get("name") == plugin:
                    folders += [top / each["source"]] if isinstance(each.get("source"), str) else []
    paths = (os.path.relpath(folder, root) for folder in folders)
    yield from (path for path in dict.fromkeys(paths) if not path.startswith(".."))


def _plugin_hooks(folder: Path) -> Iterator[Any]:
    given = read_config(folder / MANIFEST).get("hooks")
    sources = given if isinstance(given, list) else [given]
    files = ["hooks/hooks.json", *(each for each in sources if isinstance(each, str))]
    for name in dict.fromkeys(map(os.path.normpath, files)):
        yield read_config(folder / name, strict=True).get("hooks")
    yield from (each.get("hooks", each) for each in sources if isinstance(each, dict))
