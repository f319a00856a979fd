"""The limits of github.com: failed artifact downloads, step timeouts and the push rate."""

import asyncio
import time

import pytest

from runner.driver.push_pace import PushPace
from tests.rigs.repos import git
from tests.workspace.rig import in_loop

FLAKY = """
steps:
  - {id: a, command: mark a}
  - {id: b, needs: a, command: test -n "$WORKS"}
"""
PIPELINE = """
jobs:
  work: {steps: [{uses: actions/checkout@v7}, {uses: OWNER/baton@v2, timeout-minutes: 30}]}
  other: {steps: [{run: make, timeout-minutes: 1}, {uses: OWNER/baton@v2}]}
"""


def test_after_a_failed_download_only_a_rerun_job_continues_from_the_run_ref(pipeline):
    ci, failed = pipeline(FLAKY), {"BATON_JOB_DOWNLOAD_FAILED": "true", "WORKS": "yes"}
    assert ci.job().run("flow").status == 1
    assert "actions: read" in ci.job("next", attempt=2, **failed).run().error["message"]
    done = ci.job(attempt=2, **failed).run("flow")
    assert (done.status, ci.marks) == (0, ["a"]) and "could not be downloaded" in done.err


def test_job_hands_off_before_its_steps_timeout(pipeline):
    ci = pipeline("steps: [{id: a, command: mark a}]", {".github/workflows/w.yml": PIPELINE})

    def status(name, minutes_gone, number):
        job = ci.job(name, pipeline=number)
        job.env |= {
            "GITHUB_WORKFLOW_REF": "acme/demo/.github/workflows/w.yml@refs/heads/main",
            "GITHUB_WORKFLOW_SHA": job.env["GITHUB_SHA"],
            "BATON_JOB_STEP_STARTED": int(time.time() - 60 * minutes_gone),
        }
        return job.run("flow", "--handoff", "--no-push", "--max-duration", "1h").data["status"]

    assert (status("work", 27, 1), ci.marks) == ("waiting", [])
    assert (status("work", 20, 2), status("other", 27, 3)) == ("succeeded", "succeeded")


@pytest.mark.parametrize(
    ("url", "waits"),
    [("git@github.com:a/b", [0] * 6 + [10, 20]), ("https://gitlab.com/a/b", [0] * 8)],
)
def test_github_pushes_are_limited_to_six_a_minute_after_a_burst(url, waits):
    pace = PushPace.of_origin(url, {})
    for now in (1000, 1080):
        assert [pace.reserve(now) for _ in waits] == waits


@in_loop
async def test_urgent_push_bypasses_the_rate_limit():
    pace = PushPace(per_minute=1, minute=3600)
    await pace.wait()
    second = asyncio.create_task(pace.wait())
    await asyncio.sleep(0)
    assert not second.done()
    with pace.unthrottled():
        await second
        await pace.wait()


def test_delivery_is_not_delayed_by_the_push_rate_limit(pipeline, monkeypatch):
    monkeypatch.setattr(PushPace, "reserve", lambda *_: 3600)
    ci = pipeline("steps: [{id: a, workspace: new, command: echo a > a, deliver: push}]")
    assert (ci.job().run("flow").status, git(ci.origin, "show", "main:a")) == (0, "a")
