"""A wake takes up a run whose job was lost, a bounded number of times."""

import signal

import pytest

from runner.ci.waking import rules
from tests.ci.forges import on_both_forges, replies, statuses
from tests.ci.living import FOLLOW, following, listed, started

MAX_WAKES = 2


@pytest.fixture(autouse=True)
def _fewer_wakes(monkeypatch):
    monkeypatch.setattr(rules, "MAX_WAKES", MAX_WAKES)


@on_both_forges
def test_a_finished_work_job_is_not_repeated_after_its_publish_job_was_killed(pipeline, platform):
    project, first = started(pipeline, FOLLOW.replace("pr}", "pr, once: true}"), platform)
    first.play("start")
    first.play("work")
    assert project.wake().data["status"] == "skipped"
    first.record.status = "failed"
    project.wake()
    assert project.next_pipeline().play("start").data["status"] == "waiting"
    assert (project.ci.marks, len(project.forge.requests)) == (["change"], 1)


def test_a_start_job_that_dies_with_the_claim_does_not_hold_up_the_next(pipeline):
    project, first = started(pipeline)
    ci = project.ci
    has_claim = 'read old new ref; git cat-file -e "$new:claim.json" 2>/dev/null'
    ci.hook(f"{has_claim} && hold claimed; true", "post-receive")
    process = first.job("start").start(*first.arguments("start"), until="claimed")
    process.signal(signal.SIGKILL)
    process.finish()
    ci.hook(None, "post-receive")
    ci.release("claimed")
    first.record.status = "failed"
    project.wake()
    again = project.next_pipeline().play("start")
    assert (again.data["status"], "Waiting for" in again.err) == ("waiting", False)


def test_lost_work_jobs_are_told_once_and_fail_the_run_in_the_end(pipeline):
    project, played = started(pipeline)
    for _ in range(MAX_WAKES):
        played.play("start")
        assert played.publish().data["status"] == "waiting"
        project.wake()
        played = project.next_pipeline()
    played.play("start")
    assert played.publish().data["status"] == "failed"
    [reply] = replies(project.ci)
    assert "left no result" in reply
    assert listed(project.ci) == []


def test_a_run_whose_pipelines_never_start_fails_and_can_be_retried(pipeline):
    project, run, request = following(pipeline)
    project.forge.add_review(request, "writer", "changes_requested", "Rename it")
    for _ in range(MAX_WAKES):
        project.wake()
        project.next_pipeline().record.status = "failed"
    done = project.wake()
    assert (done.status, done.data["status"], project.next_pipeline()) == (0, "failed", None)
    [reply] = replies(project.ci)
    assert f"woke the run {MAX_WAKES} times" in reply
    assert project.wake().data["status"] == "skipped"

    project.shared_job(project.comment(request, "/baton retry"))
    assert project.next_pipeline().play_all().data["run"] == run
    assert project.ci.marks == ["change", "feedback"]


@on_both_forges
def test_a_pipeline_that_a_person_cancelled_is_not_taken_up(pipeline, platform):
    project, first = started(pipeline, platform=platform)
    first.play("start")
    first.record.status = "canceled"
    assert project.wake().data["status"] == "cancelled"
    assert "ancelled" in statuses(project.ci)[0].body
    assert (listed(project.ci), project.next_pipeline()) == ([], None)
