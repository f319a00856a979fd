"""Baton's session with one MCP server, over any transport."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from runner.agents.tool import Json

VERSION = "2025-11-25"  # of the protocol: the last with a handshake
MESSAGE_LIMIT = 64 * 2**20
METHOD_NOT_FOUND, INVALID_PARAMS, INTERNAL_ERROR = -32601, -32602, -32603


class ServerError(Exception):
    """The server cannot answer. The text completes "The MCP server NAME ...", and is not masked."""


class Transport(ABC):
    on_message: Callable[[Any], None]  # set by the client

    @abstractmethod
    async def run(self) -> None:
        """Keep the server or the connection going until cancelled, or raise ServerError."""

    @abstractmethod
    async def send(self, message: Json) -> None:
        """Send a message, or raise ServerError. It may return only once the answer has come."""


def error_reply(code: int, message: str) -> Json:
    return {"error": {"code": code, "message": message}}


class Client:
    def __init__(self, transport: Transport, root: Path | None) -> None:
        """`root` is the folder that a server on this machine is told to work in."""
        self.greeting: Json = {}  # the result of `initialize`
        self.listeners: list[Callable[[Json], None]] = []  # for its notifications
        self._transport, self._root = transport, root
        self._ids = count(1)
        self._pending: dict[int, asyncio.Future[Json]] = {}
        self._sending: set[asyncio.Task[None]] = set()
        transport.on_message = self._on_message
        self.running = asyncio.create_task(transport.run())

    async def initialize(self) -> list[str]:
        """Shake hands, and return the names of the server's tools."""
        hello = {
            "protocolVersion": VERSION,
            "capabilities": {"roots": {}} if self._root else {},
            "clientInfo": {"name": "baton", "version": "2"},
        }
        self.greeting = await self._result("initialize", hello)
        await self._transport.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        names: list[str] = []
        page: Json | None = {} if "tools" in self.greeting["capabilities"] else None
        while page is not None:
            result = await self._result("tools/list", page)
            names += (tool["name"] for tool in result["tools"])
            page = {"cursor": result["nextCursor"]} if result.get("nextCursor") else None
        return names

    async def request(self, method: str, params: Any) -> Json:
        """Return the reply, which has a `result` or an `error`."""
        number = next(self._ids)
        message = {"jsonrpc": "2.0", "id": number, "method": method}
        reply = self._pending[number] = asyncio.Future[Json]()
        self._send(message if params is None else message | {"params": params}, reply)
        try:
            either: list[asyncio.Future[Any]] = [reply, self.running]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self.notify("notifications/cancelled", {"requestId": number})
            raise
        finally:
            del self._pending[number]
        if not reply.done():
            self.running.result()
        return reply.result()

    def notify(self, method: str, params: Json) -> None:
        self._send({"jsonrpc": "2.0", "method": method, "params": params})

    async def close(self) -> None:
        tasks = [*self._sending, self.running]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _result(self, method: str, params: Json) -> Any:
        reply = await self.request(method, params)
        if "result" not in reply:
            raise ServerError(f"refused `{method}`: {reply['error']['message']}")
        return reply["result"]

    def _send(self, message: Json, reply: asyncio.Future[Json] | None = None) -> None:
        async def send() -> None:
            try:
                await self._transport.send(message)
            except ServerError as error:
                if reply and not reply.done() and message["id"] in self._pending:
                    reply.set_exception(error)

        if self.running.done() or self.running.cancelling():
            return
        task = asyncio.create_task(send())
        self._sending.add(task)
        task.add_done_callback(self._sending.discard)

    def _on_message(self, message: Any) -> None:
        match message:
            case list():
                for each in message:
                    self._on_message(each)
            case {"method": method, "id": number}:
                self._send({"jsonrpc": "2.0", "id": number, **self._answer(method)})
            case {"method": _}:
                for listener in self.listeners:
                    listener(message)
            case {"id": int(number)}:
                with suppress(KeyError, asyncio.InvalidStateError):  # it was cancelled
                    self._pending[number].set_result(message)

    def _answer(self, method: str) -> Json:
        if method == "roots/list" and self._root:
            return {"result": {"roots": [{"uri": self._root.as_uri()}]}}
        if method == "ping":
            return {"result": {}}
        return error_reply(METHOD_NOT_FOUND, "This step has no person or model for you to ask.")
