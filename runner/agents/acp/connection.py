"""JSON-RPC with an agent, one message on each line of its standard streams."""

import asyncio
import json
from itertools import count
from typing import Any

from runner.agents.streams import StdinPipe
from runner.agents.tool import Json

METHOD_NOT_FOUND = -32601
AUTH_REQUIRED = -32000


class RpcError(Exception):
    """The agent's error in answer to a request."""

    def __init__(self, error: Any) -> None:
        given = error if isinstance(error, dict) else {"message": error}
        self.code = given.get("code")
        self.message = str(given.get("message") or "an error without a message")
        if data := given.get("data"):  # The message is often just "Internal error".
            self.message += f": {data if isinstance(data, str) else json.dumps(data)}"
        super().__init__(self.message)


class Connection:
    def __init__(self, stdin: StdinPipe) -> None:
        self._stdin = stdin
        self._ids = count(1)
        self._waiting: dict[int, asyncio.Future[Json]] = {}
        self._has_ended = False

    async def request(self, method: str, params: Json) -> Json:
        """Return the agent's result. Raises RpcError, or EOFError if the agent has exited."""
        if self._has_ended:
            raise EOFError
        number = next(self._ids)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        self._stdin.send({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
        try:
            return await self._waiting[number]
        finally:
            self._waiting.pop(number, None)

    def notify(self, method: str, params: Json) -> None:
        self._stdin.send({"jsonrpc": "2.0", "method": method, "params": params})

    def respond(self, request: Json, result: Json) -> None:
        self._stdin.send({"jsonrpc": "2.0", "id": request["id"], "result": result})

    def refuse(self, request: Json) -> None:
        error = {"code": METHOD_NOT_FOUND, "message": "Baton does not answer this request."}
        self._stdin.send({"jsonrpc": "2.0", "id": request["id"], "error": error})

    def on_response(self, message: Json) -> None:
        answer = self._waiting.pop(message["id"])
        if message.get("error") is not None:
            answer.set_exception(RpcError(message["error"]))
        else:
            result = message.get("result")
            answer.set_result(result if isinstance(result, dict) else {})

    def on_exit(self) -> None:
        self._has_ended = True
        while self._waiting:
            if not (answer := self._waiting.popitem()[1]).cancelled():
                answer.set_exception(EOFError())

    def close(self) -> None:
        self._stdin.close()
