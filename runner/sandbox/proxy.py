"""An HTTP proxy that reaches the allowed hosts alone. It never looks inside TLS.

It is Baton's own because every step has its own list, log of refusals and lifetime, on sockets that
the driver hands over. A program such as tinyproxy or squid would have to be installed in every job,
and started for every step.
"""

import asyncio
import base64
import re
from asyncio import StreamReader, StreamWriter
from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

from runner.sandbox.hosts import LOOPBACK, Endpoint

CHUNK = 1 << 16
CONNECT_TIMEOUT = 30
MOST_REFUSALS_LOGGED = 100
_REQUEST_LINE = r"(?:CONNECT ([!-~]+)|([A-Z-]+) http://([^/?\s]+)([!-~]*)) (HTTP/1\.[01])"
_REPLACED_HEADERS = ("host", "connection", "keep-alive", "proxy-connection", "proxy-authorization")


class RejectedError(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        body = f"Baton: {reason}\n".encode(errors="replace")
        head = f"HTTP/1.1 {status} {status.phrase}\r\nContent-Length: {len(body)}\r\n"
        self.reply = f"{head}Connection: close\r\n\r\n".encode() + body


class ProxyRequest(NamedTuple):
    target: Endpoint
    method: str
    path: str
    version: str
    headers: list[tuple[str, str]]

    def head(self, upstream: SplitResult | None) -> bytes:
        """As it is sent on. It names the host that was checked, and is the connection's last."""
        host = str(self.target).removesuffix(":80")
        if self.method == "CONNECT":
            where, headers = str(self.target), [("Host", str(self.target))]
        else:
            where = f"http://{host}{self.path}" if upstream else self.path
            headers = [("Host", host), *self.headers, ("Connection", "close")]
        if upstream and upstream.username:
            login = unquote_to_bytes(f"{upstream.username}:{upstream.password or ''}")
            headers.append(("Proxy-Authorization", f"Basic {base64.b64encode(login).decode()}"))
        lines = [f"{self.method} {where} {self.version}", *map(": ".join, headers), "", ""]
        return "\r\n".join(lines).encode("latin-1")

    def body_length(self) -> int:
        stated = [
            value if name.lower() == "content-length" else "unknown"
            for name, value in self.headers
            if name.lower() in ("content-length", "transfer-encoding")
        ] or ["0"]
        if len(stated) > 1 or not re.fullmatch(r"[0-9]{1,18}", stated[0]):
            raise RejectedError(HTTPStatus.LENGTH_REQUIRED, "send Content-Length, or use HTTPS")
        return int(stated[0])


class Proxy:
    def __init__(
        self, allowed: Sequence[Endpoint], env: Mapping[str, str], on_refused: Callable[[str], None]
    ) -> None:
        self._allowed = allowed
        self._env = env
        self._on_refused = on_refused
        self._refused: set[Endpoint] = set()

    async def serve(self, reader: StreamReader, writer: StreamWriter, to: Endpoint | None) -> None:
        """Answer one connection: as a proxy, or by passing its bytes straight on `to` a target."""
        if to:
            await _relay((reader, writer), await asyncio.open_connection(*to))
            return
        try:
            await self._answer(await _read_request(reader), reader, writer)
        except RejectedError as error:
            writer.write(error.reply)

    async def _answer(
        self, request: ProxyRequest, reader: StreamReader, writer: StreamWriter
    ) -> None:
        self._check(request.target)
        tunnel = request.method == "CONNECT"
        try:
            upstream = self._upstream(request.target, "https" if tunnel else "http")
            # An upstream proxy would take whatever follows the body as a request to any host.
            length = request.body_length() if upstream and not tunnel else None
            async with asyncio.timeout(CONNECT_TIMEOUT):
                far = await _connect(request, upstream)
        except (OSError, ValueError, EOFError, asyncio.LimitOverrunError) as error:
            # A ValueError may quote the upstream proxy's URL, with its password.
            cause = error if isinstance(error, OSError) else "the upstream proxy is unusable"
            raise RejectedError(
                HTTPStatus.BAD_GATEWAY, f"cannot reach {request.target}: {cause}"
            ) from error
        if tunnel:
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await _relay((reader, writer), far, length)

    def _check(self, target: Endpoint) -> None:
        if any(each.covers(target) for each in self._allowed):
            return
        if target not in self._refused and len(self._refused) < MOST_REFUSALS_LOGGED:
            self._refused.add(target)
            self._on_refused(str(target))
        raise RejectedError(HTTPStatus.FORBIDDEN, f"{target} is not in the step's requires.network")

    def _upstream(self, target: Endpoint, scheme: str) -> SplitResult | None:
        url = self._variable(f"{scheme}_proxy")
        if not url or target.host in LOOPBACK:
            return None
        for entry in self._variable("no_proxy").lower().replace(",", " ").split():
            suffix = "." + entry.lstrip("*.")
            if entry == "*" or f".{target.host}".endswith(suffix) or f".{target}".endswith(suffix):
                return None
        return urlsplit(url if "://" in url else f"http://{url}")

    def _variable(self, name: str) -> str:
        return self._env.get(name) or self._env.get(name.upper(), "")


async def _read_request(reader: StreamReader) -> ProxyRequest:
    try:
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
        match = re.fullmatch(_REQUEST_LINE, first)
        fields = [re.fullmatch(r"([!-9;-~]+):([^\r\n\0]*)", line) for line in lines]
        if not match or not all(fields):
            raise ValueError
        tunnel_to, method, authority, path, version = match.groups("")
        host, port = Endpoint.parse(tunnel_to or authority)
    except (ValueError, asyncio.LimitOverrunError) as error:
        raise RejectedError(HTTPStatus.BAD_REQUEST, "that is not a request to a proxy") from error
    return ProxyRequest(
        Endpoint(host, port or (443 if tunnel_to else 80)),
        method or "CONNECT",
        path if path.startswith("/") else f"/{path}",
        version,
        [(f[1], f[2].strip()) for f in fields if f and f[1].lower() not in _REPLACED_HEADERS],
    )


async def _connect(
    request: ProxyRequest, upstream: SplitResult | None
) -> tuple[StreamReader, StreamWriter]:
    if upstream:
        secure = upstream.scheme == "https"
        port = upstream.port or (443 if secure else 80)
        reader, writer = await asyncio.open_connection(upstream.hostname, port, ssl=secure)
    else:
        reader, writer = await asyncio.open_connection(*request.target)
    try:
        if upstream or request.method != "CONNECT":
            writer.write(request.head(upstream))
        if upstream and request.method == "CONNECT":
            status = (await reader.readuntil(b"\r\n\r\n"))[9:12]
            if not status.startswith(b"2"):
                raise OSError(f"the upstream proxy answered {status.decode('latin-1')}")
    except BaseException:
        writer.transport.abort()
        raise
    return reader, writer


async def _relay(
    near: tuple[StreamReader, StreamWriter],
    far: tuple[StreamReader, StreamWriter],
    length: int | None = None,
) -> None:
    """Carry both ways until the far side has had its say. Send it at most `length` bytes."""
    sending = asyncio.create_task(_send(near[0], far[1], length))
    try:
        while data := await far[0].read(CHUNK):
            near[1].write(data)
            await near[1].drain()
    finally:
        sending.cancel()
        far[1].transport.abort()


async def _send(reader: StreamReader, writer: StreamWriter, length: int | None) -> None:
    try:
        while data := await reader.read(CHUNK):
            if length is not None:
                data = data[:length]
                length -= len(data)
            writer.write(data)
            await writer.drain()
        if writer.can_write_eof():
            writer.write_eof()
    except OSError:
        writer.transport.abort()
