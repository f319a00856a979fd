"""Reads an MCP server's entry, as config.yaml or Claude Code's .mcp.json has it."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from runner.language.definition import McpServer
from runner.language.diagnostics import Diagnostic, DiagnosticCode, SourceLocation
from runner.language.fields import ENV_NAME
from runner.language.folder import Folder
from runner.language.root_files import MCP_SERVERS
from runner.language.template_checks import check_setting
from runner.language.template_typos import unescape

# `${NAME}` or `${NAME:-default}`
VARIABLE = re.compile(rf"\$\{{({ENV_NAME})(?::-([^}}]*))?\}}")
# The variables that name the project's folder, in one agent or editor or another.
PROJECT_FOLDER = re.compile(r"PWD|[A-Z]+_PROJECT_DIR|workspace(Folder|Root)")
# These are no keys, and must not be withheld from other steps.
_ORDINARY = re.compile(
    rf"{PROJECT_FOLDER.pattern}|HOME|PATH|USER|LOGNAME|SHELL|LANG|TERM|TZ|TMPDIR|CI|XDG_\w+"
    r"|VIRTUAL_ENV|JAVA_HOME|GOPATH|NODE_ENV|(NODE_|PYTHON)PATH|BATON_WORKTREE"
)
_TRANSPORTS: dict[str, Literal["stdio", "http", "sse"]] = {
    "stdio": "stdio",
    "http": "http",
    "streamable-http": "http",
    "sse": "sse",
}
_UNSUPPORTED = {
    "oauth": "needs a login in a browser, which a step cannot do",
    "headersHelper": "is not run",
}
_USE_A_HEADER = 'send a key instead, as in "headers": {"Authorization": "Bearer ${KEY}"}'


def expand(text: str, value_of: Callable[[str], str | None]) -> str:
    return VARIABLE.sub(lambda found: value_of(found[1]) or found[2] or "", text)


def from_config(given: Mapping[str, Any], location: SourceLocation) -> dict[str, McpServer]:
    """Convert `mcp` in config.yaml, whose shape is valid. Leave out an entry with an error."""
    servers = {name: _configured(entry, location.at(name)) for name, entry in given.items()}
    return {name: server for name, server in servers.items() if server}


def _configured(given: Mapping[str, Any], location: SourceLocation) -> McpServer | None:
    if ("command" in given) == ("url" in given):
        message = "takes either a `command`, with its `env`, or a `url`, with its `bearer`"
        location.error(DiagnosticCode.INVALID_VALUE, message)
        return None
    kind, others = ("url", ("env", "network")) if "url" in given else ("command", ("bearer",))
    for key in filter(given.__contains__, others):
        use = "`bearer`, and always reaches its host" if kind == "url" else "`env`"
        message = f"does not go with `{kind}`; such a server gets its key through {use}"
        location.at(key).error(DiagnosticCode.MISPLACED_KEY, message)
    if kind == "command":
        keys, hosts = tuple(dict.fromkeys(given.get("env", ()))), tuple(given.get("network", ()))
        check_setting(location.at("command"))
        if "\N{NO-BREAK SPACE}" in given["command"]:
            message = "holds a no-break space, which a shell does not split at; type a plain one"
            location.at("command").error(DiagnosticCode.INVALID_VALUE, message)
        command = unescape(given["command"], location.run_format)
        return McpServer("stdio", command=command, keys=keys, network=hosts)
    _check_url(location.at("url"))
    headers = {"Authorization": f"Bearer ${{{given['bearer']}}}"} if "bearer" in given else {}
    return _with_keys(McpServer("http", url=given["url"], headers=headers))


def read_json(folder: Folder, found: list[Diagnostic]) -> SourceLocation | None:
    """Return `mcpServers` in .mcp.json, or None if there is no such file or it has an error."""
    if (text := folder.text(MCP_SERVERS, found)) is None:
        return None
    root = SourceLocation(found, folder.shown(MCP_SERVERS))
    try:
        parsed = json.loads(text, object_hook=_Object) if text.strip() else {"mcpServers": {}}
    except (ValueError, RecursionError) as error:
        message = (
            f"is not JSON ({getattr(error, 'msg', 'it is too deep or too long')}); it may have "
            "no comments, and no comma after a last item"
        )
        root._replace(line=getattr(error, "lineno", 1)).error(DiagnosticCode.UNREADABLE, message)
        return None
    if not (isinstance(parsed, dict) and isinstance(parsed.get("mcpServers"), dict)):
        message = 'must be an object, as in {"mcpServers": {"NAME": {"command": "..."}}}'
        root.error(DiagnosticCode.INVALID_VALUE, message)
        return None
    servers = _Object(parsed["mcpServers"])
    _add_lines(servers, text, max(text.find('"mcpServers"'), 0), depth=1)
    return root._replace(value=servers, field="mcpServers")


def from_json(entry: SourceLocation) -> McpServer | None:
    """Convert an entry of .mcp.json. As in Claude Code, unknown keys are ignored."""
    given, count = entry.value, len(entry.found)
    if not isinstance(given, dict):
        entry.error(DiagnosticCode.INVALID_VALUE, 'must be an object with a "command" or a "url"')
        return None
    kind = given.get("type") or ("http" if "url" in given and "command" not in given else "stdio")
    if not (transport := _TRANSPORTS.get(str(kind))):
        entry.at("type").error(DiagnosticCode.INVALID_VALUE, "must be stdio, http or sse")
        return None
    if transport == "stdio":
        argv = (_required(entry.at("command")), *_texts(entry.at("args"), list))
        server = McpServer(transport, argv=argv, env=_texts(entry.at("env"), dict))
    else:
        url, headers = _required(entry.at("url")), _texts(entry.at("headers"), dict)
        server = McpServer(transport, url=url, headers=headers)
        if url:
            _check_url(entry.at("url"))
        for key in filter(given.get, _UNSUPPORTED):
            message = f"{_UNSUPPORTED[key]}; {_USE_A_HEADER}"
            entry.at(key).error(DiagnosticCode.INVALID_VALUE, message)
    return _with_keys(server) if len(entry.found) == count else None


class _Object(dict[str, Any]):
    lines: dict[str, int]  # by key, for SourceLocation


def _add_lines(value: _Object, text: str, start: int, depth: int) -> None:
    """Find the line of each key by searching from `start`, since `json` keeps no positions."""
    value.lines = {}
    for key, inner in value.items():
        name = re.compile(re.escape(json.dumps(key, ensure_ascii=False)) + r"\s*:")
        start = found.start() if (found := name.search(text, start)) else start
        value.lines[key] = text.count("\n", 0, start) + 1
        if depth and isinstance(inner, _Object):
            _add_lines(inner, text, start, depth - 1)


def _required(location: SourceLocation) -> str:
    if isinstance(location.value, str) and location.value.strip():
        return location.value
    location.error(DiagnosticCode.MISSING_KEY, "is required, as a string; add it")
    return ""


def _texts(location: SourceLocation, kind: type) -> Any:
    """Return a list or an object of strings, which is empty if it is missing or invalid."""
    value = kind() if location.value is None else location.value
    items: Iterable[Any] = value.values() if isinstance(value, dict) else value
    if isinstance(value, kind) and all(isinstance(each, str) for each in items):
        return kind(value)
    shape = "a list" if kind is list else "an object"
    message = f"must be {shape} of strings; put quotes around numbers, true and false"
    location.error(DiagnosticCode.INVALID_VALUE, message)
    return kind()


def _check_url(location: SourceLocation) -> None:
    if not re.fullmatch(r"(?i)(https?://[^\s/]|\$\{)\S*", location.value.strip()):
        message = "must be a URL that starts with https:// or http://"
        location.error(DiagnosticCode.INVALID_VALUE, message)


def _with_keys(server: McpServer) -> McpServer:
    """Add the variables that the entry refers to. One that has a default may be unset."""
    texts = (*server.argv, *server.env.values(), server.url, *server.headers.values())
    uses = [use for text in texts for use in VARIABLE.finditer(text)]
    uses = [use for use in uses if not _ORDINARY.fullmatch(use[1])]
    keys = tuple(dict.fromkeys(use[1] for use in uses if use[2] is None))
    optional = {use[1]: use[2] for use in uses if use[1] not in keys}
    return server._replace(keys=keys, optional=optional)
