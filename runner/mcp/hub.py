"""Serves an agent's connections to its MCP servers, on loopback. All that it sends is masked."""

import asyncio
import json
import re
import secrets
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple, Self

from runner.agents.builtin import parse_record
from runner.agents.registry import TOOLS
from runner.agents.tool import SHAPE_ERRORS, Json, McpLink
from runner.engine.messages import Lease
from runner.mcp import bridge
from runner.mcp.client import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    MESSAGE_LIMIT,
    METHOD_NOT_FOUND,
    Client,
    ServerError,
    error_reply,
)
from runner.secrets.masker import Masker

HOST = "127.0.0.1"


def plain_name(name: str) -> str:
    """Return a name as agents and their rules spell it."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


class ToolRules(NamedTuple):
    """Rules in Claude Code's names: `mcp__SERVER` or `mcp__SERVER__TOOL`, with any wildcards."""

    allowed: Sequence[str] | None = None
    denied: Sequence[str] = ()

    @classmethod
    def of(cls, lease: Lease, root: Path) -> Self:
        """Return those of the step's agent file, and the deny rules of the project at `root`."""
        denied = (rule for spec in TOOLS.values() for rule in spec.mcp_denials_in(root))
        return cls(lease.get("allowedTools"), [*lease.get("deniedTools", ()), *denied])

    def allow(self, server: str, tool: str) -> bool:
        names = (f"mcp__{server}", f"mcp__{server}__{plain_name(tool)}")

        def match(rules: Sequence[str]) -> bool:
            return any(fnmatchcase(name, rule) for name in names for rule in rules)

        return (self.allowed is None or match(self.allowed)) and not match(self.denied)


class Hub:
    def __init__(
        self,
        folder: Path,
        rules: ToolRules,
        masker: Masker,
        on_call: Callable[[str, bool], None],
    ) -> None:
        """The agent can read `folder`. `on_call` gets each tool call, and whether it is allowed."""
        self.rules, self.masker, self.on_call = rules, masker, on_call
        self.unused: set[str] = set()  # the servers that nothing has connected to
        self._folder = folder
        self._servers: dict[bytes, tuple[str, Client]] = {}  # by token
        self._serving: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        self._listener = await asyncio.start_server(self._accept, HOST, 0, limit=MESSAGE_LIMIT)
        self.endpoint: tuple[str, int] = self._listener.sockets[0].getsockname()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._listener.close()
        for task in self._serving:
            task.cancel()
        await asyncio.gather(*self._serving, return_exceptions=True)

    def link(self, name: str, client: Client, tools: Sequence[str] = ()) -> McpLink:
        token = secrets.token_hex()
        self._servers[token.encode()] = name, client
        self.unused.add(name)
        self._folder.mkdir(exist_ok=True)
        script, address = self._folder / "bridge.py", self._folder / f"{len(self._servers)}.txt"
        script.write_bytes(Path(bridge.__file__).read_bytes())
        address.write_text(f"{self.endpoint[1]} {token}\n")
        python = Path(sys.executable).resolve()
        argv = (str(python), "-I", "-S", str(script), str(address))
        return McpLink(name, argv, tuple(map(plain_name, tools)))

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._serve(reader, writer))
        self._serving.add(task)
        task.add_done_callback(self._serving.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError, ValueError):  # it hung up, or a line is too long
                if server := self._servers.get((await reader.readline()).strip()):
                    self.unused.discard(server[0])
                    await _Connection(self, *server, writer).serve(reader)
        finally:
            writer.close()


class _Connection:
    """One session of the agent's with one server."""

    def __init__(self, hub: Hub, name: str, client: Client, writer: asyncio.StreamWriter) -> None:
        self._hub, self._name, self._client, self._writer = hub, name, client, writer
        self._requests: dict[str, asyncio.Task[None]] = {}  # by id, as JSON

    async def serve(self, reader: asyncio.StreamReader) -> None:
        self._client.listeners.append(self._write)
        try:
            while line := await reader.readline():
                self._on_message(parse_record(line))
            await asyncio.gather(*self._requests.values(), return_exceptions=True)
        finally:
            self._client.listeners.remove(self._write)
            for task in self._requests.values():
                task.cancel()

    def _on_message(self, message: Json) -> None:
        match message:
            case {"method": str(method), "id": number}:
                key = json.dumps(number)
                task = asyncio.create_task(self._reply(number, method, message.get("params")))
                self._requests[key] = task
                task.add_done_callback(lambda _: self._requests.pop(key, None))
            case {"method": "notifications/cancelled", "params": {"requestId": number}}:
                if running := self._requests.get(json.dumps(number)):
                    running.cancel()

    async def _reply(self, number: Any, method: str, params: Any) -> None:
        try:
            reply = await self._answer(method, params)
        except ServerError as error:
            reply = error_reply(INTERNAL_ERROR, f"The MCP server {self._name} {error}")
        except SHAPE_ERRORS:
            reply = error_reply(INVALID_PARAMS, "The request or its answer is malformed.")
        self._write(reply, id=number)

    async def _answer(self, method: str, params: Any) -> Json:
        hub, name, greeting = self._hub, self._name, self._client.greeting
        if method == "initialize":  # Later versions only add to earlier ones.
            version = min(greeting["protocolVersion"], params["protocolVersion"])
            return {"result": greeting | {"protocolVersion": version}}
        if method == "server/discover":  # This sends a newer client back to `initialize`.
            return error_reply(METHOD_NOT_FOUND, "Method not found")
        if method == "tools/call":
            tool, arguments = params["name"], params.get("arguments") or {}
            is_allowed = hub.rules.allow(name, tool)
            hub.on_call(f"mcp__{name}__{tool} {json.dumps(arguments)}", is_allowed)
            if not is_allowed:
                return error_reply(INVALID_PARAMS, f"This step may not use the tool {tool}.")
        reply = await self._client.request(method, params)
        if method == "tools/list" and (result := reply.get("result")):
            result["tools"] = [t for t in result["tools"] if hub.rules.allow(name, t["name"])]
        return reply

    def _write(self, message: Json, **fields: Any) -> None:
        if not self._writer.is_closing():
            masked = {**self._hub.masker.json(message), "jsonrpc": "2.0", **fields}
            self._writer.write(json.dumps(masked).encode() + b"\n")
