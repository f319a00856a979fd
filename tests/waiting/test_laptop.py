"""A `wait` through `baton run` and `baton resume`, with and without `--watch`."""

import signal
import time

import pytest

from runner.errors import Exit
from tests.rigs.baton import wait_until
from tests.rigs.repos import commit, git
from tests.waiting.rig import CHANGE, Following, bodies, flow, on_github, on_gitlab

FEEDBACK = flow("{for: [feedback]}")


def watching(project, *arguments):
    process = project.laptop.fork(*arguments, "--watch", "--json")
    wait_until(lambda: "Watching run" in process.printed(2) or process.has_ended())
    return process


@on_gitlab
def test_a_parked_run_ends_unfinished_and_writes_no_record(following):
    project = following(FEEDBACK)
    done = project.laptop("run", "flow")
    assert done.status == Exit.UNFINISHED and "--watch" in done.out
    project.say("/baton go on")
    for expected in ["go on"], []:
        assert project.laptop("resume", "last").status == Exit.UNFINISHED
        assert [body for each in project.news() for body in bodies(each["comments"])] == expected
    assert not project.ci.refs("refs/baton/") and not project.forge.reactions


@on_github
def test_waits_on_one_issue_share_its_new_feedback(following):
    project = following("""
on: {label: go, from: anyone}
budget: {tokens: 1000}
inputs: {names: [string]}
steps: [{id: news, for_each: inputs.names, wait: {for: [feedback]}}]
""")
    forge, laptop = project.forge, project.laptop
    issue = forge.add_issue(number=1)
    forge.add_comment(1, "writer", "/baton the run has read this", posted=time.time() - 60)
    held = laptop(
        "run", "flow", "--event", "1", "--inputs", '{"names": ["a", "b"]}', "--json"
    ).steps
    assert held["news[0]"]["status"] == held["news[1]"]["status"] == "waiting"
    forge.add_comment(1, "stranger", "/baton mine", posted=time.time() + 2)
    forge.add_comment(1, "writer", "/baton new", posted=time.time() + 2)
    steps = laptop("resume", "last", "--json").steps
    assert bodies(steps["news[0]"]["outputs"]["comments"]) == ["new"]
    assert steps["news[1]"]["status"] == "waiting"
    issue.gone = "moved"
    assert laptop("resume", "last", "--json").steps["news[1]"]["outputs"]["reason"] == "closed"


@on_gitlab
def test_a_pull_request_that_is_not_the_runs_fails_the_wait(following):
    project = following(FEEDBACK)
    project.forge.add_issue(number=1)
    project.laptop("run", "flow", "--event", "1")
    project.pr.branch, project.pr.body = "main", "Someone else's."
    assert project.laptop("resume", "last", "--json").steps["news"]["code"] == "read_failed"


@on_github
def test_watch_goes_on_until_the_run_ends(following):
    project = following(FEEDBACK)
    process = watching(project, "run", "flow")
    project.say("/baton go on")
    wait_until(lambda: process.printed(2).count("Watching run") == 2 or process.has_ended())
    project.forge.merge(project.pr)
    assert process.finish().data["status"] == "succeeded"
    assert [each["reason"] for each in project.news()] == ["feedback", "merged"]


@on_gitlab
def test_watch_leaves_a_ci_run_unclaimed_and_stops_when_it_ends(following):
    project = following(FEEDBACK)
    project.start()
    process = watching(project, "resume", project.run)
    assert project.ci.laptop()("cancel", project.run).status == 0
    done = process.finish()
    assert (done.status, done.data["status"]) == (Exit.FAILED, "cancelled")


def test_watch_sleeps_out_a_pause_and_stops_on_ctrl_c(pipeline):
    project = Following(pipeline("steps: [{id: nap, wait: {up_to: 1h}}]"))
    process = watching(project, "run", "flow")
    process.signal(signal.SIGINT)
    done = process.finish()
    assert (done.status, done.steps["nap"]["status"]) == (130, "waiting")

    process = watching(project, "resume", "last")
    project.ci.skip_minutes(61)
    done = process.finish()
    assert done.steps["nap"]["outputs"]["reason"] == "expired"
    assert "[nap] succeeded: the time was up" in done.err and done.err.count(" of flow\n") == 1
    assert not project.forge.calls


@on_github
def test_without_a_token_watch_stops_and_says_why(following):
    project = following(FEEDBACK)
    project.laptop("run", "flow")
    for watch in (), ("--watch",):
        done = project.laptop("resume", "last", *watch, **{project.token_variable: ""})
        assert done.status == Exit.UNFINISHED and done.err.count("Set GH_TOKEN") == 1
        assert "Watching" not in done.err


@on_github
def test_a_run_that_was_given_post_still_posts_when_resumed(following):
    project = following(f"""
steps:
  - {CHANGE}
  - {{id: news, needs: change, wait: {{}}}}
  - {{id: say, needs: news, post: {{comment: It is in.}}}}
""")
    for options, sent in ((), 0), (("--post",), 1):
        done = project.laptop("run", "flow", *options)
        assert f"waiting for a merge (pull request {project.pr.number})" in done.err
        project.forge.close(project.pr)
        assert project.laptop("resume", "last").status == 0
        assert sum("It is in." in each.body for each in project.forge.comments) == sent


@on_github
@pytest.mark.parametrize(
    ("wait", "deliver"), [("{}", "pr"), ("{for: feedback}", "{push_to_pr: true}")]
)
def test_a_follow_up_builds_on_the_target_after_a_squash(following, wait, deliver):
    project = following(f"""
steps:
  - {CHANGE}
  - {{id: news, needs: change, wait: {wait}}}
  - id: more
    needs: [change, news]
    workspace: new
    command: echo more >> a.py
    deliver: {deliver}
""")
    ci, forge = project.ci, project.forge
    project.start()
    first, squashed = project.pr, commit(ci.repo, {"a.py": "ours\n", "b.py": "theirs\n"})
    git(ci.repo, "push", "-q", "origin", "main", f":{first.branch}")
    first.merged, first.open = True, False
    assert project.go_on().data["status"] == "succeeded"
    assert project.pr is not first and project.pr.target == "main"
    assert forge.git("rev-parse", f"{project.pr.branch}^@") == squashed
    assert forge.git("show", f"{project.pr.branch}:a.py") == "ours\nmore"


def test_a_run_without_the_event_that_it_reads_is_warned_of(pipeline):
    project = Following(
        pipeline("on: {comment: go}\nsteps: [{id: a, if: event.text, command: 'true'}]")
    )
    assert "--event NUMBER" in project.laptop("run", "flow").err
    (project.laptop.repo / "event.yaml").write_text("text: go")
    assert "--event NUMBER" not in project.laptop("run", "flow", "--event", "@event.yaml").err


def test_a_fallback_shows_in_the_plan_and_when_it_starts(pipeline):
    tool = """#!/bin/sh
result='{"failure": {"code": "quota"}}'
test "$BATON_MODEL" = small && result='{"tokens": 5}'
echo "$result" > "$BATON_RESULT"
"""
    config = "tools: {default: mine}\ncustom_tools: {mine: {command: .baton/tools/mine.sh}}"
    files = {".baton/config.yaml": config, ".baton/tools/mine.sh": tool}
    body = "defaults: {fallback: [{model: small}]}\nsteps: [{id: ask, prompt: Hi, session: thread}]"
    laptop = Following(pipeline(body, files)).laptop
    plan = " ".join(laptop("run", "flow", "--dry-run").out.split())
    assert "session: thread fallback: small" in plan
    assert laptop("run", "flow").err.count("[ask] falling back to mine, small") == 1


@on_github
def test_a_forks_pull_request_is_watched_at_its_own_head(following):
    project = following("steps: [{id: news, wait: {for: [conflict, checks_passed]}}]")
    ci, forge = project.ci, project.forge
    head = commit(ci.repo, {"a.py": "theirs\n"})
    git(ci.repo, "push", "-q", "origin", "HEAD:refs/forks/main")
    pr = forge.add_request("main", fork=True, commit=head)
    project.run = project.laptop("run", "flow", "--event", pr.number, "--json").data["run"]
    forge.add_pipeline(jobs={"test": ""}, status="success")  # on origin's branch of that name
    assert not project.is_due()
    forge.add_pipeline(jobs={"test": ""}, request=pr, status="success")
    outputs = project.laptop("resume", "last", "--json").steps["news"]["outputs"]
    assert outputs["reason"] == "checks_passed"


def test_watch_sleeps_out_a_quota(pipeline):
    tool = """#!/bin/sh
result='{"failure": {"code": "quota", "message": "Used up.", "retry_after": 3600}}'
test -e "$SAVED.met" && result='{}'
touch "$SAVED.met"; echo "$result" > "$BATON_RESULT"
"""
    config = "tools: {default: mine}\ncustom_tools: {mine: {command: .baton/tools/mine.sh}}"
    files = {".baton/config.yaml": config, ".baton/tools/mine.sh": tool}
    project = Following(pipeline("steps: [{id: ask, prompt: Hello}]", files))
    process = watching(project, "run", "flow")
    assert not process.has_ended()
    project.ci.skip_minutes(61)
    assert process.finish().data["status"] == "succeeded"
