"""Detecting a CI job and its repository from the environment, on each forge."""

import json
import re
import subprocess
import sys

import pytest

from providers.comment_command import parse_command
from providers.errors import ProviderError
from providers.job import Revision, Thread
from providers.registry import detect
from providers.repository import from_origin
from tests.rigs.tools import ROOT

ON_GITHUB = {
    "GITHUB_ACTIONS": "true",
    "GITHUB_REPOSITORY": "acme/demo",
    "GITHUB_RUN_ID": "7",
    "GITHUB_JOB": "work",
    "GITHUB_REF": "refs/heads/main",
    "GITHUB_SHA": "main1",
}
ON_GITLAB = {
    "GITLAB_CI": "true",
    "CI_SERVER_URL": "https://git.example/sub",
    "CI_PROJECT_PATH": "acme/team/demo",
    "CI_PROJECT_ID": "1",
    "CI_PIPELINE_ID": "7",
    "CI_JOB_NAME": "work",
    "CI_JOB_ID": "70",
    "CI_COMMIT_REF_NAME": "main",
    "CI_COMMIT_SHA": "main1",
}
MERGE_REQUEST = ON_GITLAB | {
    "CI_PIPELINE_SOURCE": "merge_request_event",
    "CI_MERGE_REQUEST_IID": "5",
    "CI_MERGE_REQUEST_PROJECT_ID": "1",
    "CI_MERGE_REQUEST_SOURCE_PROJECT_ID": "1",
    "CI_MERGE_REQUEST_SOURCE_BRANCH_NAME": "fix",
    "CI_MERGE_REQUEST_SOURCE_BRANCH_SHA": "head1",
}
HOME = {"id": 1, "full_name": "acme/demo"}


@pytest.fixture
def event(tmp_path):
    def job(name, payload, **env):
        (tmp_path / "event").write_text(json.dumps(payload))
        given = {"GITHUB_EVENT_NAME": name, "GITHUB_EVENT_PATH": str(tmp_path / "event")}
        return detect(ON_GITHUB | given | env)

    return job


def pull(source=HOME, **fields):
    head = {"ref": "fix", "sha": "head1", "repo": source}
    return {"pull_request": {"number": 5, "head": head, "base": {"repo": HOME}, **fields}}


def test_reading_a_job_imports_no_http_library_and_no_runner_module():
    code = (
        "import sys, providers.github.context, providers.gitlab.context, providers.output_files,"
        "providers.records; print({'github', 'gitlab', 'requests', 'runner'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"


def test_unknown_ci_is_detected_as_generic():
    job = detect({"CI": "true"})
    assert (job.kind, job.run_seed, job.base, job.repository) == ("generic", None, None, None)


@pytest.mark.parametrize(
    ("env", "again"),
    [(ON_GITHUB, {"GITHUB_RUN_ATTEMPT": "2"}), (ON_GITLAB, {"CI_JOB_ID": "81"})],
)
def test_rerun_keeps_its_run_seed_and_identity_and_has_a_later_attempt(env, again):
    first, second = detect(env), detect(env | again)
    assert (first.run_seed, first.identity) == (second.run_seed, second.identity)
    seen = {first.identity: first.attempt}
    assert second.attempt > first.attempt and second.repeats(seen) and not first.repeats(seen)
    for other in (
        {"GITHUB_RUN_ID": "8", "CI_PIPELINE_ID": "8"},
        {"GITHUB_REPOSITORY": "a/b", "CI_PROJECT_PATH": "a/b"},
    ):
        assert detect(env | other).run_seed != first.run_seed


def test_gitlab_retry_count_marks_a_rerun():
    assert detect(ON_GITLAB | {"CI_JOB_RETRY_COUNT": "1"}).repeats({})


def test_matrix_and_parallel_jobs_get_distinct_file_safe_identities():
    jobs = [
        detect(ON_GITHUB | {"BATON_JOB_INDEX": i, "BATON_JOB_MATRIX": m})
        for i in "01"
        for m in "ab"
    ]
    jobs += [
        detect(ON_GITLAB | {"CI_JOB_NAME": n}) for n in ("a: [x]", "A: [x]", "a/x", "漢", "字")
    ]
    assert len({job.identity for job in jobs}) == len(jobs)
    assert all(re.fullmatch(r"[a-z0-9][a-z0-9-]*", job.identity) for job in jobs)


def test_tag_pipeline_has_a_tag_as_its_base():
    tag = Revision("v1/x", "main1", tag=True)
    assert detect(ON_GITHUB | {"GITHUB_REF": "refs/tags/v1/x"}).base == tag
    assert detect(ON_GITLAB | {"CI_COMMIT_REF_NAME": "v1/x", "CI_COMMIT_TAG": "v1/x"}).base == tag


@pytest.mark.parametrize(
    ("source", "fork"), [(HOME, False), ({"full_name": "x/y"}, True), (None, True)]
)
def test_pull_request_job_starts_from_the_head_not_the_test_merge(event, source, fork):
    job = event("pull_request", pull(source), GITHUB_REF="refs/pull/5/merge")
    assert (job.base, job.thread) == (Revision("fix", "head1", fork=fork), Thread("request", 5))


def test_privileged_events_start_from_the_trusted_commit(event):
    run = {"head_branch": "fix", "head_sha": "head1", "repository": HOME, "head_repository": HOME}
    run["pull_requests"] = [{"number": n, "base": {"repo": {"id": i}}} for n, i in ((9, 2), (5, 1))]
    for job in (
        event("pull_request_target", pull()),
        event("pull_request", pull(merged=True)),
        event("workflow_run", {"workflow_run": run}),
    ):
        assert (job.base, job.head) == (Revision("main", "main1"), Revision("fix", "head1"))
        assert job.thread == Thread("request", 5)


def test_merge_request_job_starts_from_the_head_not_the_test_merge():
    job = detect(MERGE_REQUEST)
    assert (job.base, job.thread) == (Revision("fix", "head1"), Thread("request", 5))
    assert detect(MERGE_REQUEST | {"CI_MERGE_REQUEST_SOURCE_BRANCH_SHA": ""}).base.commit == "main1"
    from_fork = MERGE_REQUEST | {"CI_MERGE_REQUEST_SOURCE_PROJECT_ID": "2"}
    assert detect(from_fork).base.fork
    inside_fork = detect(from_fork | {"CI_PROJECT_ID": "2"})
    assert not inside_fork.base.fork and inside_fork.thread is None


def test_unknown_events_count_as_open_to_outsiders(event):
    names = ("push", "schedule", "workflow_dispatch", "issues", "pull_request", "something_new")
    assert [event(name, {}).open_to_outsiders for name in names] == [False] * 3 + [True] * 3
    assert detect(MERGE_REQUEST | {"CI_PIPELINE_SOURCE": "parent_pipeline"}).open_to_outsiders
    assert not detect(ON_GITLAB | {"CI_PIPELINE_SOURCE": "web"}).open_to_outsiders


def test_new_comment_is_a_command_and_an_edited_one_is_refused(event):
    payload = {"issue": {"number": 5, "pull_request": {}}, "sender": {"login": "writer"}}
    payload["comment"] = {"id": 9, "body": "/baton retry"}
    job = event("issue_comment", payload | {"action": "created"})
    assert (job.command[:2], job.thread, job.actor) == ((9, "retry"), ("request", 5), "writer")
    assert event("issue_comment", payload | {"action": "edited"}).command.problem


@pytest.mark.parametrize(
    ("body", "parsed"),
    [
        ("/baton approve", ("approve", None, (), "", None)),
        (
            " /Baton  REJECT r1 a[2].发布\r\n\r\nno\r\nway\r\n",
            ("reject", None, ("r1", "a[2].发布"), "no\nway", None),
        ),
        ("/baton choose “plan b” r1", ("choose", "plan b", ("r1",), "", None)),
    ],
)
def test_comment_command_tolerates_case_spacing_and_curly_quotes(body, parsed):
    assert parse_command(1, body)[1:] == parsed


def test_comment_not_addressed_to_baton_is_not_a_command():
    for body in "", "/batons approve", "> /baton approve", "thanks\n/baton approve":
        assert parse_command(1, body) is None


def test_malformed_comment_command_gets_a_usage_hint():
    for body in (
        "/baton",
        "/baton run x",
        "/baton choose",
        "/baton choose 'a",
        "/baton cancel a b c",
    ):
        assert "Write `/baton approve`" in parse_command(1, body).problem


@pytest.mark.parametrize(
    ("env", "named"),
    [
        ({"GITHUB_ACTIONS": "true"}, "GITHUB_REPOSITORY"),
        (ON_GITHUB | {"GITHUB_EVENT_PATH": "/no/such/file"}, "GITHUB_EVENT_PATH"),
        (ON_GITLAB | {"CI_NODE_INDEX": "one"}, "CI_NODE_INDEX"),
    ],
)
def test_invalid_job_environment_error_names_the_variable(env, named):
    with pytest.raises(ProviderError, match=named):
        detect(env)


def test_job_and_compare_urls_follow_the_forge():
    hub, lab = detect(ON_GITHUB), detect(ON_GITLAB).repository
    assert hub.url == "https://github.com/acme/demo/actions/runs/7/attempts/1"
    assert lab.range_url("a", "b") == "https://git.example/sub/acme/team/demo/-/compare/a...b"


@pytest.mark.parametrize(
    ("origin", "env", "api"),
    [
        ("git@github.com:a/b.git", {}, "https://api.github.com"),
        ("ssh://git@ssh.github.com:443/a/b", {}, "https://api.github.com"),
        ("https://x:secret@co.ghe.com/a/b.git/", {}, "https://api.co.ghe.com"),
        ("https://gitlab.com/a/b", {"GH_HOST": "hub.example"}, "https://gitlab.com/api/v4"),
        ("git@hub.example:a/b", {"GH_HOST": "hub.example"}, "https://hub.example/api/v3"),
        (
            "https://l.example:8/g/a/b",
            {"GITLAB_HOST": "l.example:8/g"},
            "https://l.example:8/g/api/v4",
        ),
    ],
)
def test_api_url_is_derived_from_origin(origin, env, api):
    assert from_origin(origin, env)[2:] == (api, "a/b")


@pytest.mark.parametrize(
    "origin", ["/srv/a.git", "https://x:secret@github.com.example/a/b", "http://["]
)
def test_unknown_origin_host_is_refused_without_quoting_credentials(origin):
    with pytest.raises(ProviderError, match="GH_HOST or GITLAB_HOST") as caught:
        from_origin(origin, {})
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("kind", "project", "thread"),
    [
        ("issue", 1, ("issue", 3)),
        ("note", 1, ("request", 5)),
        ("note", 2, None),
        ("push", 1, None),
        ("build", 1, ("request", 5)),
        ("a_new_kind", 2, None),
    ],
)
def test_gitlab_webhook_sets_the_actor_and_only_a_thread_of_this_project(
    tmp_path, kind, project, thread
):
    hook = {"object_kind": kind, "project": {"id": project}, "user": {"username": "stranger"}}
    hook |= {"object_attributes": {"iid": 3}, "merge_request": {"iid": 5}}
    (tmp_path / "hook").write_text(json.dumps(hook))
    env = {"GITLAB_CI": "true", "CI_SERVER_URL": "https://lab.example", "CI_PROJECT_PATH": "a/b"}
    env |= {"CI_PIPELINE_ID": "7", "CI_PROJECT_ID": "1", "TRIGGER_PAYLOAD": str(tmp_path / "hook")}
    job, is_open = detect(env), kind != "push"
    assert (job.thread, job.open_to_outsiders) == (thread, is_open)
    assert job.actor == ("stranger" if is_open else None)
