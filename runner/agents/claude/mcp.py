"""Claude Code's configuration for a step's MCP servers, and its rules that deny their tools."""

import json
from collections.abc import Sequence
from pathlib import Path

from runner.agents.claude.permissions import project_rules
from runner.agents.tool import McpLink


def config(links: Sequence[McpLink]) -> str:
    # Without `alwaysLoad`, its first request may not wait for the tools, or only name them.
    servers = {
        name: {"command": argv[0], "args": argv[1:], "alwaysLoad": True} for name, argv, _ in links
    }
    return json.dumps({"mcpServers": servers})


def denials(root: Path) -> list[str]:
    return [rule for rule in project_rules(root, "deny") if rule.startswith("mcp__")]
