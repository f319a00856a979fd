"""A parked run of a generated pipeline: what wakes it, and who gets a comment on its thread."""

import pytest

from tests.ci.forges import on_both_forges, replies, statuses
from tests.ci.generated import Generated, Pipeline, named
from tests.ci.living import FOLLOW, following, listed, started
from tests.rigs.repos import git

ASK = '      - {id: ask, needs: [], approve: "Follow it?"}\n'
QUOTA = {
    ".baton/config.yaml": "tools: {default: mine}\ncustom_tools: {mine: {command: sh agent.sh}}",
    "agent.sh": """
        test -z "$BATON_SESSION" || grep kept "$BATON_SESSION_DIR/notes" || exit 1
        echo kept > "$BATON_SESSION_DIR/notes"
        limit=',"failure":{"code":"quota","retry_after":600}'
        test -z "$BATON_SESSION" || limit=
        echo '{"session":"chat"'$limit'}' > "$BATON_RESULT"
    """,
}


@on_both_forges
def test_a_run_follows_its_pull_request_until_it_is_merged(pipeline, platform):
    project, run, request = following(pipeline, platform=platform)
    ci, forge = project.ci, project.forge
    assert listed(ci) == [f"issue-101/{run}", f"request-{request.number}/{run}"]
    before = ci.refs()
    assert project.wake().data["status"] == "skipped"
    assert (ci.refs(), project.next_pipeline()) == (before, None)

    event = project.comment(request, "/baton rename it")
    if not project.on_gitlab:
        assert f"feedback for run {run}" in project.first_job(event).data["reason"]
    for _ in range(2):  # a doubled event starts one pipeline
        assert f"feedback for run {run}" in project.shared_job(event).data["reason"]
    assert project.next_pipeline().play_all().data["status"] == "waiting"
    assert project.first_job(event).data["status"] == "skipped"
    assert (ci.marks, project.runs, len(forge.reactions)) == (["change", "feedback"], [run], 2)

    forge.merge(request)
    assert project.wake(forge.event_for("pull_request", request, action="merged")).status == 0
    assert project.next_pipeline().play("start").data["status"] == "succeeded"
    assert (listed(ci), ci.refs("refs/baton/threads/")) == ([], {})
    assert (len(statuses(ci)), replies(ci), project.next_pipeline()) == (1, [], None)


def test_a_comment_that_started_a_run_is_never_feedback(pipeline):
    project, first = started(
        pipeline, FOLLOW.replace("needs: change,", "needs: [change, ask],") + ASK
    )
    first.play_all()
    [request] = project.forge.requests
    assert project.first_job(project.comment(request, "/baton more")).data["run"] != first.run
    project.shared_job(project.comment(request, f"/baton approve {first.run}"))
    steps = project.next_pipeline().play("start").data["steps"]
    assert {each["path"]: each["status"] for each in steps}["news"] == "waiting"
    assert (project.ci.marks, project.next_pipeline()) == (["change"], None)


def test_a_failure_is_told_on_the_pull_request_and_commands_there_find_the_run(pipeline):
    project, run, request = following(pipeline, FOLLOW.replace("mark $WHY;", "exit 1;"))
    ci, forge = project.ci, project.forge
    project.wake(
        forge.event_for("checks", forge.add_pipeline(jobs={"test": "no"}, request=request))
    )
    second = project.next_pipeline()
    second.play("start")
    late = project.comment(request, "/baton also this")
    assert "feedback for run" in project.shared_job(late).data["reason"]
    assert second.finish().data["status"] == "failed"
    assert project.first_job(late).data["status"] == "skipped"
    failure, left = replies(ci)
    assert f"Run {run} of flow has failed" in failure
    assert "ended before it could take it" in left
    assert (listed(ci), project.runs) == ([], [run])

    assert project.shared_job(project.comment(request, "/baton retry")).data["run"] == run
    assert project.next_pipeline()
    assert len(listed(ci)) == 2
    assert project.shared_job(project.comment(request, "/baton cancel")).data["run"] == run
    assert (listed(ci), len(replies(ci))) == ([], 2)


def test_an_event_between_the_last_look_and_the_release_is_not_left_to_the_poll(pipeline):
    project, first = started(pipeline)
    ci, forge = project.ci, project.forge
    first.play("start")
    first.play("work")
    is_released = 'git cat-file -e "$new:claim.json" 2>/dev/null || hold released'
    ci.hook(f"while read old new ref; do case $ref in */runs/*) {is_released};; esac; done; true")
    process = first.job("publish").start(*first.arguments("publish"), until="released")
    ci.hook(None)
    review = forge.add_review(forge.requests[0], "writer", "changes_requested", "Rename it")
    assert project.wake(forge.event_for("review", review)).data["status"] == "skipped"
    ci.release("released")
    assert process.finish().status == 0
    assert project.next_pipeline().run == first.run


def test_blocked_checks_reach_the_status_comment_without_a_pipeline(pipeline):
    project, _, request = following(pipeline)
    project.forge.add_pipeline(request=request, status="manual")
    project.wake()
    assert "checks cannot start" in statuses(project.ci)[0].body
    before = project.ci.refs()
    project.wake()
    assert (project.ci.refs(), project.next_pipeline()) == (before, None)


def test_an_unreadable_or_removed_run_does_not_stop_the_others(pipeline):
    project, run, request = following(pipeline)
    ci, junk = project.ci, "r000000000000"
    refs = (f"runs/{junk}", f"parked/v1-none/{junk}", "parked/v1-none/r111111111111")
    git(ci.repo, "push", "--quiet", "origin", *(f"HEAD:refs/baton/{ref}" for ref in refs))
    project.forge.close(request)
    done = project.wake()
    assert (done.status, done.data["run"]) == (0, run)
    assert f"run {junk} is left as it is" in done.err
    assert [each for each in listed(ci) if run not in each] == [f"none/{junk}"]


def test_a_usage_limit_parks_the_run_and_its_session_outlasts_idle_jobs(pipeline):
    body = 'on: {comment: "*"}\nsteps: [{id: ask, prompt: Hello}]'
    project, first = started(pipeline, body, "gitlab", QUOTA)
    ci = project.ci
    done = first.play_all()
    assert (done.status, done.data["status"]) == (0, "waiting"), done
    assert listed(ci) == [f"issue-101/{first.run}"]
    assert project.wake().data["status"] == "skipped"
    for _ in range(2):
        idle = Pipeline(project, "flow", run=first.run)
        assert idle.play("start").data["status"] == "waiting"
        idle.record.status = "success"
    project.forge.artifacts.pop()  # as if the second had died before its upload
    ci.skip_minutes(11)
    project.wake()
    assert project.next_pipeline().play_all().data["status"] == "succeeded"
    assert listed(ci) == []


def test_a_failed_check_starts_no_second_run_until_the_one_that_repairs_it_ends(pipeline):
    body = FOLLOW.replace('{comment: "*"}', '{comment: "*", checks_failed: "*"}')
    project, run, request = following(pipeline, body)
    project.push(request.branch, {"b": "by a person"})
    failed = project.forge.add_pipeline(jobs={"test": "no"}, request=request)
    event = project.forge.event_for("checks_failed", failed)
    assert f"run {run} already sees to" in project.first_job(event).data["reason"]
    assert project.ci.laptop()("cancel", run).status == 0
    assert project.first_job(event).data["status"] == "waiting"


def test_the_next_wake_reports_a_cancel_from_a_clone(pipeline):
    project, run, _ = following(pipeline)
    assert project.ci.laptop()("cancel", run).status == 0
    assert project.wake().status == 0
    assert "cancelled" in statuses(project.ci)[0].body
    assert (listed(project.ci), project.next_pipeline()) == ([], None)


@pytest.mark.parametrize("is_generated", [True, False])
def test_a_chain_of_runs_that_start_each_other_stops_at_three(pipeline, is_generated):
    body = "steps: [{id: a, workspace: new, command: 'mark a; echo 1 >> a', deliver: push}]"
    body = f"on: {{pull_request: updated}}\n{body}" if is_generated else body
    project = Generated(pipeline(body, named("other", body)))
    ci, forge, request = project.ci, project.forge, project.pull_request({"b": "1"})

    def pushed(name, actor):
        forge.sync_heads()
        event = forge.event_for("pull_request", request, action="updated", actor=actor)
        if is_generated:
            played = Pipeline(project, name, event)
            done = played.play("start")
            return played.finish() if played.run else done
        job = project.job(name, project.running().id, event, branch=request.branch)
        return job.run(name, "--no-comment")

    for name, actor in (("flow", "writer"), ("other", forge.login), ("flow", forge.login)):
        assert pushed(name, actor).data["status"] == "succeeded"
    assert "3 runs have already started each other" in pushed("other", forge.login).data["reason"]
    assert len(ci.marks) == 3


def test_a_readers_comment_is_no_feedback_and_a_newer_run_replaces_a_parked_one(pipeline):
    body = "on: {pull_request: [opened, updated]}\nsteps: [{id: news, wait: {for: feedback}}]"
    project = Generated(pipeline(body))
    ci, forge, request = project.ci, project.forge, project.pull_request({"b": "1"})
    older = project.first_job(forge.event_for("pull_request", request)).data["run"]
    project.shared_job(project.comment(request, "/baton rename it", "reader"))
    assert (forge.reactions, project.next_pipeline(), len(statuses(ci))) == ([], None, 1)

    project.push(request.branch, {"b": "2"})
    assert Pipeline(project, "flow", run=older).play("start").data["status"] == "waiting"
    newer = project.first_job(forge.event_for("pull_request", request, action="updated"))
    assert listed(ci) == [f"request-{request.number}/{newer.data['run']}"]
    assert "ancelled" in statuses(ci)[0].body
