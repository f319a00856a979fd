"""OpenCode's configuration for a step's MCP servers."""

from collections.abc import Sequence

from runner.agents.tool import Json, McpLink

CALL_MILLISECONDS = 24 * 3600 * 1000  # The step's own timeout applies.


def config(links: Sequence[McpLink]) -> Json:
    return {
        name: {"type": "local", "command": [*argv], "timeout": CALL_MILLISECONDS}
        for name, argv, _ in links
    }
