"""What only GitLab has for a waiting run: its kinds of pipeline and of note, and its webhooks."""

import json

import pytest

from providers.gitlab.events import WAKE_JOB
from providers.job import Thread
from providers.markers import MARKER_PREFIX
from providers.registry import detect
from providers.triggers import ForgeEvent
from tests.providers.forges import gitlab_only, thread_of
from tests.rigs.forge_server import Reply

pytestmark = gitlab_only


@pytest.fixture
def checks(forge, pr):
    return lambda: forge.reader.checks(pr.number, pr.commit)


def add_pipeline(server, pr, status, jobs, **fields):
    """`jobs` maps names to statuses. A name that ends in ? is allowed to fail."""
    pipeline = server.add_pipeline(request=pr, status=status, **fields)
    for name, own in jobs.items():
        server.add_job(pipeline, name.rstrip("?"), status=own, allow_failure=name.endswith("?"))
    return pipeline


def logs(forge, checks):
    return {job.name: "\n".join(forge.reader.job_log(job)) for job in checks.failed}


@pytest.mark.parametrize(
    ("status", "jobs", "state", "hint"),
    [
        ("success", {"test": "success", "lint?": "failed", "deploy?": "manual"}, "passed", ""),
        ("running", {"test": "failed", "lint": "running"}, "running", ""),
        ("scheduled", {"test": "success", "later": "scheduled"}, "running", ""),
        ("running", {"test": "failed", f"{WAKE_JOB}?": "running"}, "failed", ""),
        ("running", {"test": "success", f"{WAKE_JOB}?": "pending"}, "passed", ""),
        ("success", {"deploy?": "manual", f"{WAKE_JOB}?": "success"}, "none", ""),
        ("manual", {"test": "success", "go": "manual", "ship": "created"}, "blocked", "manual job"),
        ("manual", {"test": "failed", "go": "manual", "ship": "created"}, "failed", ""),
        ("canceled", {"test": "success", "lint": "canceled"}, "blocked", "cancelled"),
        ("failed", {"test": "failed", "lint": "canceled", "ship": "skipped"}, "failed", ""),
        ("skipped", {}, "none", "skipped the pipeline"),
        ("failed", {}, "blocked", "did not run"),
    ],
)
def test_a_pipeline_is_summed_up_by_its_jobs(server, pr, checks, status, jobs, state, hint):
    add_pipeline(server, pr, status, jobs)
    found = checks()
    assert (found.state, bool(found.hint)) == (state, bool(hint)) and hint in found.hint
    assert [job.name for job in found.failed] == ["test"] * (state == "failed")


def test_the_newest_pipeline_of_each_kind_counts(server, pr, checks):
    add_pipeline(server, pr, "failed", {"old": "failed"}, number=None)
    add_pipeline(server, pr, "success", {"test": "success"}, number=None, event="web")
    add_pipeline(server, pr, "failed", {"other": "failed"}, number=None, branch="copy")
    add_pipeline(server, pr, "failed", {"older head": "failed"}, commit="a" * 40)
    assert checks().state == "passed"
    add_pipeline(server, pr, "failed", {"lint": "failed"})
    add_pipeline(server, pr, "failed", {"lint": "failed", "test": "failed"}, number=None)
    assert [job.name for job in checks().failed] == ["lint", "test"]


def test_a_merged_results_pipeline_counts_if_it_merges_the_head(server, forge, pr, checks):
    main, identity = server.tip("main"), ("-c", "user.name=A", "-c", "user.email=a@example.com")
    parents = ("-p", main, "-p", pr.commit)
    merge = server.git(*identity, "commit-tree", f"{pr.commit}^{{tree}}", *parents, "-m", "Merge")
    for kind, status in ("merge", "failed"), ("train", "success"):
        pipeline = add_pipeline(server, pr, status, {"test": status}, commit=merge)
        server.pipeline_refs[pipeline.id] = f"refs/merge-requests/{pr.number}/{kind}"
    assert checks().state == "failed"
    assert forge.reader.checks(pr.number, "d" * 40).state == "none"


def test_a_child_pipeline_counts_although_its_trigger_job_passed(server, forge, pr, checks):
    parent = add_pipeline(server, pr, "success", {"build": "success"})
    server.add_child_pipeline(parent, "optional", {"unit": ""}, allow_failure=True)
    child = server.add_child_pipeline(parent, "api", {"unit": "1 failed"}, status="success")
    assert logs(forge, checks()) == {"api / unit": "1 failed"}
    child.status = child.jobs[0].status = "running"
    assert checks().state == "running"


def test_another_services_status_counts_and_gives_its_description(server, forge, pr, checks):
    pipeline = add_pipeline(server, pr, "running", {"test": "success", WAKE_JOB: "running"})
    status = server.add_external_job(pipeline, "scan", "3 findings", status="pending")
    assert checks().state == "running"
    status.status = "failed"
    assert logs(forge, checks()) == {"scan": "3 findings"}


def test_an_invalid_pipeline_file_fails_with_its_error(server, forge, pr, checks):
    server.yaml_errors[add_pipeline(server, pr, "failed", {}).id] = "test: unknown key scirpt"
    assert "unknown key scirpt" in logs(forge, checks())["pipeline file"]


def test_a_job_that_got_no_runner_is_nothing_to_repair(server, pr, checks):
    [job] = add_pipeline(server, pr, "failed", {"test": "failed"}).jobs
    server.job_fields[job.id] = {"failure_reason": "ci_quota_exceeded"}
    assert checks().state == "blocked" and "compute minutes" in checks().hint


def test_a_hand_written_job_of_baton_is_no_check(server, pr, checks):
    earlier, own = add_pipeline(server, pr, "running", {"fix": "failed", "look": "running"}).jobs
    server.job_fields[earlier.id] = {"artifacts_file": {"filename": f"baton-{earlier.id}.zip"}}
    own.id = int(server.job_env()["CI_JOB_ID"])
    assert checks().state == "none"


def test_a_forks_own_pipeline_gives_only_its_status(server, pr, checks):
    pipeline = add_pipeline(server, pr, "failed", {"test": "failed"})
    hidden = f"/pipelines/{pipeline.id}/"
    server.fault = lambda call: Reply(404, {"message": "404"}) if hidden in call.path else None
    [job] = checks().failed
    assert job.url.endswith(f"/pipelines/{pipeline.id}")


def test_no_pipeline_has_a_hint_only_with_a_cause(server, checks):
    assert checks() == ("none", (), "")
    server.project_settings["ci_push_repository_for_job_token_allowed"] = True
    assert "starts no pipeline" in checks().hint


@pytest.mark.parametrize(("status", "calls"), [("running", 2), ("success", 3), ("failed", 4)])
def test_a_look_at_the_checks_takes_few_calls(server, pr, checks, status, calls):
    add_pipeline(server, pr, status, {"test": status})
    checks()
    assert len(server.calls) == calls


def test_feedback_is_what_is_open_or_addressed_and_takes_one_call(server, forge, pr):
    server.page_size = 100
    server.add_comment(pr.number, "writer", "Nice", "request")
    server.add_comment(pr.number, "writer", "/baton secret", "request", hidden=True)
    server.add_review(pr, "writer", "pending", "Draft", [("a.py", 5, "Draft")])
    server.add_review_thread(pr.number, "writer", "Done", resolved=True)
    server.add_review_thread(pr.number, "writer", "In the overview", path="")
    inline = server.add_review_thread(pr.number, "writer", "On a line")
    server.add_comment(pr.number, "writer", "/baton more", "request")
    found = forge.reader.feedback(thread_of(pr))
    assert [(f.body, f.comment.place, f.asks, f.thread) for f in found] == [
        ("In the overview", "conversation", True, None),
        ("On a line", "review_comment", True, server.thread_id(inline)),
        ("/baton more", "conversation", False, None),
    ]
    assert len(server.calls) == 1


def test_a_request_for_changes_is_its_summary_or_else_the_verdict(server, forge, pr):
    def found():
        return [(f.body, f.comment.place) for f in forge.reader.feedback(thread_of(pr))]

    server.add_comment(pr.number, "writer", "Looking", "request", posted=1)
    server.add_review(pr, "writer", "changes_requested", posted=100)
    server.add_review(pr, "writer", "changes_requested", "Rename it", posted=200)
    assert found() == [("", "review"), ("Rename it", "conversation")]
    server.add_review(pr, "reader", "approved")
    assert len(found()) == 2
    server.add_review(pr, "writer", "approved")
    assert found() == []


def test_an_event_says_which_runs_to_look_at(server, pr, tmp_path):
    def wakes(hook):
        (tmp_path / "payload").write_text(json.dumps(hook[1]))
        more = {"TRIGGER_PAYLOAD": str(tmp_path / "payload"), "CI_DEFAULT_BRANCH": "main"}
        job = detect(server.job_env("trigger") | more)
        return "all" if job.wakes_all else job.wakes

    def note(body, **fields):
        comment = server.add_comment(pr.number, "writer", body, "request", **fields)
        return wakes(server.event_for("comment", comment))

    thread, issue = thread_of(pr), server.add_issue()
    assert note("Rename it") == thread
    assert note(f"{MARKER_PREFIX}1 -->") is note("/baton go") is note("Hm", hidden=True) is None
    assert wakes(server.event_for("review", server.add_review(pr, "writer", "approved"))) == thread
    for action in "closed", "merged":
        assert wakes(server.event_for("pull_request", pr, action=action)) == thread
    stacked = server.add_request("next", target="change")
    assert wakes(server.event_for("pull_request", stacked, action="merged")) == "all"
    assert wakes(server.event_for("issue", issue, action="closed")) == Thread("issue", issue.number)
    assert wakes(server.event_for("push", "main")) == "all"

    pipeline = server.add_pipeline(request=pr)
    assert wakes(server.deployment_hook(pipeline)) == thread
    assert wakes(server.deployment_hook(server.add_pipeline(request=pr, number=None))) == "all"
    assert wakes(server.deployment_hook(pipeline, status="running")) is None
    assert wakes(server.deployment_hook(pipeline, environment="production")) is None
    name, payload = server.deployment_hook(pipeline)
    assert wakes((name, payload | {"project": {"id": 2}})) is None
    assert wakes((name, payload | {"environment": 5, "ref": [], "status": {}})) is None


def test_a_poll_is_known_with_its_interval(server):
    env = server.job_env("schedule") | {"CI_PIPELINE_SCHEDULE_DESCRIPTION": "baton poll every 6h"}
    assert detect(env).forge_event == ForgeEvent("schedule")
