"""Connects a step's network namespace to the allowed hosts, through sockets that Baton serves."""

import asyncio
import os
import re
import socket
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from runner.sandbox import entrypoint
from runner.sandbox.policy import Policy
from runner.sandbox.proxy import LOOPBACK, Endpoint, Proxy

# Above Linux's ephemeral port range, and clear of the ports that servers commonly use.
PROXY_PORTS = range(63128, 65536)
FIRST_UNPRIVILEGED_PORT = 1024
PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")


def without_proxies(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name.lower() not in PROXY_VARIABLES}


class Gateway:
    """Serves a proxy for the allowed hosts, and forwards allowed ports of the host's loopback.
    Forwarding is needed because many clients bypass the proxy for loopback addresses."""

    def __init__(self, policy: Policy, socket_dir: Path) -> None:
        hosts = policy.confine.get("network") or ()
        models = (str(Endpoint(*pair)) for pair in policy.endpoints)
        try:
            allowed = [Endpoint.parse(each) for each in (*hosts, *models)]
        except ValueError as error:
            raise OSError(f"`network` takes a host or host:port, and {error}") from error
        local = [target for target in allowed if target.host in LOOPBACK]
        self._forwarded = {
            each.port: each for each in local if each.port and each.port >= FIRST_UNPRIVILEGED_PORT
        }
        self._proxies_loopback = any(each.port not in self._forwarded for each in local)
        self._proxy = Proxy(allowed, policy.env, policy.on_refused)
        free = (port for port in PROXY_PORTS if port not in self._forwarded)
        self._proxy_port = next(free)
        self._stand_ins: dict[int, str] = {}  # The host that each port stands in for.
        self._direct = dict(policy.private.direct) if policy.private else {}
        for name, url in self._direct.items():
            if parts := re.fullmatch(r"http://([^/?]+)(.*)", url):
                self._stand_ins[port := next(free)] = parts[1]
                self._direct[name] = f"http://127.0.0.1:{port}{parts[2]}"
        self.ports = [self._proxy_port, *self._forwarded, *self._stand_ins] if allowed else []
        self._socket_dir = socket_dir
        self._tasks: set[asyncio.Task[object]] = set()

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        self._control_socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._control_socket.setblocking(False)
        dir_fd = os.open(self._socket_dir, os.O_RDONLY)
        try:
            self._control_socket.bind(entrypoint.address(dir_fd))
        finally:
            os.close(dir_fd)
        self._listeners: list[socket.socket] = []
        self._loop.add_reader(self._control_socket, self._receive_listener)
        return self

    async def __aexit__(self, *_: object) -> None:
        for each in (self._control_socket, *self._listeners):
            self._loop.remove_reader(each)
            each.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        kept = without_proxies(env)
        if not self.ports:
            return kept
        kept = {name: value for name, value in kept.items() if name not in self._direct}
        kept |= {name: url for name, url in self._direct.items() if url}
        url = f"http://127.0.0.1:{self._proxy_port}"
        direct = "" if self._proxies_loopback else ",".join(LOOPBACK)
        proxy_env = {"http_proxy": url, "https_proxy": url, "no_proxy": direct}
        upper = {name.upper(): value for name, value in proxy_env.items()}
        return kept | proxy_env | upper | {"NODE_USE_ENV_PROXY": "1"}

    def _receive_listener(self) -> None:
        for fd in socket.recv_fds(self._control_socket, 1, 1)[1]:
            try:
                listener = socket.socket(fileno=fd)
            except OSError:
                os.close(fd)
                continue
            listener.setblocking(False)
            self._listeners.append(listener)
            self._loop.add_reader(listener, self._accept, listener)

    def _accept(self, listener: socket.socket) -> None:
        try:
            client, _ = listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # it would stay readable, and spin the loop
            self._loop.remove_reader(listener)
            listener.close()
            self._listeners.remove(listener)
            return
        task = self._loop.create_task(self._serve(client))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, client: socket.socket) -> None:
        with suppress(OSError, EOFError):  # either side hung up
            port = client.getsockname()[1]
            reader, writer = await asyncio.open_connection(sock=client)
            try:
                if port in self._stand_ins:
                    await self._proxy.stand_in(reader, writer, self._stand_ins[port])
                else:
                    await self._proxy.serve(reader, writer, self._forwarded.get(port))
                writer.close()
                await writer.wait_closed()
            finally:
                writer.transport.abort()
