"""Run Baton's real command line as a subprocess, in a real repository."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from textwrap import dedent
from typing import Any, NamedTuple

from tests.rigs.repos import seeded_repo

COMMAND = (sys.executable, "-I", "-m", "runner")


def workflow(body: str, name: str = "flow") -> dict[str, str]:
    """Return {path: text} for a workflow file. `body` is everything after its description."""
    head = f"schemaVersion: v1alpha1\nname: {name}\ndescription: A test.\n"
    return {f".baton/workflows/{name}.yaml": head + dedent(body).lstrip("\n")}


class Done(NamedTuple):
    """A finished command, with accessors for its `--json` output."""

    status: int
    out: str
    err: str

    @property
    def data(self) -> Any:
        envelope = json.loads(self.out)
        assert "data" in envelope, envelope
        return envelope["data"]

    @property
    def error(self) -> dict[str, str]:
        assert self.status == 2, self
        return json.loads(self.out)["error"]

    @property
    def steps(self) -> dict[str, Any]:
        return {step["path"]: step for step in self.data["steps"]}


class Baton:
    """Runs commands, as in `baton("run", "flow", "--json")`. Keywords are environment variables."""

    def __init__(self, repo: Path, **env: str | Path) -> None:
        self.repo = repo
        self.env = env

    @classmethod
    def with_workflow(cls, folder: Path, body: str, files=None, origin=None) -> "Baton":
        """Create a repository with a workflow named `flow`, and return a Baton in it."""
        return cls(seeded_repo(folder / "repo", workflow(body) | (files or {}), origin))

    def __call__(self, *arguments: str | Path, stdin: str = "", **env: str | Path) -> Done:
        return finish(self.start(*arguments, **env), stdin)

    def start(self, *arguments: str | Path, **env: str | Path) -> subprocess.Popen[str]:
        given = {name: str(value) for name, value in (self.env | env).items()}
        return subprocess.Popen(
            [*COMMAND, *arguments],
            cwd=self.repo,
            env=os.environ | given,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )


def finish(process: subprocess.Popen[str], stdin: str = "") -> Done:
    try:
        out, err = process.communicate(stdin, timeout=200)
    finally:
        process.kill()
    assert "internal_error" not in out + err, out + err
    return Done(process.returncode, out, err)


def wait_until(condition, seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {seconds} s"
        time.sleep(0.02)
