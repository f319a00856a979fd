"""A worktree's sandbox home is shared by its steps, and never keeps a secret."""

import signal

import pytest

from tests.rigs.baton import wait_until
from tests.rigs.container import need_back_end

SECRETS = {"FEED": "feed-value-5", "SIGN": "sign-value-5"}
FILES = {".baton/env/secrets.yaml": "secrets: [{key: FEED}, {key: SIGN}]"}


@pytest.fixture(autouse=True)
def _bubblewrap():
    need_back_end("bubblewrap")


def in_one_worktree(setup, *steps):
    lines = "".join(f"\n        - {{workspace: continue, {step}}}" for step in steps)
    return f"""
defaults: {{requires: {{isolation: sandbox}}}}
setup: {{command: '{setup}', requires: {{env: [FEED]}}}}
steps:
  - id: work
    workspace: new
    workflow:
      steps:{lines}
"""


def setups(done):
    return [line.split("]")[0][1:] for line in done.err.splitlines() if "baton: setup:" in line]


def test_sandbox_home_is_shared_within_a_worktree_but_cleared_on_reuse(project):
    body = in_one_worktree(
        "mkdir ~/installed",
        "id: a, command: touch ~/installed/a",
        "id: b, needs: a, command: rm ~/installed/a",
    )
    body += "  - {id: other, needs: work, workspace: new, command: rmdir ~/installed}"
    done = project(body, FILES).run(**SECRETS)
    assert (done.status, setups(done)) == (0, ["work.a", "other"]), done.err


def test_setup_reruns_on_entering_the_sandbox_but_not_on_leaving_it(project):
    outside = "requires: {isolation: none}"
    body = in_one_worktree(
        "touch ~/installed",
        f"id: a, command: rm ~/installed, {outside}",
        "id: b, needs: a, command: test -e ~/installed && touch ~/planted",
        f"id: c, needs: b, command: test ! -e ~/planted, {outside}",
    )
    done = project(body, FILES).run(**SECRETS)
    assert (done.status, setups(done)) == (0, ["work.a", "work.b"]), done.err


def test_secret_that_setup_leaves_in_the_home_fails_the_step(project):
    baton = project(in_one_worktree("echo $FEED > ~/.npmrc", "id: a, command: 'true'"), FILES)
    step = baton.run(**SECRETS).steps["work.a"]
    assert (step["code"], "FEED in ~/.npmrc" in step["message"]) == ("setup_secret", True)
    assert list(baton.home.rglob(".npmrc")) == []


@pytest.mark.parametrize(("left", "again"), [("$SIGN", ["work.b"]), ("harmless", [])])
def test_secret_that_a_step_leaves_in_the_home_does_not_reach_the_next_step(project, left, again):
    body = in_one_worktree(
        "touch ~/installed",
        f"id: a, command: echo {left} > ~/.netrc, requires: {{env: [SIGN]}}",
        "id: b, needs: a, command: 'test -e ~/installed && ! grep -rs sign-valu ~'",
    )
    done = project(body, FILES).run(**SECRETS)
    assert (done.status, setups(done)) == (0, ["work.a", *again]), done.err


def test_sandbox_home_is_emptied_after_a_step_with_a_secret_is_killed(project):
    script = "test ! -e ~/.netrc; echo $SIGN > ~/.netrc; echo ready; sleep $PAUSE"
    body = in_one_worktree("true", f"id: a, command: '{script}', requires: {{env: [SIGN]}}")
    baton = project(body, FILES)
    driver = baton.fork("run", "flow", PAUSE=600, **SECRETS)
    wait_until(lambda: "] ready" in driver.printed(2) or driver.has_ended())
    driver.signal(signal.SIGKILL)
    driver.finish()
    done = baton.resume(PAUSE=0, **SECRETS)
    assert done.status == 0, done.err
