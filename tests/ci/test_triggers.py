"""Which events start a generated pipeline's run, for whom, and from which files."""

import pytest

from runner.engine import history
from runner.store.handoff import read_handoff
from tests.ci.forges import on_both_forges, replies, statuses
from tests.ci.generated import Generated, Pipeline, named
from tests.rigs.repos import git

STEPS = "\nsteps: [{id: look, command: 'mark {}'}]"


def flow(on, mark="trusted"):
    return f"on: {on}" + STEPS.replace("{}", mark)


def header(played):
    return history.load(read_handoff(played.jobs[0].state, None).lines()).header


def assert_skipped(done, reason):
    assert (done.status, done.data["status"]) == (0, "skipped"), done
    assert reason in done.data["reason"]


@on_both_forges
def test_a_reader_gets_nothing_and_a_writers_near_miss_gets_one_reply(pipeline, platform):
    others = named("review", flow("{comment: review}"))
    project = Generated(pipeline(flow('{comment: "*"}'), others, platform=platform))
    issue, forge = project.forge.add_issue(), project.forge
    for text in ("/baton do it", "/baton aprove"):
        assert_skipped(project.first_job(project.comment(issue, text, "reader")), "write access")
    assert not replies(project.ci)
    typo = project.comment(issue, "/baton reveiw")
    assert_skipped(project.first_job(typo), 'Did you mean "/baton review"')
    assert_skipped(project.shared_job(typo), "Did you mean")
    assert len(replies(project.ci)) == 1
    assert (forge.reactions, project.runs, forge.started_pipelines) == ([], [], [])


def test_from_admits_an_account_but_never_to_a_fork(pipeline):
    on = "{comment: go, pull_request: opened, from: [reader]}"
    project = Generated(pipeline(flow(on), platform="gitlab"))
    fork = project.pull_request(named("flow", flow(on, "fork")), fork=True, author="reader")
    for event in (
        project.forge.event_for("pull_request", fork),
        project.comment(fork, "/baton go", "reader"),
    ):
        assert_skipped(project.first_job(event), "on a fork")
    assert not project.runs
    by_writer = project.pipeline(project.comment(fork, "/baton go"))
    assert by_writer.play("start").data["failure"]["code"] == "fork_code"
    assert header(by_writer)["origin"]["fork"]
    assert not project.ci.marks
    issue = project.forge.add_issue()
    assert project.pipeline(project.comment(issue, "/baton go", "reader")).play_all().status == 0
    assert project.ci.marks == ["trusted"]


@on_both_forges
def test_a_newer_pull_request_run_replaces_the_older_and_obeys_the_target(pipeline, platform):
    on = "{pull_request: [opened, updated]}"
    project = Generated(pipeline(flow(on), platform=platform))
    ci, forge = project.ci, project.forge
    project.push("release", named("flow", flow(on, "release")), "main")
    request = project.pull_request(named("flow", flow(on, "head")), target="release")
    opened = forge.event_for("pull_request", request)
    older = project.pipeline(opened)
    older.play("start")
    head = project.push("topic", {"more": "1"})
    newer = project.pipeline(forge.event_for("pull_request", request, action="updated"))
    assert newer.play_all().data["status"] == "succeeded"
    assert older.record.status == "canceled"
    assert older.finish().data["status"] == "skipped"
    assert ci.laptop()("status", older.run, "--json").data["status"] == "cancelled"
    assert header(newer)["base"] == {"ref": "topic", "commit": head}
    assert header(newer)["origin"]["open_to_outsiders"]
    assert (ci.marks, statuses(ci), ci.refs("refs/baton/threads/")) == (["release"], [], {})
    assert project.first_job(opened).data["status"] == "skipped"


def test_a_run_whose_pipeline_was_cancelled_for_new_commits_reports_no_failure(pipeline):
    project = Generated(pipeline(flow("{pull_request: [opened, updated]}")))
    request = project.pull_request({"a": "1"})
    older = project.pipeline(project.forge.event_for("pull_request", request))
    older.play("start")
    project.push("topic", {"a": "2"})
    assert_skipped(older.publish(), "is replaced")
    assert (project.forge.comments, project.forge.started_pipelines) == ([], [])


def test_batons_pull_request_starts_other_workflows_and_a_persons_comment_its_own(pipeline):
    body = """
        on: {comment: fix, pull_request: [opened, updated]}
        steps: [{id: edit, workspace: new, command: 'mark edit; echo x >> a', deliver: pr}]
    """
    review = named("review", flow("{pull_request: opened}", "review"))
    project = Generated(pipeline(body, review, platform="github"))
    project.pipeline(project.comment(project.forge.add_issue(), "/baton fix")).play_all()
    [request] = project.forge.requests
    opened = project.forge.event_for("pull_request", request)
    assert_skipped(project.first_job(opened), "itself made")
    assert project.pipeline(opened, "review").play_all().status == 0
    again = project.pipeline(project.comment(request, "/baton fix"))
    assert again.play_all().data["status"] == "succeeded"
    assert header(again)["base"]["ref"] == request.branch
    assert project.ci.marks == ["edit", "review", "edit"]


def test_an_invalid_workflow_keeps_its_word_and_the_writer_is_told(pipeline):
    broken = named("review", "on: {comment: review}\nsteps: [{id: a, comand: x}]")
    project = Generated(pipeline(flow('{comment: "*"}'), broken, platform="gitlab"))
    event = project.comment(project.forge.add_issue(), "/baton review")
    assert project.first_job(event, "review").error["code"] == "workflow_invalid"
    [reply] = replies(project.ci)
    assert "comand" in reply
    assert not project.runs


def test_labels_and_issues_start_runs_and_cancel_finds_one_with_no_comment(pipeline):
    project = Generated(pipeline(flow("{label: agent, issue: opened}"), platform="github"))
    forge, issue = project.forge, project.forge.add_issue()
    other = forge.event_for("label", forge.add_label(issue, "bug"))
    assert project.first_job(other).data["status"] == "skipped"
    project.pipeline(forge.event_for("label", forge.add_label(issue, "Agent"))).play_all()
    assert len(statuses(project.ci)) == 1
    issue = forge.add_issue()
    project.pipeline(forge.event_for("issue", issue)).play("start")
    assert len(statuses(project.ci)) == 1
    assert project.shared_job(project.comment(issue, "/baton cancel")).data["status"] == "cancelled"


def test_batons_own_label_starts_nothing_but_a_persons_on_its_account_does(pipeline):
    body = "on: {issue: opened}\nsteps: [{id: a, post: {labels: {add: [agent]}}}]"
    project = Generated(pipeline(body, named("fix", flow("{label: agent}")), platform="gitlab"))
    forge = project.forge
    forge.accounts[forge.login].bot = False
    forge.labels.append("agent")
    project.pipeline(forge.event_for("issue", forge.add_issue())).play("start")
    assert_skipped(project.first_job(forge.event_for("label", forge.label_events[0])), "own")
    by_hand = forge.add_label(forge.add_issue(), "agent", forge.login)
    assert project.pipeline(forge.event_for("label", by_hand), "fix")


def test_a_deleted_thread_is_an_error(pipeline):
    project = Generated(pipeline(flow("{comment: go}")))
    issue = project.forge.add_issue()
    event = project.comment(issue, "/baton go")
    issue.gone = "deleted"
    assert project.first_job(event).error["code"] == "read_failed"


def test_a_manual_start_takes_inputs_and_the_default_branch(pipeline):
    body = """
        on: {}
        inputs: {name: string}
        steps: [{id: a, env: {NAME: "{{ inputs.name }}"}, command: 'test -d .baton; mark $NAME'}]
    """
    project = Generated(pipeline(body, platform="gitlab"))
    played = Pipeline(project, "flow")
    played.play("start", "--input", "name=ada")
    assert played.finish().data["status"] == "succeeded"
    assert project.ci.marks == ["ada"]
    assert not header(played)["origin"]["open_to_outsiders"]


def test_a_push_runs_its_commit_with_the_default_branchs_workflow(pipeline):
    on = '{push: ["release/*"]}'
    project = Generated(pipeline(flow(on), platform="gitlab"))
    pushed = project.push("release/1", named("flow", flow(on, "pushed")), "main")
    played = project.pipeline(project.forge.event_for("push", "release/1"))
    assert played.play_all().status == 0
    assert (header(played)["base"]["commit"], project.ci.marks) == (pushed, ["trusted"])


def test_polling_starts_one_run_for_a_failed_pipeline(pipeline):
    project = Generated(pipeline(flow('{checks_failed: "*"}'), platform="gitlab"))
    project.forge.add_pipeline(jobs={"test": "boom"})
    poll = {"source": "schedule", "CI_PIPELINE_SCHEDULE_DESCRIPTION": "baton poll"}
    project.shared_job(None, **poll)
    played = project.next_pipeline()
    assert played.play_all().status == 0
    assert header(played)["origin"]["open_to_outsiders"]
    assert project.shared_job(None, **poll).data["status"] == "skipped"
    assert not project.next_pipeline()


@on_both_forges
def test_a_hand_written_pipeline_starts_from_a_word_and_has_the_event(pipeline, platform):
    body = """
        on: {comment: go}
        steps: [{id: a, env: {TEXT: "{{ event.text }}"}, command: 'mark "$TEXT $(cat a)"'}]
    """
    project = Generated(pipeline(body, platform=platform))
    ci, request = project.ci, project.pull_request({"a": "head"})
    git(ci.repo, "push", "--quiet", "--force", "origin", "origin/main:refs/heads/baton-events")
    event = project.comment(request, "/baton go now")
    work = project.job("work", 7, event)
    assert work.run("flow", "--no-push", "--handoff").status == 0
    done = project.job("publish", 7, event, [work]).run()
    assert (done.data["status"], ci.marks) == ("succeeded", ["now head"])
    assert project.job("answer", 8, event).run().data["status"] == "skipped"
    by_reader = project.comment(request, "/baton go", "reader")
    assert_skipped(project.job("work", 9, by_reader).run("flow"), "write access")
    assert not replies(ci)


@pytest.mark.parametrize("is_fork", [False, True])
def test_a_review_of_batons_own_pull_request_starts_a_hand_written_run(pipeline, is_fork):
    address = "steps: [{id: a, workspace: new, deliver: push, command: echo 2 > a}]"
    body = address.replace("push", "pr").replace("2", "1")
    project = Generated(pipeline(body, named("address", address)))
    ci, forge = project.ci, project.forge
    ci.job().run("flow")
    [request] = forge.requests
    forge.sync_heads()
    request.fork = is_fork
    kind, payload = forge.event_for("review", forge.add_review(request, "writer", body="2"))
    done = ci.job(event=kind, payload=payload, pipeline=8, branch=request.branch).run("address")
    assert bool(done.status) == is_fork
    assert git(ci.fetched(), "show", f"origin/{request.branch}:a") == ("1" if is_fork else "2")
