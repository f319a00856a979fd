"""A job on a commit that its own workflow delivered starts no run."""

import json

import pytest

from providers.registry import detect
from tests.providers.test_context import ON_GITHUB, ON_GITLAB
from tests.rigs.baton import workflow
from tests.rigs.repos import git

STAMP = """
    steps:
      - {id: stamp, workspace: new, command: 'mark stamp; date +%s%N >> STAMP', deliver: push}
"""
OWN_COMMIT = STAMP.replace(
    ">> STAMP",
    ">> STAMP; git add STAMP; git -c user.name=A -c user.email=a@example.com commit -m A",
)


@pytest.mark.parametrize(
    ("platform", "body"), [("github", STAMP), ("gitlab", OWN_COMMIT), ("generic", STAMP)]
)
def test_pipeline_on_a_delivered_push_is_skipped_in_every_job(pipeline, platform, body):
    ci = pipeline(body, platform=platform)
    assert ci.job().run("flow").status == 0
    before = ci.refs()
    work = ci.job(pipeline=8)
    publish = ci.job("publish", pipeline=8)
    for job, done in ((work, work.run("flow", "--handoff")), (publish, publish.run())):
        assert (done.status, done.data["status"]) == (0, "skipped")
        assert (job.outputs["status"], job.outputs["shards"]) == ("skipped", "[]")
        assert before["heads/main"][:12] in job.summary
    assert (ci.marks, ci.refs()) == (["stamp"], before)
    assert "skip" not in git(ci.fetched(), "log", "--format=%B", "origin/main")

    assert ci.job(pipeline=9, event="schedule", BATON_JOB_EVENT="other").run("flow").status == 0
    assert ci.marks == ["stamp", "stamp"]


def test_other_workflow_tag_or_amended_commit_starts_a_run(pipeline):
    [checks] = workflow("steps: [{id: check, command: mark check}]").values()
    ci = pipeline(STAMP, {".baton/workflows/checks.yaml": checks.replace("flow", "checks", 1)})
    ci.job().run("flow")
    ci.job(pipeline=8).run("checks")
    ci.job(pipeline=9, GITHUB_REF="refs/tags/v1").run("flow", "--no-push")
    git(ci.fetched(), "reset", "--quiet", "--hard", "origin/main")
    git(ci.repo, "commit", "--quiet", "--amend", "--no-edit")
    git(ci.repo, "push", "--quiet", "--force")
    ci.job(pipeline=10).run("flow")
    assert ci.marks == ["stamp", "check", "stamp", "stamp"]


def test_batons_own_pull_request_is_skipped_but_a_fork_or_the_merge_is_not(pipeline):
    ci = pipeline(STAMP.replace("deliver: push", "deliver: pr"))
    ci.job().run("flow")
    branch = ci.forge.requests[0].branch
    tip = ci.refs()[f"heads/{branch}"]

    def on_request(number, ref, source):
        head = {"ref": ref, "sha": tip, "repo": {"full_name": source}}
        request = {"number": 101, "head": head, "base": {"repo": {"full_name": "acme/demo"}}}
        payload = {"action": "synchronize", "pull_request": request}
        job = ci.job(pipeline=number, event="pull_request_target", payload=payload)
        return job.run("flow", "--handoff", "--only", "none")

    assert on_request(8, branch, "acme/demo").data["status"] == "skipped"
    assert on_request(9, branch, "other/demo").error["code"] == "nested_workflow"
    git(ci.fetched(), "push", "--quiet", "origin", f"{tip}:main")
    assert ci.job(pipeline=10).run("flow").data["status"] == "succeeded"


HEAD = {"head_branch": "fix", "head_sha": "b" * 40}
REQUEST = {"number": 1, "head": {"ref": "fix", "sha": "b" * 40}}


@pytest.mark.parametrize(
    ("event", "payload", "follows"),
    [
        ("pull_request", {"action": "opened", "pull_request": REQUEST}, True),
        ("pull_request", {"action": "labeled", "pull_request": REQUEST}, False),
        ("workflow_run", {"workflow_run": HEAD | {"event": "push"}}, True),
        ("workflow_run", {"workflow_run": HEAD | {"event": "schedule"}}, False),
        ("check_suite", {"action": "completed", "check_suite": HEAD}, True),
        ("check_run", {"action": "rerequested", "check_run": {"check_suite": HEAD}}, False),
        ("status", {"sha": "b" * 40, "branches": [{"name": "fix"}]}, True),
        ("workflow_dispatch", {}, False),
        ("issue_comment", {"issue": {"number": 1}}, False),
    ],
)
def test_github_events_caused_by_a_push_are_detected(tmp_path, event, payload, follows):
    (file := tmp_path / "event").write_text(json.dumps(payload))
    pushed = detect(ON_GITHUB | {"GITHUB_EVENT_NAME": event, "GITHUB_EVENT_PATH": str(file)}).pushed
    assert (pushed and pushed[:2]) == (("fix", "b" * 40) if follows else None)


@pytest.mark.parametrize(
    ("source", "env", "hook", "follows"),
    [
        ("merge_request_event", {"CI_MERGE_REQUEST_SOURCE_BRANCH_NAME": "fix"}, {}, True),
        ("parent_pipeline", {"CI_COMMIT_BEFORE_SHA": "a" * 40}, {}, True),
        ("parent_pipeline", {"CI_COMMIT_BEFORE_SHA": "0" * 40}, {}, False),
        ("trigger", {}, {"object_kind": "push", "ref": "refs/heads/a", "checkout_sha": "b"}, True),
        ("trigger", {}, {"object_kind": "issue"}, False),
        ("web", {}, {}, False),
    ],
)
def test_gitlab_pipelines_caused_by_a_push_are_detected(tmp_path, source, env, hook, follows):
    (file := tmp_path / "hook").write_text(json.dumps(hook))
    commit = {"CI_COMMIT_REF_NAME": "main", "CI_COMMIT_SHA": "c" * 40}
    event = {"CI_PIPELINE_SOURCE": source, "TRIGGER_PAYLOAD": str(file)}
    assert bool(detect(ON_GITLAB | commit | event | env).pushed) == follows
