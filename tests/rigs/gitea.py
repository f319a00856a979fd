"""Gitea on loopback: git over HTTP, behind tokens that can be revoked."""

import os
import secrets
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import requests

from tests.rigs.environment import clean_environment
from tests.rigs.tools import need

USER = "dev"
PASSWORD = "test-only-password"

CONFIG = """\
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
PATH = {folder}/gitea.db
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[cron.update_checker]
ENABLED = false
"""


class Gitea:
    """A running server with one user. Tests share it, so each creates its own repositories."""

    user = USER

    def __init__(self, url: str) -> None:
        self.url = url
        self.token = self.new_token()

    def api(self, method: str, path: str, **body: Any) -> Any:
        reply = requests.request(
            method, f"{self.url}/api/v1{path}", json=body or None, auth=(USER, PASSWORD), timeout=60
        )
        assert reply.ok, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None

    def new_token(self, *, write: bool = True) -> str:
        scopes = ["all" if write else "read:repository"]
        made = self.api("POST", f"/users/{USER}/tokens", name=_unique_name(), scopes=scopes)
        return made["sha1"]

    def revoke(self, token: str) -> None:
        for held in self.api("GET", f"/users/{USER}/tokens"):
            if token.endswith(held["token_last_eight"]):
                self.api("DELETE", f"/users/{USER}/tokens/{held['id']}")
                return
        raise LookupError("no such token")

    def new_repo(self, *, private: bool = True) -> str:
        """Make an empty repository, and return its URL, which holds no credentials."""
        made = self.api(
            "POST", "/user/repos", name=_unique_name(), default_branch="main", private=private
        )
        return made["clone_url"]

    def with_token(self, url: str, token: str | None = None) -> str:
        return url.replace("://", f"://{USER}:{token or self.token}@", 1)


@contextmanager
def serve(folder: Path) -> Iterator[Gitea]:
    """Run Gitea in `folder`, in the caller's network namespace."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    config = folder / "app.ini"
    config.write_text(CONFIG.format(port=port, folder=folder))
    command = [need("gitea").resolve(), "--work-path", folder, "--config", config]
    if os.geteuid() == 0:  # Gitea refuses to run as root.
        command = [need("unshare"), "--map-user=65534", "--map-group=65534", *command]
    account = ["--username", USER, "--password", PASSWORD, "--email", "dev@example.invalid"]
    log = folder / "gitea.log"
    with log.open("w") as output:
        env = clean_environment(folder, os.environ["PATH"])
        options: dict[str, Any] = {"cwd": folder, "env": env, "stdout": output, "stderr": output}
        for step in (["migrate"], ["admin", "user", "create", *account]):
            done = subprocess.run([*command, *step], check=False, **options)
            assert done.returncode == 0, log.read_text()
        with subprocess.Popen([*command, "web"], **options) as server:
            try:
                url = f"http://127.0.0.1:{port}"
                while not _answers(url):
                    assert server.poll() is None, log.read_text()
                    time.sleep(0.05)
                yield Gitea(url)
            finally:
                server.kill()


def _answers(url: str) -> bool:
    with suppress(requests.ConnectionError):
        return requests.get(f"{url}/api/healthz", timeout=60).ok
    return False


def _unique_name() -> str:
    return f"n{secrets.token_hex(6)}"
