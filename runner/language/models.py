"""The forms of `model`, and the aliases in models/aliases.yaml that give each tool its own."""

from runner.language import config
from runner.language.definition import Aliases, Fallback, Model
from runner.language.diagnostics import Diagnostic
from runner.language.folder import ALIASES, Folder
from runner.language.template_checks import check_setting


def read_aliases(folder: Folder, found: list[Diagnostic]) -> Aliases:
    if folder.run_format == 1:
        return {}
    given, root = config.parse_config(folder, ALIASES, "AliasesFile", found)
    if root and "aliases" in given:
        check_setting(root.at("aliases"))
    return {
        alias: {tool: Model(entry["model"], entry.get("effort")) for tool, entry in entries.items()}
        for alias, entries in given.get("aliases", {}).items()
    }


def resolve(wanted: str | Model, aliases: Aliases, tool: str | None) -> Model | None:
    """Return the model for this tool, or None if `wanted` is an alias that has none for it."""
    if isinstance(wanted, Model):
        return wanted
    return aliases[wanted].get(tool or "") if wanted in aliases else Model(wanted)


def for_fallback(entry: Fallback, own: str | Model | None, aliases: Aliases) -> str | Model | None:
    """Return an entry's model. If it has none, the step's alias may have one for its tool."""
    has_alias = isinstance(own, str) and entry.tool in aliases.get(own, ())
    return entry.model or (own if has_alias else None)
