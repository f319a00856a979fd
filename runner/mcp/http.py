"""The transports to an MCP server at a URL: streamable HTTP, and the older server-sent events."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import Any

import httpx2

from runner.agents.tool import Json
from runner.mcp.client import MESSAGE_LIMIT, ServerError, Transport
from runner.sandbox.proxy import CONNECT_TIMEOUT, LOOPBACK

SESSION, VERSION = "mcp-session-id", "mcp-protocol-version"
EVENTS = "text/event-stream"
GOODBYE_SECONDS = 1


class _StatusError(ServerError):
    def __init__(self, status: int, body: str) -> None:
        hint = " Check its key." if status in (401, 403) else ""
        super().__init__(f"answered with HTTP status {status}.{hint}\n{body}".strip())
        self.status = status


class HttpTransport(Transport):
    def __init__(self, url: str, headers: Mapping[str, str], *, is_sse: bool) -> None:
        try:
            self._url = httpx2.URL(url.strip())
            self._http = httpx2.AsyncClient(
                headers={name: value.strip() for name, value in headers.items()},
                timeout=httpx2.Timeout(None, connect=CONNECT_TIMEOUT),
                follow_redirects=True,
                event_hooks={"request": [self._check_origin]},
                trust_env=self._url.host not in LOOPBACK,  # a proxy cannot reach it
            )
        except (httpx2.InvalidURL, ValueError, ImportError) as error:
            raise ServerError(f"has an invalid URL, header or proxy: {error}") from error
        self._session: dict[str, str] = {}  # its headers
        self._hello: Json = {}
        self._renewing = asyncio.Lock()
        self._is_sse = asyncio.Event()
        self._endpoint: asyncio.Future[httpx2.URL] = asyncio.get_running_loop().create_future()
        if is_sse:
            self._is_sse.set()

    async def run(self) -> None:
        async with self._http:
            try:
                await self._is_sse.wait()
                await self._listen()
            finally:
                if SESSION in self._session:
                    with suppress(httpx2.HTTPError, ServerError, TimeoutError):
                        async with asyncio.timeout(GOODBYE_SECONDS):
                            await self._http.delete(self._url, headers=self._session)

    async def send(self, message: Json) -> None:
        if not self._is_sse.is_set():
            session = self._session
            try:
                return await self._post(message)
            except _StatusError as error:
                if error.status == HTTPStatus.NOT_FOUND and SESSION in session:
                    await self._renew(session)
                    return await self._post(message)
                if message is not self._hello or error.status not in (404, 405):
                    raise
            self._is_sse.set()
        async with self._request("POST", await asyncio.shield(self._endpoint), message):
            return None

    async def _post(self, message: Json) -> None:
        """Send a message, and pass on what comes back, up to the reply."""
        method = message.get("method")
        if method == "initialize":
            self._hello, self._session = message, {}
        async with self._request("POST", self._url, message) as response:
            if not (method and "id" in message):
                return
            async for each in _messages(response):
                is_reply = isinstance(each, dict) and "method" not in each
                if is_reply and message is self._hello and "result" in each:
                    self._session = {VERSION: str(each["result"].get("protocolVersion"))}
                    if SESSION in response.headers:
                        self._session[SESSION] = response.headers[SESSION]
                self.on_message(each | {"id": message["id"]} if is_reply else each)
                if is_reply:
                    return
        raise ServerError("closed the connection before it answered")

    async def _renew(self, expired: dict[str, str]) -> None:
        """Open a new session. Servers forget one that has been idle while the agent worked."""
        async with self._renewing:
            if self._session is expired:
                await self._post(self._hello)
                await self._post({"jsonrpc": "2.0", "method": "notifications/initialized"})

    async def _listen(self) -> None:
        async with self._request("GET", self._url) as response:
            async for event in httpx2.EventSource(response, MESSAGE_LIMIT):
                if event.event == "endpoint" and not self._endpoint.done():
                    self._endpoint.set_result(self._url.join(event.data))
                elif event.event == "message" and event.data:
                    self.on_message(json.loads(event.data))
        raise ServerError("closed the connection")

    @asynccontextmanager
    async def _request(
        self, method: str, url: httpx2.URL, body: Json | None = None
    ) -> AsyncIterator[httpx2.Response]:
        headers = {"accept": f"application/json, {EVENTS}", **self._session}
        try:
            async with self._http.stream(method, url, json=body, headers=headers) as response:
                if not response.is_success:
                    await response.aread()
                    raise _StatusError(response.status_code, response.text)
                yield response
        except (httpx2.SSEError, httpx2.InvalidURL, ValueError, AttributeError) as error:
            raise ServerError("answered with something that is not MCP. Check its URL") from error
        except (httpx2.HTTPError, OSError) as error:
            cause = str(error) or type(error).__name__
            raise ServerError(
                f"cannot be reached at {self._url.netloc.decode()}: {cause}"
            ) from error

    async def _check_origin(self, request: httpx2.Request) -> None:
        url, own = request.url, self._url
        if (url.scheme, url.netloc) != (own.scheme, own.netloc):
            raise ServerError(
                f"redirects to {url.scheme}://{url.netloc.decode()}, which may not have its key. "
                "If that is the server, put it in the `url`"
            )


async def _messages(response: httpx2.Response) -> AsyncIterator[Any]:
    if not response.headers.get("content-type", "").lower().startswith(EVENTS):
        yield json.loads(await response.aread())
        return
    async for event in httpx2.EventSource(response, MESSAGE_LIMIT):
        if event.event == "message" and event.data:
            yield json.loads(event.data)
