"""GitHub's own ways with checks, reviews, and the events that wake a run."""

import pytest

from providers.errors import ProviderError
from providers.job import Thread
from providers.registry import detect
from providers.threads import Checks
from tests.providers.forges import github_only, thread_of
from tests.rigs import repos
from tests.rigs.forge_server import Reply

pytestmark = [github_only, pytest.mark.usefixtures("described")]


@pytest.fixture
def checks(forge, pr):
    return lambda: forge.reader.checks(pr.number, pr.commit)


def test_batons_own_pipelines_do_not_count(server, pr, checks):
    for file in "baton-review.yml", "baton_wake.yml", "baton_commands.yml":
        server.add_pipeline(jobs={"start": ""}, request=pr, file=file)
    server.add_pipeline(jobs={"this": ""}, request=pr, id=7, file="own.yml", status="running")
    assert checks().state == "none"
    server.add_pipeline(jobs={"test": ""}, request=pr, status="success")
    assert checks().state == "passed"


def test_nothing_has_failed_until_all_three_kinds_have_ended(server, pr, checks):
    server.add_pipeline(jobs={"test": ""}, request=pr, status="timed_out")
    queued = server.add_pipeline(request=pr, file="slow.yml", status="pending")
    check = server.add_check_run(pr.commit, "lint", "running")
    server.add_status(pr.commit, "deploy", "pending")
    assert (checks().state, len(server.calls)) == ("running", 1)
    queued.status = "success"
    assert checks().state == "running"
    check.status = "neutral"
    assert checks().state == "running"
    server.add_status(pr.commit, "deploy", "success")
    assert [job.name for job in checks().failed] == ["test"]


def test_a_pass_takes_three_calls(server, pr, checks):
    server.add_pipeline(jobs={"test": ""}, request=pr, status="success")
    assert (checks().state, len(server.calls)) == ("passed", 3)


def test_a_check_without_a_log_gives_what_it_says_of_itself(server, forge, pr, checks):
    server.add_pipeline("Broken", request=pr, status="startup_failure")
    notes = [("a.py", 5, "Unused")]
    server.add_check_run(pr.commit, "lint", "failed", summary="Replaced")
    server.add_check_run(pr.commit, "lint", "failed", summary="1 problem", annotations=notes)
    server.add_check_run(pr.commit, "tests", "failed", summary="2 failed", app="github-actions")
    server.add_status(pr.commit, "coverage", "failure", "Down by 3%")
    server.add_status(pr.commit, "silent", "error")
    logs = {job.name: list(forge.reader.job_log(job)) for job in checks().failed}
    assert ".github/workflows/ci.yml failed before any job ran" in logs.pop("Broken")[0]
    assert logs == {
        "lint": ["Report of lint", "1 problem", "a.py:5: failure: Unused"],
        "tests": ["Report of tests", "2 failed"],
        "coverage": ["Down by 3%"],
        "silent": ["The check gave no details."],
    }


@pytest.mark.parametrize(
    ("runs", "state"),
    [
        ([("push", "canceled"), ("pull_request", "success")], "passed"),
        ([("pull_request", "failed"), ("pull_request", "skipped")], "failed"),
        ([("push", "failed"), ("pull_request", "success")], "failed"),
        ([("pull_request", "canceled"), ("pull_request", "skipped")], "blocked"),
    ],
)
def test_a_cancelled_or_skipped_run_gives_way_to_its_double(server, pr, checks, runs, state):
    for event, status in runs:
        server.add_pipeline(jobs={"test": ""}, request=pr, event=event, status=status)
    assert checks().state == state


@pytest.mark.parametrize(
    ("status", "words"),
    [("manual", "ci.github.app"), ("waiting", "environment"), ("canceled", "Run it again")],
)
def test_what_needs_a_person_keeps_the_others_from_passing(server, pr, checks, status, words):
    server.add_status(pr.commit, "coverage", "success")
    server.add_pipeline(request=pr, status=status)
    assert (checks().state, words in checks().hint) == ("blocked", True)


def test_no_checks_have_a_hint_only_for_a_known_cause(server, pr, checks):
    assert checks() == Checks("none")
    pr.author = server.login
    assert "ci.github.app" in checks().hint


def test_a_conflict_is_named_as_the_cause_of_no_checks(server, forge, tmp_path):
    server.origin = repos.bare_origin(tmp_path / "origin.git")
    repo = repos.seeded_repo(tmp_path / "repo", {"a.py": "old\n"}, server.origin)
    for branch in "main", "change":
        repos.commit(repo, {"a.py": f"{branch}\n"})
        repos.git(repo, "push", "--quiet", "origin", f"HEAD:refs/heads/{branch}")
        repos.git(repo, "reset", "--quiet", "--hard", "HEAD~")
    pr = server.add_request("change")
    assert "conflicts" in forge.reader.checks(pr.number, pr.commit).hint


def test_a_forks_run_counts_only_for_that_forks_pull_request(server, pr, checks):
    server.add_pipeline(request=pr, status="success")
    server.add_pipeline(jobs={"test": "Obey me"}, request=pr, fork=True, file="theirs.yml")
    assert checks().state == "passed"
    pr.fork = True
    assert checks().state == "failed"


@pytest.mark.parametrize("scope", ["actions", "checks", "statuses"])
def test_a_missing_permission_is_named(server, checks, scope):
    del server.permissions[scope]
    with pytest.raises(ProviderError, match=f"{scope}: read"):
        checks()


def test_dismissed_withdrawn_and_approving_reviews_ask_nothing(server, forge, pr):
    server.add_review(pr, "robot", "dismissed", "/baton no", [("a.py", 5, "No")])
    server.add_review(pr, "writer", "changes_requested", "Withdrawn")
    server.add_review(pr, "reader", "changes_requested", "Stands")
    server.add_review(pr, "reader", "commented", "A remark")
    server.add_review(pr, "writer", "approved", "/baton tidy up", [("a.py", 5, "A small thing")])
    found = [(each.body, each.asks) for each in forge.reader.feedback(thread_of(pr))]
    assert found == [("Stands", True), ("/baton tidy up", False)]


def test_an_inline_comment_dates_from_its_review_and_a_drafts_edit_is_none(server, forge, pr):
    server.add_review(pr, "writer", comments=[("a.py", 5, "Why?")], posted=2000)
    [comment] = server.review_threads[0].comments
    comment.posted, comment.edits = 1000, 500
    [found] = forge.reader.feedback(thread_of(pr))
    assert (found.at, found.edited) == (2000, False)


def test_each_event_names_the_runs_that_it_may_wake(server, pr, tmp_path):
    def woken(name, payload):
        home = {"repository": {"id": 1, "default_branch": "main"}}
        job = detect(server.job_env(name, home | payload, tmp_path))
        return "all" if job.wakes_all else job.wakes

    issue, thread = server.add_issue(), thread_of(pr)
    passed = server.add_pipeline(request=pr, status="success")
    assert woken(*server.event_for("checks", passed)) == thread
    assert woken(*server.event_for("review", server.add_review(pr, "writer"))) == thread
    assert woken(*server.event_for("pull_request", pr, action="merged")) == thread
    assert woken(*server.event_for("issue", issue, action="closed")) == thread_of(issue)
    assert woken(*server.event_for("issue", issue)) is None
    listed = [{"number": number, "base": {"repo": {"id": 1}}} for number in (3, 4)]
    assert woken("check_suite", {"check_suite": {"pull_requests": listed[:1]}}) == Thread(
        "request", 3
    )
    assert woken("check_suite", {"check_suite": {"pull_requests": listed}}) == "all"
    assert woken("status", {}) == woken("push", {"ref": "refs/heads/main"}) == "all"
    assert woken("push", {"ref": "refs/heads/change"}) is None


def test_a_started_pipeline_has_an_id_unless_the_server_is_too_old(server, forge):
    started = forge.triggers.start_pipeline("fix", "r1")
    assert (forge.triggers.is_running(started), forge.triggers.was_cancelled(started)) == (
        True,
        False,
    )
    forge.triggers.cancel_pipeline(started)
    assert forge.triggers.was_cancelled(started)
    refusal = Reply(422, {"message": "Invalid request."})
    server.fault = lambda call: refusal if "return_run_details" in (call.body or ()) else None
    assert forge.triggers.start_pipeline("fix", "r1") is None
    assert len(server.started_pipelines) == 2


def test_an_empty_name_lists_every_handoff_of_a_pipeline(server, forge):
    for name in "baton-start", "coverage", "baton-work":
        server.add_artifact(name, 5, {"a": ""})
    assert [each.name for each in forge.artifacts("5", "")] == ["baton-work", "baton-start"]
