"""Finds the MCP servers that workflows name, in config.yaml or else in .mcp.json."""

import json
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from runner.language import config
from runner.language.definition import McpServer
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation
from runner.language.draft import WorkflowBody, WorkflowDraft
from runner.language.folder import Folder
from runner.language.root_files import MCP_SERVERS


class ServerCatalog:
    """A folder's servers. An entry of .mcp.json is checked only if a workflow names it."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    @cached_property
    def _configured(self) -> tuple[dict[str, McpServer], bool]:
        """Those of config.yaml, and whether an error there may hide some."""
        found: list[Diagnostic] = []
        servers = config.check_project_config(self._folder, found).mcp
        return dict(servers), any(each.field.startswith("mcp") or not each.field for each in found)

    def _entries(self, found: list[Diagnostic]) -> SourceLocation | None:
        from runner.language.mcp_entries import read_json  # lazy: most runs have no server

        return read_json(self._folder, found)

    def servers(self, names: Iterable[str], found: list[Diagnostic]) -> dict[str, McpServer]:
        """Return those of the named servers that exist and are valid."""
        if not (names := sorted(set(names))):
            return {}
        from runner.language.mcp_entries import from_json

        configured, _ = self._configured
        servers = {name: configured[name] for name in names if name in configured}
        if entries := len(servers) < len(names) and self._entries(found):
            for name in (name for name in names if name in entries.value and name not in servers):
                if server := from_json(entries.at(name)):
                    servers[name] = server
        return servers

    def files_to_pin(self, names: Collection[str]) -> dict[str, str]:
        """Return .mcp.json with only the named entries, since the others may hold tokens."""
        wanted = [name for name in sorted(names) if name not in self._configured[0]]
        if not (entries := wanted and self._entries([])):
            return {}
        used = {name: entries.value[name] for name in wanted if name in entries.value}
        return {MCP_SERVERS: json.dumps({"mcpServers": used}, indent=2) + "\n"}

    def first_key(self, body: WorkflowBody) -> str | None:
        """Describe the first key that one of the file's servers gets, for a message."""
        servers = self.servers((name for name, _ in _uses(body)), [])
        keys = ((name, key) for name, each in servers.items() for key in each.guarded_keys)
        return next((f'gives the secret {key} to the MCP server "{n}"' for n, key in keys), None)

    def check(self, draft: WorkflowDraft, found: list[Diagnostic]) -> None:
        if not (uses := list(_uses(draft.body)) if draft.body else []):
            return
        configured, is_incomplete = self._configured
        if is_incomplete or all(name in configured for name, _ in uses):
            return
        count = len(found)
        self.servers((name for name, _ in uses), found)
        entries = self._entries([])
        if entries is None and len(found) > count:
            return
        known = [*configured, *(entries.value if entries else ())]
        for name, location in uses:
            if name not in known:
                where = (
                    f"add it under `mcp` in {self._folder.shown(config.CONFIG)}, or to .mcp.json"
                )
                hint = location.suggest(name, known, "" if known else where)
                message = f'there is no MCP server "{name}"{hint}'
                location._replace(found=found).error(DiagnosticCode.MISSING_SERVER, message)


def servers_named(drafts: Iterable[WorkflowDraft]) -> set[str]:
    return {name for draft in drafts if draft.body for name, _ in _uses(draft.body)}


def _uses(body: WorkflowBody) -> Iterator[tuple[str, SourceLocation]]:
    lists = [(body.workflow.mcp, body.location.at("defaults"))]
    lists += ((each.prompt.mcp, each.location) for each, _ in body.all_steps() if each.prompt)
    for names, holder in lists:
        yield from ((name, holder.at("mcp").at(index)) for index, name in enumerate(names or ()))
