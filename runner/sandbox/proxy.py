"""An HTTP proxy that connects only to a step's allowed hosts. It never decrypts TLS.

Each step needs its own allowlist, refusal log and lifetime, on sockets that the driver supplies. An
external proxy such as tinyproxy or squid would have to be installed per job and started per step.
"""

import asyncio
import base64
import re
from asyncio import StreamReader, StreamWriter
from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus
from typing import NamedTuple, Self
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

LOOPBACK = ("localhost", "127.0.0.1", "::1")
CHUNK = 1 << 16
CONNECT_TIMEOUT = 30
MAX_REFUSALS_LOGGED = 100
_REQUEST_LINE = r"(?:CONNECT ([!-~]+)|([A-Z-]+) http://([^/?\s]+)([!-~]*)) (HTTP/1\.[01])"
_REPLACED_HEADERS = ("host", "connection", "keep-alive", "proxy-connection", "proxy-authorization")


class Endpoint(NamedTuple):
    host: str
    port: int | None  # in an allowlist, None matches any port

    @classmethod
    def parse(cls, authority: str) -> Self:
        """Parse `host`, `host:port` or `[::1]:port`. Raise ValueError for anything else."""
        parts = urlsplit(f"//{authority}")
        if not parts.hostname or parts.netloc != authority or "@" in authority:
            raise ValueError(f"{authority} is not a host")
        return cls(parts.hostname.removesuffix(".").encode("idna").decode(), parts.port)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port is None else f"{host}:{self.port}"

    def covers(self, other: Self) -> bool:
        if self.port not in (None, other.port):
            return False
        if self.host.startswith("*."):
            return other.host.endswith(self.host[1:])
        return self.host == other.host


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
        """Return the request head to forward, with the checked Host and `Connection: close`."""
        host = str(self.target).removesuffix(":80")
        if self.method == "CONNECT":
            request_target, headers = str(self.target), [("Host", str(self.target))]
        else:
            request_target = f"http://{host}{self.path}" if upstream else self.path
            headers = [("Host", host), *self.headers, ("Connection", "close")]
        if upstream and upstream.username:
            login = unquote_to_bytes(f"{upstream.username}:{upstream.password or ''}")
            headers.append(("Proxy-Authorization", f"Basic {base64.b64encode(login).decode()}"))
        lines = [f"{self.method} {request_target} {self.version}", *map(": ".join, headers), "", ""]
        return "\r\n".join(lines).encode("latin-1")

    def body_length(self) -> int:
        lengths = [
            value if name.lower() == "content-length" else "unknown"
            for name, value in self.headers
            if name.lower() in ("content-length", "transfer-encoding")
        ] or ["0"]
        if len(lengths) > 1 or not re.fullmatch(r"[0-9]{1,18}", lengths[0]):
            raise RejectedError(HTTPStatus.LENGTH_REQUIRED, "send Content-Length, or use HTTPS")
        return int(lengths[0])


class Proxy:
    def __init__(
        self, allowed: Sequence[Endpoint], env: Mapping[str, str], on_refused: Callable[[str], None]
    ) -> None:
        self._allowed = allowed
        self._env = env
        self._on_refused = on_refused
        self._refused: set[Endpoint] = set()

    async def serve(self, reader: StreamReader, writer: StreamWriter, to: Endpoint | None) -> None:
        """Serve one connection: forward it to `to` if that is given, or else act as a proxy."""
        if to:
            await _relay((reader, writer), await asyncio.open_connection(*to))
            return
        try:
            await self._handle_request(await _read_request(reader), reader, writer)
        except RejectedError as error:
            writer.write(error.reply)

    async def stand_in(self, reader: StreamReader, writer: StreamWriter, host: str) -> None:
        """Serve one request as if this were `host`, for a client that cannot use a proxy."""
        try:
            request = await _read_request(reader, host)
            self._check_allowed(request.target)
            await _relay((reader, writer), await _connect(request, None))
        except RejectedError as error:
            writer.write(error.reply)

    async def _handle_request(
        self, request: ProxyRequest, reader: StreamReader, writer: StreamWriter
    ) -> None:
        self._check_allowed(request.target)
        tunnel = request.method == "CONNECT"
        try:
            upstream = self._upstream(request.target, "https" if tunnel else "http")
            # An upstream proxy would treat data after the body as a new, unchecked request.
            length = request.body_length() if upstream and not tunnel else None
            async with asyncio.timeout(CONNECT_TIMEOUT):
                server = await _connect(request, upstream)
        except (OSError, ValueError, EOFError, asyncio.LimitOverrunError) as error:
            # A ValueError may quote the upstream proxy's URL, with its password.
            cause = error if isinstance(error, OSError) else "the upstream proxy is unusable"
            raise RejectedError(
                HTTPStatus.BAD_GATEWAY, f"cannot reach {request.target}: {cause}"
            ) from error
        if tunnel:
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await _relay((reader, writer), server, length)

    def _check_allowed(self, target: Endpoint) -> None:
        if any(each.covers(target) for each in self._allowed):
            return
        if target not in self._refused and len(self._refused) < MAX_REFUSALS_LOGGED:
            self._refused.add(target)
            self._on_refused(str(target))
        raise RejectedError(HTTPStatus.FORBIDDEN, f"{target} is not in the step's requires.network")

    def _upstream(self, target: Endpoint, scheme: str) -> SplitResult | None:
        url = self._getenv(f"{scheme}_proxy")
        if not url or target.host in LOOPBACK:
            return None
        for entry in self._getenv("no_proxy").lower().replace(",", " ").split():
            suffix = "." + entry.lstrip("*.")
            if entry == "*" or f".{target.host}".endswith(suffix) or f".{target}".endswith(suffix):
                return None
        return urlsplit(url if "://" in url else f"http://{url}")

    def _getenv(self, name: str) -> str:
        return self._env.get(name) or self._env.get(name.upper(), "")


async def _read_request(reader: StreamReader, origin: str = "") -> ProxyRequest:
    try:
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
        first = first.replace(" /", f" http://{origin}/", 1) if origin else first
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
    client: tuple[StreamReader, StreamWriter],
    server: tuple[StreamReader, StreamWriter],
    length: int | None = None,
) -> None:
    """Relay both ways until the server closes. Send the server at most `length` bytes."""
    sending = asyncio.create_task(_send(client[0], server[1], length))
    try:
        while data := await server[0].read(CHUNK):
            client[1].write(data)
            await client[1].drain()
    finally:
        sending.cancel()
        server[1].transport.abort()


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
