"""A git HTTP server with the hosted forges' failures: expired tokens and rejected pushes."""

import gzip
import os
import subprocess
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import NamedTuple

from tests.rigs.loopback import LoopbackServer


class Rejection(NamedTuple):
    """Makes the server answer one push with `[remote rejected] (reason)` for each ref."""

    reason: str = "Internal Server Error"
    remote_says: str = ""
    lands: bool = False  # whether the refs are updated anyway


class GitServer(LoopbackServer):
    """Serves the bare repository `origin` at `remote`."""

    def __init__(self, origin: Path) -> None:
        self.origin = origin
        self.rejections: list[Rejection] = []  # for the next pushes
        self.expired: Callable[[], bool] = lambda: False
        self.pushes: list[list[str]] = []  # the refs of each
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                if outer.expired():
                    self.send_error(401)
                else:
                    self.wfile.write(b"HTTP/1.0 200 OK\r\n" + outer._answer(self, body))

            do_POST = do_GET

            def log_message(self, format: str, *args: object) -> None:
                pass

        super().__init__(Handler)

    @property
    def remote(self) -> str:
        return f"{self.url}/{self.origin.name}"

    def _answer(self, request: BaseHTTPRequestHandler, body: bytes) -> bytes:
        if request.headers.get("content-encoding") == "gzip":
            body = gzip.decompress(body)
        if not request.path.endswith("/git-receive-pack"):
            return self._backend(request, body)
        refs = _refs_of(body)
        self.pushes.append([ref.decode() for ref in refs])
        if not self.rejections:
            return self._backend(request, body)
        rejection = self.rejections.pop(0)
        if rejection.lands:
            self._backend(request, body)
        report = [b"unpack ok\n", *(b"ng %s %s\n" % (r, rejection.reason.encode()) for r in refs)]
        message = (
            _packet(b"\2%s\n" % rejection.remote_says.encode()) if rejection.remote_says else b""
        )
        status = _packet(b"\1" + b"".join(map(_packet, report)) + b"0000")
        head = b"Content-Type: application/x-git-receive-pack-result\r\n\r\n"
        return head + message + status + b"0000"

    def _backend(self, request: BaseHTTPRequestHandler, body: bytes) -> bytes:
        path, _, query = request.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.origin.parent),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("git-protocol", ""),
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": request.command,
            "REMOTE_USER": "job",
            "CONTENT_TYPE": request.headers.get("content-type", ""),
            "CONTENT_LENGTH": str(len(body)),
        }
        command = ["git", "http-backend"]
        return subprocess.run(command, input=body, env=env, capture_output=True, check=False).stdout


def _packet(data: bytes) -> bytes:
    return b"%04x%s" % (len(data) + 4, data)


def _refs_of(push: bytes) -> list[bytes]:
    refs = []
    while size := int(push[:4], 16):
        line, push = push[4:size], push[size:]
        if not line.startswith(b"shallow "):
            refs.append(line.partition(b"\0")[0].split()[2])
    return refs
