"""`baton doctor` reports what works and how to fix the rest. It never prompts or hangs."""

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
def run_doctor(baton, tmp_path, monkeypatch):
    """Run doctor with only git, a shell and the given scripts on PATH. Return checks by name."""
    monkeypatch.setattr(doctor, "PROBE_TIMEOUT", 100.0)  # generous, for a busy machine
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


def test_doctor_gives_a_hint_for_everything_missing_on_a_bare_machine(baton, run_doctor):
    checks = run_doctor(PYTHON_KEYRING_BACKEND="keyring.backends.null.Keyring")
    hints = {
        "repository": "git init",
        "claude": "npm install -g @anthropic-ai/claude-code@",
        "codex": "npm install",
        "opencode": "npm install",
        "keyring": "environment variables",
        "push": "git remote add origin",
    }
    for name, hint in hints.items():
        assert (checks[name]["status"], hint in checks[name]["cure"]) == ("missing", True), name
    assert (checks["git"]["status"], checks["home"]["detail"]) == ("ok", str(baton.home))


def test_doctor_names_a_cloud_login(run_doctor):
    login = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_WEB_IDENTITY_TOKEN_FILE": "token"}
    detail = run_doctor({"claude": "echo 0.1.2"}, **login)["claude"]["detail"]
    assert detail.endswith("logging in to Bedrock with AWS_WEB_IDENTITY_TOKEN_FILE")


def test_doctor_finds_an_agent_its_secret_and_push_access_without_pushing(
    baton, run_doctor, tmp_path
):
    origin = repos.bare_origin(tmp_path / "origin.git")
    repos.seeded_repo(baton.repo, origin=origin)
    before = git(origin, "for-each-ref")
    tools = {"claude": "echo 0.1.2 '(Claude Code)'", "codex": "echo no node >&2; exit 127"}
    tools["copilot"] = "echo GitHub Copilot CLI 0.3.4.; echo Run copilot update."
    checks = run_doctor(tools, ANTHROPIC_API_KEY="dummy-key-value", GH_TOKEN="dummy-forge-token")
    assert checks["copilot"]["detail"].startswith("0.3.4 at ")
    assert "no COPILOT_GITHUB_TOKEN" in checks["copilot"]["detail"]
    assert [checks[name]["status"] for name in ("claude", "codex", "push")] == [
        "ok",
        "missing",
        "ok",
    ]
    assert all(word in checks["claude"]["detail"] for word in ("0.1.2", "with ANTHROPIC_API_KEY"))
    assert "no node" in checks["codex"]["detail"]
    assert "Only steps that ask for it" in checks["opencode"]["detail"]
    assert git(origin, "for-each-ref") == before


def test_doctor_finds_a_secret_service_keyring(run_doctor, tmp_path):
    del os.environ["PYTHON_KEYRING_BACKEND"]
    with secret_service(tmp_path) as bus:
        found = run_doctor(**bus)["keyring"]
    assert (found["status"], "SecretService" in found["detail"]) == ("ok", True)


def test_doctor_times_out_on_a_program_or_origin_that_hangs(baton, run_doctor, monkeypatch):
    monkeypatch.setattr(doctor, "PROBE_TIMEOUT", 5.0)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://me:hunter2@127.0.0.1:{silent.getsockname()[1]}/team/app.git"
        git(repos.seeded_repo(baton.repo), "remote", "add", "origin", url)
        checks = run_doctor({"claude": "sleep 600", "bwrap": "sleep 600"}, GITLAB_HOST="127.0.0.1")
    assert "no answer" in checks["claude"]["detail"]
    assert "no answer" in checks["sandbox"]["cure"]
    assert "timed out" in checks["push"]["detail"]
    assert "baton env set GITLAB_TOKEN" in checks["requests"]["cure"]
    assert "hunter2" not in str(checks)
    assert baton.survivors() == []


def test_doctor_exits_1_for_invalid_config_old_git_or_an_unwritable_home(baton, run_doctor):
    baton.configure("max_parallel: many")
    assert "config.yaml:1" in run_doctor(status=1)["settings"]["detail"]
    checks = run_doctor({"git": "echo git version 2.25.1"}, status=1, BATON_HOME="/dev/null/home")
    assert "2.32 or later" in checks["git"]["cure"]
    assert "BATON_HOME" in checks["home"]["cure"]
    text = baton("doctor", PATH="/nonexistent").out
    assert text.startswith("broken    git ")
    assert max(len(line) for line in text.splitlines() if str(baton.home) not in line) <= 80
