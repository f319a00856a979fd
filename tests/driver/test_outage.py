"""An outage stops the driver, and any other error fails the step."""

import errno
import os
from types import SimpleNamespace

import pytest

from runner.driver.steps.outage import raise_if_outage
from runner.errors import BatonError, Code
from runner.git.errors import GitError, origin_error
from tests.driver.test_end_turn import FILES

UNREACHABLE = origin_error("git fetch failed", "fatal: Could not resolve host")
EXPIRED = origin_error("git fetch failed", "fatal: Authentication failed")


@pytest.fixture
def folders(tmp_path):
    return SimpleNamespace(root=tmp_path, home=SimpleNamespace(root=tmp_path))


def wrapped(cause):
    inner = BatonError(Code.GIT_FAILED, "Inner.", cause=cause)
    return BatonError(Code.COMMIT_FAILED, "Outer.", cause=inner)


def stops_the_driver(error, folders):
    try:
        raise_if_outage(error, folders, "r1")
    except BatonError as stop:
        return stop.code is Code.SYSTEM_ERROR
    return False


@pytest.mark.parametrize(
    ("cause", "hint"),
    [
        (OSError(errno.ENOSPC, "Full"), "Make room"),
        (GitError("git add failed", "error: unable to write file"), "Make room"),
        (UNREACHABLE, "Wait until origin answers"),
        (EXPIRED, "Renew the token"),
    ],
)
def test_an_outage_is_reported_with_its_root_cause_and_a_hint(folders, cause, hint):
    with pytest.raises(BatonError) as raised:
        raise_if_outage(wrapped(cause), folders, "r1")
    assert raised.value.code is Code.SYSTEM_ERROR
    assert raised.value.message.startswith(f"{cause}\nThe step did not fail. {hint},")


def test_error_message_text_is_not_used_to_detect_an_outage(folders):
    error = BatonError(Code.GIT_FAILED, "The repository lacks the file 'no space left'.")
    assert not stops_the_driver(error, folders)


def test_error_without_an_explicit_cause_is_not_an_outage(folders):
    error = BatonError(Code.DELIVERY_FAILED, UNREACHABLE.message)
    error.__context__ = UNREACHABLE
    assert not stops_the_driver(error, folders)


def test_any_git_failure_is_an_outage_while_the_disk_is_full(folders, monkeypatch):
    error = wrapped(GitError("git add failed", "fatal: adding files failed"))
    assert not stops_the_driver(error, folders)
    full = SimpleNamespace(f_blocks=1, f_bavail=0, f_files=0, f_favail=0)
    monkeypatch.setattr(os, "statvfs", lambda _: full)
    assert stops_the_driver(error, folders)


@pytest.mark.parametrize("workspace", ["checkout", "new"])
@pytest.mark.parametrize(
    "where",
    ["runner.driver.steps.command.run_command", "runner.store.artifacts.collect_artifacts"],
)
def test_a_full_disk_during_a_step_leaves_the_step_to_run_again(
    project, monkeypatch, where, workspace
):
    def fail(*_):
        raise wrapped(OSError(errno.ENOSPC, "Full"))

    step = f"{{id: a, workspace: {workspace}, command: touch out, artifacts: [out]}}"
    baton = project(f"steps: [{step}]", {".gitignore": "out\n"})
    with monkeypatch.context() as patch:
        patch.setattr(where, fail)
        assert baton.run().status == 2
    assert baton("status", "last", "--json").steps["a"]["status"] == "pending"
    assert baton.resume().status == 0


@pytest.mark.parametrize("wrap", [wrapped, lambda error: error], ids=["wrapped", "bare"])
def test_a_full_disk_while_an_agent_starts_leaves_its_step_to_run_again(project, monkeypatch, wrap):
    def fail(*_):
        raise wrap(OSError(errno.ENOSPC, "Full"))

    baton = project("steps: [{id: a, workspace: new, prompt: touch out}]", FILES)
    with monkeypatch.context() as patch:
        patch.setattr("runner.agents.prompt._attempt", fail)
        assert baton.run().status == 2
    assert baton("status", "last", "--json").steps["a"]["status"] == "pending"
    assert baton.resume().status == 0
