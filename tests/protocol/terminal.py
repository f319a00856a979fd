"""Call the command line in this process, in the current folder."""

import io
import json
from contextlib import redirect_stdout
from unittest.mock import patch

from runner.cli.dispatch import dispatch
from tests.engine.harness import workflow_file
from tests.rigs.repos import seeded_repo

DRIVER = {"kind": "test", "machine": "m1", "workspace": "/src"}


def project(folder, workflow, files=None):
    return seeded_repo(
        folder, {".baton/workflows/main.yaml": workflow_file("main", workflow), **(files or {})}
    )


def baton(*words, stdin=b""):
    """Run a command. Return its JSON envelope, after checking it against the exit status."""
    arguments = [word if isinstance(word, str) else json.dumps(word) for word in words]
    printed = io.TextIOWrapper(io.BytesIO())
    with redirect_stdout(printed), patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin))):
        status = dispatch(arguments)
    envelope = json.loads(printed.buffer.getvalue())
    assert (list(envelope), status) in ((["data"], 0), (["error"], 2))
    return envelope


def data(*words, **more):
    envelope = baton(*words, **more)
    assert "data" in envelope, envelope
    return envelope["data"]


def success(lease, driver=DRIVER):
    names = {"attempt": lease["attempt"], "revision": lease["revision"]}
    return {"driver": driver, "outcome": "success", **names}
