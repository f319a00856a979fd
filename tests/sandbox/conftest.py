import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import pytest
import typing_extensions

from tests.rigs.container import CONTAINER, need_back_end
from tests.rigs.loopback import LoopbackServer
from tests.rigs.tools import ROOT, need


class Machine:
    """A home, a checkout and a linked worktree, all owned by one user.

    For Landlock, steps run in a container where bubblewrap is installed but not permitted.
    """

    def __init__(self, root, user, back_end, library):
        self.root, self.back_end = root, back_end.removeprefix("old ")
        self.abi = 2 if back_end.startswith("old") else None
        self.home = root / "home"
        self.checkout = root / "checkout"
        self.baton_home = self.home / ".local/share/baton"
        self.worktree = self.baton_home / "worktrees/one/tree"
        self.python = sys.executable
        self.account, self.container = {}, [*CONTAINER]
        if user == "nobody" and os.geteuid() == 0:
            entry = pwd.getpwnam(user)
            self.account = {"user": entry.pw_uid, "group": entry.pw_gid, "extra_groups": []}
            self.container += ["--user", user]
            os.chown(root, entry.pw_uid, entry.pw_gid)
            # The tests' own Python may lie in root's home.
            self.python = shutil.which("python3", path=os.defpath) or sys.executable
        folders = dict.fromkeys([str(need("bwrap").parent), "/usr/bin", "/bin"])
        self.env = {
            "PATH": os.pathsep.join(folders),
            "HOME": str(self.home),
            "BATON_HOME": str(self.baton_home),
            "TMPDIR": str(root / "tmp"),
            "PYTHONPATH": str(library),
            "ONLY_BATONS": "batons-own-value",
        }
        self.sh(f"""
            mkdir -p home tmp; git init -q checkout; cd checkout
            git config --global user.name Tester; git config --global user.email t@example.com
            echo one > file; git add file; git commit -qm first
            git worktree add -q -b work {self.worktree}
        """)

    def run(self, argv, stdin=""):
        contained = self.back_end == "Landlock" and argv[0] == self.python
        done = subprocess.run(
            [*self.container, *argv] if contained else argv,
            cwd=self.root,
            env=self.env,
            input=stdin,
            text=True,
            capture_output=True,
            **({} if contained else self.account),
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    def sh(self, script):
        return self.run(["bash", "-ec", script])

    def step(self, script, confine, **more):
        job = {
            "script": script,
            "confine": confine,
            "folder": self.worktree,
            "abi": self.abi,
            **more,
        }
        if job["folder"] == self.worktree:
            job["home"] = self.worktree.with_name("home")
        printed = self.run([self.python, "-m", "confined_step"], json.dumps(job, default=str))
        step = SimpleNamespace(**json.loads(printed))
        assert step.back_end == self.back_end
        return step


@pytest.fixture(scope="session")
def library():
    """A copy of the code that confined_step.py imports, readable by any user."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        for name in ("runner", "providers"):
            shutil.copytree(ROOT / name, folder / name)
        for name in ("landlockpy", "seccompy"):
            shutil.copytree(pytest.importorskip(name).__path__[0], folder / name)
        shutil.copy(typing_extensions.__file__, folder)
        shutil.copy(Path(__file__).with_name("confined_step.py"), folder)
        # With -I, the bytecode goes beside the source, where a step looks for it.
        subprocess.run([sys.executable, "-I", "-m", "compileall", "-q", folder])
        yield folder


@pytest.fixture(params=["bubblewrap", "Landlock"])
def back_end(request):
    """The sandbox backend. "old Landlock" limits it to the oldest ABI that Baton supports."""
    return request.param


@pytest.fixture(params=["root", "nobody"])
def machine(request, back_end, library):
    """A Machine for each user. If the tests do not run as root, their user replaces `nobody`."""
    if request.param == "root" and os.geteuid() != 0:
        pytest.skip("the tests do not run as root")
    need_back_end(back_end.removeprefix("old "))
    with tempfile.TemporaryDirectory() as name:
        yield Machine(Path(name).resolve(), request.param, back_end, library)


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.requestline, self.headers))
        reply = b"served " + body
        self.send_response(200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def do_POST(self):
        self.do_GET()

    def do_CONNECT(self):
        """Act as an upstream proxy: accept the tunnel, then serve the request inside it."""
        self.server.requests.append((self.requestline, self.headers))
        self.send_response(200)
        self.end_headers()
        self.handle_one_request()

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    """Return a function that starts a loopback server, which has `port` and `requests`."""

    def start():
        server = servers.enter_context(LoopbackServer(Echo))
        server.requests, server.port = [], server.server_port
        return server

    with ExitStack() as servers:
        yield start
