"""A registry on loopback for the real npm.

with NpmRegistry() as npm:
    npm.publish("left-pad", "1.0.0", {"index.js": "..."})
    npm.publish_agent("claude")  # So that `install: claude` works offline.
    ...  # run a job with npm.env in its environment
"""

import base64
import gzip
import hashlib
import io
import json
import shlex
import tarfile
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

from runner.agents.registry import TOOLS
from tests.rigs.environment import CACHE
from tests.rigs.loopback import LoopbackServer
from tests.rigs.tools import need


class NpmRegistry(LoopbackServer):
    def __init__(self):
        super().__init__(_Handler)
        self.versions, self.served = {}, {}

    @property
    def env(self):
        return {
            "NPM_CONFIG_REGISTRY": self.url,
            "NPM_CONFIG_UPDATE_NOTIFIER": "false",
            "NODE_COMPILE_CACHE": str(CACHE / "node"),
        }

    def publish(self, name, version, files, **fields):
        """Publish a version as the latest, and return its entry for a lock file."""
        manifest = {"name": name, "version": version, **fields}
        data = _tarball({"package.json": json.dumps(manifest), **files})
        path = f"/{name}/-/{version}.tgz"
        integrity = f"sha512-{base64.b64encode(hashlib.sha512(data).digest()).decode()}"
        versions = self.versions.setdefault(name, {})
        versions[version] = {
            **manifest,
            "dist": {"tarball": self.url + path, "integrity": integrity},
        }
        listing = {"name": name, "dist-tags": {"latest": version}, "versions": versions}
        self.served |= {path: data, f"/{name}": json.dumps(listing).encode()}
        return {"version": version, "resolved": self.url + path, "integrity": integrity}

    def publish_agent(self, tool):
        """Publish a package, with the tool's name and version, that starts the installed tool."""
        launcher = f'#!/bin/sh\nexec {shlex.quote(str(need(tool).resolve()))} "$@"\n'
        self.publish(
            TOOLS[tool].package, TOOLS[tool].version, {"launcher": launcher}, bin={tool: "launcher"}
        )


def _tarball(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text.encode())
            member.mode = 0o755 if text.startswith("#!") else 0o644
            archive.addfile(member, io.BytesIO(text.encode()))
    return gzip.compress(packed.getvalue(), mtime=0)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        data = self.server.served.get(unquote(self.path))
        self.send_response(200 if data else 404)
        self.send_header("Cache-Control", "no-cache")
        self.end_headers()
        self.wfile.write(data or b"{}")

    def log_message(self, *_):
        """Keep the tests' output quiet."""
