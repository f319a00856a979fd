"""`baton doctor` says what this machine can do and how to mend the rest. It never asks or hangs."""

import os
import shutil
import socket

import pytest

from runner.project import doctor
from tests.rigs import repos
from tests.rigs.repos import git
from tests.secrets.desktop import secret_service

pytestmark = pytest.mark.usefixtures("isolated")


@pytest.fixture
def examine(baton, tmp_path, monkeypatch):
    """On a machine that has git, a shell and the given scripts, and nothing else."""
    monkeypatch.setattr(doctor, "PATIENCE", 100.0)  # however busy this one is
    folder = tmp_path / "bin"
    folder.mkdir()
    for name in ("git", "sh", "sleep"):
        (folder / name).symlink_to(shutil.which(name))

    def call(scripts=None, *, status=0, **env):
        for name, body in (scripts or {}).items():
            (folder / name).unlink(missing_ok=True)
            repos.write(folder, {name: f"#!/bin/sh\n{body}\n"} if body else {})
        done = baton("doctor", "--json", PATH=folder, **env)
        assert done.status == status
        return {check.pop("name"): check for check in done.data["checks"]}

    return call


def test_on_a_bare_machine_each_thing_that_is_missing_has_its_cure(baton, examine):
    checks = examine(PYTHON_KEYRING_BACKEND="keyring.backends.null.Keyring")
    cures = {
        "repository": "git init",
        "claude": "npm install -g @anthropic-ai/claude-code@",
        "codex": "npm install",
        "opencode": "npm install",
        "keyring": "environment variables",
        "push": "git remote add origin",
    }
    for name, hint in cures.items():
        assert (checks[name]["status"], hint in checks[name]["cure"]) == ("missing", True), name
    assert (checks["git"]["status"], checks["home"]["detail"]) == ("ok", str(baton.home))


def test_it_finds_a_tool_its_key_and_the_right_to_push_and_changes_nothing(
    baton, examine, tmp_path
):
    origin = repos.bare_origin(tmp_path / "origin.git")
    repos.seeded_repo(baton.repo, origin=origin)
    before = git(origin, "for-each-ref")
    tools = {"claude": "echo 0.1.2 '(Claude Code)'", "codex": "echo no node >&2; exit 127"}
    checks = examine(tools, ANTHROPIC_API_KEY="dummy-key-value")
    assert [checks[name]["status"] for name in ("claude", "codex", "push")] == [
        "ok",
        "missing",
        "ok",
    ]
    assert all(word in checks["claude"]["detail"] for word in ("0.1.2", "with ANTHROPIC_API_KEY"))
    assert "no node" in checks["codex"]["detail"]
    assert git(origin, "for-each-ref") == before


def test_it_finds_a_real_keyring(examine, tmp_path):
    del os.environ["PYTHON_KEYRING_BACKEND"]
    with secret_service(tmp_path) as bus:
        found = examine(**bus)["keyring"]
    assert (found["status"], "SecretService" in found["detail"]) == ("ok", True)


def test_a_tool_or_a_remote_that_never_answers_is_given_up(baton, examine, monkeypatch):
    monkeypatch.setattr(doctor, "PATIENCE", 5.0)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://me:hunter2@127.0.0.1:{silent.getsockname()[1]}/team/app.git"
        git(repos.seeded_repo(baton.repo), "remote", "add", "origin", url)
        checks = examine({"claude": "sleep 600", "bwrap": "sleep 600"}, GITLAB_HOST="127.0.0.1")
    assert "no answer" in checks["claude"]["detail"]
    assert "no answer" in checks["sandbox"]["cure"]
    assert "timed out" in checks["push"]["detail"]
    assert "baton env set GITLAB_TOKEN" in checks["requests"]["cure"]
    assert "hunter2" not in str(checks)
    assert baton.survivors() == []


def test_what_stops_every_run_is_broken_and_exits_1(baton, examine):
    baton.configure("max_parallel: many")
    assert "config.yaml:1" in examine(status=1)["settings"]["detail"]
    checks = examine({"git": "echo git version 2.25.1"}, status=1, BATON_HOME="/dev/null/home")
    assert "2.32 or later" in checks["git"]["cure"]
    assert "BATON_HOME" in checks["home"]["cure"]
    text = baton("doctor", PATH="/nonexistent").out
    assert text.startswith("broken   git ")
    assert max(len(line) for line in text.splitlines() if str(baton.home) not in line) <= 80
