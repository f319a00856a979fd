"""Codex's configuration for a step's MCP servers, and its events for their calls."""

import json
from collections.abc import Sequence

from runner.agents.builtin import text_of
from runner.agents.tool import Json, McpLink

CALL_SECONDS = 24 * 3600  # The step's own timeout applies.


def config(links: Sequence[McpLink], *, interactive: bool) -> Json:
    shared: Json = {"required": True, "tool_timeout_sec": CALL_SECONDS}
    if not interactive:
        shared["default_tools_approval_mode"] = "approve"
    return {name: {"command": argv[0], "args": argv[1:], **shared} for name, argv, _ in links}


def call_text(item: Json) -> str:
    arguments = json.dumps(item.get("arguments") or {}, ensure_ascii=False)
    return f"mcp__{item['server']}__{item['tool']} {arguments}"


def error_text(item: Json) -> str:
    error, result = item.get("error") or {}, item.get("result") or {}
    return str(error.get("message") or text_of(result.get("content")))
