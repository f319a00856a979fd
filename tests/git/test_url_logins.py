"""A login in origin's URL is sent to the server, but never appears on a command line."""

import asyncio
import base64
import os
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

import psutil
import pytest

from runner.git.config import pin
from runner.git.remote import Origin
from tests.rigs.loopback import LoopbackServer
from tests.rigs.repos import git, seeded_repo


class BasicAuthHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):  # it has exited, or is an earlier test's zombie
                self.server.commands.append(" ".join(process.cmdline()))
        if given := self.headers["Authorization"]:
            self.server.logins.add(base64.b64decode(given.split()[1]).decode())
        self.send_response(404 if given else 401)
        self.send_header("WWW-Authenticate", 'Basic realm="git"')
        self.end_headers()

    def log_message(self, *_):
        pass


USER_HELPER = {"credential.helper": "!f() { echo username=me; echo password=stored; }; f"}


@pytest.mark.parametrize(
    ("settings", "login"),
    [
        ({"remote.origin.url": "http://me:hunter%402@HOST/a", **USER_HELPER}, "me:hunter@2"),
        ({"remote.origin.url": "http://hunter2@HOST/a"}, "hunter2:"),
        ({"remote.origin.url": "http://me@HOST/a", **USER_HELPER}, "me:stored"),
        (
            {
                "remote.origin.url": "git@forge.invalid:team/a",
                "url.http://me:hunter1@HOST/.insteadOf": "git@forge.invalid:",
                "url.http://me:hunter2@HOST/team/.insteadOf": "git@forge.invalid:team/",
                "url.http://me:hunter3@HOST/other/.insteadOf": "git@forge.invalid:other/deep/",
            },
            "me:hunter2",
        ),
        (
            {
                "remote.origin.url": "http://me:hunter1@HOST/a.git",
                "remote.origin.pushurl": "http://me:hunter2@HOST/a",
            },
            "me:hunter2",
        ),
    ],
)
def test_url_login_is_sent_to_the_server_but_not_passed_as_an_argument(
    isolated, tmp_path, settings, login
):
    async def push():
        pinned = await pin(repo, os.environ, tmp_path / "scratch")
        await Origin(pinned, pauses=()).attempt("push", "origin", "HEAD")

    repo = seeded_repo(tmp_path / "repo")
    with LoopbackServer(BasicAuthHandler) as server:
        server.commands, server.logins = [], set()
        host = server.url.removeprefix("http://")
        for key, value in settings.items():
            git(repo, "config", key.replace("HOST", host), value.replace("HOST", host))
        asyncio.run(push())
    assert server.logins == {login}
    assert any("remote-http" in line for line in server.commands)
    assert [line for line in server.commands if "hunter" in line] == []
