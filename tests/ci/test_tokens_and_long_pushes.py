"""An expired token or a slow push loses no finished work."""

import asyncio

import pytest

from runner.driver.driver import Driver
from tests.rigs.baton import wait_until
from tests.rigs.git_server import GitServer
from tests.rigs.repos import git

FLOW = "steps: [{id: a, workspace: new, command: 'mark a; hold a; echo a > a', deliver: %s}]"


@pytest.mark.parametrize(("options", "status"), [(["--handoff"], 0), (["--no-checkpoint"], 3)])
def test_job_hands_off_the_delivery_when_its_git_token_expires(pipeline, options, status):
    ci = pipeline(FLOW % "push")
    ci.timings = {"poll": 0.2}
    with GitServer(ci.origin) as server:
        first = ci.job(origin=server.remote)
        process = first.start("flow", *options, until="a")
        server.expired = lambda: True
        ci.release("a")
        done = process.finish()
    assert (done.status, done.data["status"]) == (status, "waiting"), done.err
    assert "token has expired" in done.err and "token has expired" in first.summary
    assert ci.job("next", given=[first]).run().status == 0
    assert (git(ci.origin, "show", "main:a"), ci.marks) == ("a", ["a"])


def test_job_hands_off_the_delivery_when_its_api_token_expires(pipeline):
    ci = pipeline(FLOW % "pr")
    first = ci.job()
    process = first.start("flow", until="a")
    tokens, ci.forge.tokens = ci.forge.tokens, {}
    ci.release("a")
    done = process.finish()
    assert (done.status, done.data["status"]) == (3, "waiting") and "one hour" in done.err
    ci.forge.tokens = tokens
    assert ci.job("next", given=[first]).run().status == 0
    assert (len(ci.forge.requests), ci.marks) == (1, ["a"])


def test_max_duration_lets_a_delivery_finish_its_push(pipeline, monkeypatch):
    ci = pipeline("steps: [{id: a, workspace: new, command: echo a > a, deliver: push}]")
    first = ci.job()
    first.run("flow", "--no-push", "--handoff")
    wait = "echo >> tries; until [ -e go ]; do sleep 0.05; done"
    ci.hook(f"if grep -q refs/heads/main; then {wait}; fi")
    watch = Driver._wind_down_after

    async def up_during_the_push(driver, _):
        while not (ci.origin / "tries").exists():
            await asyncio.sleep(0.02)
        await watch(driver, 0)

    monkeypatch.setattr(Driver, "_wind_down_after", up_during_the_push)
    process = ci.job("next", given=[first]).start("--max-duration", "1h")
    wait_until(lambda: "--max-duration is up" in process.printed(2))
    (ci.origin / "go").touch()
    assert process.finish().status == 0
    assert (git(ci.origin, "show", "main:a"), (ci.origin / "tries").read_text()) == ("a", "\n")
