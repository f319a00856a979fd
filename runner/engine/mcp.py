"""The MCP servers of a prompt: which it has, and how a lease describes them."""

from collections.abc import Mapping

from runner.engine.messages import DriverProfile, McpSpec
from runner.engine.node import Node
from runner.language.definition import Definitions, McpServer, PromptAction


def server_names(node: Node) -> tuple[str, ...] | None:
    """Return a prompt's `mcp`, or else that of the nearest `defaults`, if any has one."""
    if not isinstance(action := node.step.action, PromptAction):
        return None
    lists = (action.mcp, *(each.flow.mcp for each in node.lineage() if each.workflow))
    return next((each for each in lists if each is not None), None)


def servers_of(definitions: Definitions, node: Node) -> dict[str, McpServer]:
    names = server_names(node) if definitions.mcp else None
    return {name: definitions.mcp[name] for name in names or ()}


def keys_of(servers: Mapping[str, McpServer]) -> list[str]:
    return list(dict.fromkeys(key for server in servers.values() for key in server.keys))


def server_spec(name: str, server: McpServer, profile: DriverProfile) -> McpSpec:
    """Describe a server to a driver, with those optional keys that the driver may give it."""
    limits = [each for each in (profile.allow_env, profile.can.get("env")) if each is not None]
    optional = [
        key for key in server.optional if all(n is True or (n and key in n) for n in limits)
    ]
    spec = McpSpec(name=name, transport=server.transport, keys=[*server.keys, *optional])
    if server.command:
        spec["command"] = server.command
    elif server.argv:
        spec["argv"], spec["env"] = list(server.argv), dict(server.env)
    else:
        spec["url"], spec["headers"] = server.url, dict(server.headers)
    if server.network:
        spec["network"] = list(server.network)
    return spec
