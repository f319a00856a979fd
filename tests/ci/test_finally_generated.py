"""In generated pipelines, a work job runs `finally`, whatever stopped the run and wherever."""

import signal
from textwrap import dedent

import pytest

from runner.ci.roles import turn
from runner.ci.waking import rules
from tests.ci.forges import on_both_forges, replies, statuses
from tests.ci.generated import Generated, Pipeline
from tests.ci.living import FOLLOW, following, listed, started
from tests.cli.test_finally import FINALLY, GATED, HELD

ON = 'on: {comment: "*"}\n'
UPDATED = "on: {pull_request: [opened, updated]}\n"
QUICK = "steps: [{id: a, command: mark a}]\n"


def tear_down(project, status):
    """Play the pipeline that was started for the teardown. Only its work job may run that."""
    ci, last = project.ci, project.next_pipeline()
    assert (last.play("start").status, "drop" in ci.marks) == (0, False)
    assert last.finish().data["status"] == status
    assert (ci.marks.count("drop"), project.next_pipeline()) == (1, None)
    assert (listed(ci), ci.refs("refs/baton/threads/")) == ([], {})


def test_the_work_job_runs_it_if_the_run_ends_there(pipeline):
    project, first = started(pipeline, ON + QUICK + FINALLY)
    assert (first.play_all().status, project.ci.marks) == (0, ["a", "drop"])
    assert (project.next_pipeline(), listed(project.ci)) == (None, [])


@on_both_forges
def test_after_a_delivery_it_gets_a_new_pipeline(pipeline, platform):
    steps = "steps: [{id: a, workspace: new, command: touch a $BATON_RUN_DIR/db, deliver: pr}]\n"
    last = "finally: [{id: drop, command: test -e $BATON_RUN_DIR/db && mark drop}]"
    project, first = started(pipeline, ON + steps + last, platform)
    assert first.play_all().status == 0
    assert "succeeded, and its finally steps are running" in statuses(project.ci)[0].body
    tear_down(project, "succeeded")


def test_a_doubled_cancel_comment_stops_the_run_and_not_its_teardown(pipeline):
    project, first = started(pipeline, ON + QUICK + FINALLY)
    [issue] = project.forge.issues
    first.play("start")
    project.shared_job(cancel := project.comment(issue, "/baton cancel"))
    assert first.record.status == "canceled"
    last = project.next_pipeline()
    last.play("start")
    for event in (cancel, project.comment(issue, "/baton cancel")):
        assert project.shared_job(event).status == 0
    assert last.record.status != "canceled" and first.publish().data["status"] == "skipped"
    assert (last.finish().data["status"], project.ci.marks) == ("cancelled", ["drop"])
    assert (project.next_pipeline(), replies(project.ci)) == (None, [])


@pytest.mark.parametrize("is_at_work", [True, False])
def test_after_a_cancel_in_a_clone_publish_or_a_wake_starts_it(pipeline, is_at_work):
    gated = """
        steps: [{id: a, command: touch $BATON_RUN_DIR/db}, {id: ask, needs: a, approve: Go}]
        finally: [{id: drop, command: test -e $BATON_RUN_DIR/db && mark drop}]
    """
    project, first = started(pipeline, ON + (QUICK + FINALLY if is_at_work else dedent(gated)))
    first.play("start")
    if not is_at_work:
        first.finish()
    assert "left for a new pipeline" in project.ci.laptop()("cancel", first.run).out
    first.finish() if is_at_work else project.wake()
    tear_down(project, "cancelled")


@pytest.mark.parametrize("stop", ["in a step", "in finally"])
def test_a_lost_work_job_fails_its_pipeline_and_the_teardown_gets_another(pipeline, stop):
    slow = "finally: [{id: drop, command: 'hold drop; mark drop'}]"
    steps = "steps: [{id: a, command: 'false'}]\n" if stop == "in finally" else HELD
    project, first = started(pipeline, ON + steps + slow)
    first.play("start")
    until = "a" if stop == "in a step" else "drop"
    process = first.job("work").start(*first.arguments("work"), until=until)
    process.signal(signal.SIGTERM)
    process.finish()
    done = first.publish()
    assert (done.status, done.data["pending_outcome"]) == (1, "failed")
    project.ci.release("drop")
    tear_down(project, "failed")


def test_a_teardown_whose_own_work_job_is_lost_fails_and_starts_no_more(pipeline):
    project, first = started(pipeline, ON + QUICK + FINALLY)
    first.play("start")
    first.publish()
    last = project.next_pipeline()
    last.play("start")
    assert last.publish().data["stopped_in_finally"] == ["finally.drop"]
    assert project.next_pipeline() is None
    assert "finally" in statuses(project.ci)[0].body


def test_it_is_not_counted_against_the_limit_on_pipelines(pipeline, monkeypatch):
    monkeypatch.setattr(turn, "MAX_PIPELINES", 1)
    steps = "{id: a, workspace: new, command: touch a, deliver: pr}, {id: b, needs: a, command: x}"
    project, first = started(pipeline, f"{ON}steps: [{steps}]\n{FINALLY}")
    assert first.play_all().data["pending_outcome"] == "failed"
    tear_down(project, "failed")


@on_both_forges
def test_a_replaced_run_is_torn_down_and_a_third_run_leaves_that_alone(pipeline, platform):
    project = Generated(pipeline(UPDATED + GATED + FINALLY, platform=platform))
    forge, request = project.forge, project.pull_request({"a": "1"})
    older = project.pipeline(forge.event_for("pull_request", request))
    older.play("start")

    def push(text):
        project.push("topic", {"a": text})
        event = forge.event_for("pull_request", request, action="updated")
        assert project.first_job(event).status == 0

    push("2")
    for_older = [each for each in forge.started_pipelines if older.run in each.inputs.values()]
    assert len(for_older) == 1 + project.on_gitlab  # there, its first pipeline was started too
    last = Pipeline(project, "flow", run=older.run, number=for_older[-1].id)
    last.play("start")
    push("3")
    done = last.finish()
    assert (done.data["status"], done.data["stopped_in_finally"]) == ("cancelled", [])
    assert project.ci.marks == ["drop"]


@pytest.mark.parametrize("role", ["start", "publish"])
def test_a_job_that_finds_its_run_outdated_still_passes_the_teardown_on(pipeline, role):
    project = Generated(pipeline(UPDATED + QUICK + FINALLY, platform="gitlab"))
    request = project.pull_request({"a": "1"})
    older = project.pipeline(project.forge.event_for("pull_request", request))
    if role == "publish":
        older.play("start")
    project.push("topic", {"a": "2"})
    if role == "publish":
        assert older.publish().data["status"] == "skipped"
        tear_down(project, "cancelled")
    else:
        assert older.play("start").data["pending_outcome"] == "cancelled"
        assert (older.finish().data["status"], project.ci.marks) == ("cancelled", ["drop"])


@pytest.mark.parametrize("news", ["closed", "expired"])
def test_a_parked_run_is_torn_down_when_its_wait_is_over(pipeline, news):
    project, _, request = following(pipeline, FOLLOW + "    " + FINALLY)
    if news == "closed":
        project.forge.close(request)
    else:
        project.ci.skip_minutes(400 * 24 * 60)
    project.wake()
    tear_down(project, "succeeded")


def test_a_wake_tears_down_a_run_whose_pipeline_was_cancelled(pipeline):
    project, first = started(pipeline, ON + QUICK + FINALLY, "gitlab")
    first.play("start")
    first.record.status = "canceled"
    assert project.wake().data["pending_outcome"] == "cancelled"
    project.next_pipeline().record.status = "canceled"
    project.wake()
    tear_down(project, "cancelled")


def test_a_wake_gives_up_on_the_steps_and_only_later_on_the_teardown(pipeline, monkeypatch):
    monkeypatch.setattr(rules, "MAX_WAKES", 0)
    project, first = started(pipeline, ON + QUICK + FINALLY)
    first.play("start")
    first.record.status = "failed"
    assert project.wake().data["pending_outcome"] == "failed"
    project.next_pipeline().record.status = "failed"
    done = project.wake()
    assert (done.data["status"], done.data["stopped_in_finally"]) == ("failed", ["finally"])
    assert (project.next_pipeline(), listed(project.ci)) == (None, [])
