"""What a waiting run reads means the same on both forges: checks and feedback."""

import json

import pytest

from providers.errors import ProviderError
from providers.registry import detect
from providers.threads import Checks
from providers.triggers import CommentRef
from tests.providers.forges import thread_of
from tests.rigs.forge_github import FakeGitHub

pytestmark = pytest.mark.usefixtures("described")

THEN = 1_700_000_000


def checks_of(forge, pr):
    return forge.reader.checks(pr.number, pr.commit)


@pytest.mark.parametrize(
    ("status", "state"),
    [
        ("pending", "running"),
        ("running", "running"),
        ("success", "passed"),
        ("failed", "failed"),
        ("manual", "blocked"),
        ("canceled", "blocked"),
        ("skipped", "none"),
    ],
)
def test_only_a_success_passes_and_only_a_failure_is_to_be_repaired(
    server, forge, pr, status, state
):
    server.add_pipeline(jobs={"test": "Oops"}, request=pr, status=status)
    found = checks_of(forge, pr)
    assert found.state == state
    assert bool(found.failed) == (status == "failed")
    assert found.hint or found.state != "blocked"


def test_no_checks_are_no_pass_and_another_commits_do_not_count(server, forge, pr):
    assert checks_of(forge, pr).state == "none"
    server.add_pipeline(request=pr, commit=server.tip("main"), status="success")
    assert checks_of(forge, pr).state == "none"


def test_a_failure_has_the_logs_of_the_jobs_that_failed_it(server, forge, pr):
    pipeline = server.add_pipeline(jobs={"test": "1 failed\nin test_a"}, request=pr)
    server.add_job(pipeline, "lint", status="success")
    server.add_job(pipeline, "flaky", allow_failure=True)
    server.add_job(pipeline, "test", retried=True, log="An earlier attempt")
    [job] = checks_of(forge, pr).failed
    assert job.name == "test"
    assert list(forge.reader.job_log(job)) == ["1 failed", "in test_a"]


def test_a_newer_pipeline_for_the_same_commit_replaces_an_older_one(server, forge, pr):
    server.add_pipeline(jobs={"test": "Oops"}, request=pr)
    newer = server.add_pipeline(request=pr, status="running")
    assert checks_of(forge, pr) == Checks("running")
    newer.status = "success"
    assert checks_of(forge, pr) == Checks("passed")


def test_an_outage_is_an_error_and_never_a_result(server, forge, pr):
    server.add_pipeline(request=pr, status="success")
    server.fault = lambda call: "502"
    with pytest.raises(ProviderError):
        checks_of(forge, pr)
    with pytest.raises(ProviderError):
        list(forge.reader.feedback(thread_of(pr)))


def feedback_of(forge, thread):
    return list(forge.reader.feedback(thread_of(thread)))


@pytest.mark.parametrize("kind", ["issue", "request"])
def test_only_baton_comments_in_the_conversation_are_feedback(server, forge, kind):
    thread = server.add_issue() if kind == "issue" else server.add_request("fix")

    def add(author, body, second, **fields):
        return server.add_comment(thread.number, author, body, kind, posted=THEN + second, **fields)

    add("writer", "Nice. Try /baton later", 1)
    first = add("stranger", "/baton rename it", 2)
    add("writer", "/baton hidden", 3, hidden=True)
    second = add("writer", "/Baton and this\ntoo", 4, edits=60)
    found = feedback_of(forge, thread)
    assert [(f.comment, f.author, f.body, f.at, f.edited, f.asks) for f in found] == [
        (CommentRef(first.id), "stranger", first.body, THEN + 2, False, False),
        (CommentRef(second.id), "writer", second.body, THEN + 4, True, False),
    ]


def test_a_request_for_changes_and_its_inline_comments_ask(server, forge, pr):
    server.add_review(pr, "writer", "changes_requested", "Not yet", [("a.py", 5, "Rename it")])
    found = feedback_of(forge, pr)
    [thread] = forge.reader.review_threads(pr.number)
    assert {(f.body, f.author, f.asks, f.thread) for f in found} == {
        ("Not yet", "writer", True, None),
        ("Rename it", "writer", True, thread.id),
    }
    assert len({f.comment for f in found}) == 2
    assert found == feedback_of(forge, pr)


def test_a_request_for_changes_asks_even_without_a_word(server, forge, pr):
    server.add_review(pr, "writer", "changes_requested")
    assert [(f.author, f.asks) for f in feedback_of(forge, pr)] == [("writer", True)]


def test_a_draft_asks_nothing_and_an_approval_withdraws_a_request(server, forge, pr):
    server.add_review(pr, "reader", "pending", "Hm", [("a.py", 5, "A first thought")])
    server.add_review(pr, "writer", "changes_requested", "Not yet", posted=THEN)
    server.add_review(pr, "writer", "approved", "Fine", posted=THEN + 60)
    assert feedback_of(forge, pr) == []


def test_an_open_threads_comments_ask_and_a_resolved_threads_do_not(server, forge, pr):
    thread = server.add_review_thread(pr.number, "writer", "Why?", line=5)
    thread.comments[0].posted = THEN
    for number in range(1, 4):
        server.add_reply(thread, "reader", f"Reply {number}", posted=THEN + number)
    assert [f.body for f in feedback_of(forge, pr) if f.asks] == [c.body for c in thread.comments]
    server.add_reply(thread, "writer", "/baton one more thing")
    thread.resolved = True
    assert [(f.body, f.asks) for f in feedback_of(forge, pr)] == [("/baton one more thing", False)]


def job_on(server, folder, name, payload):
    if isinstance(server, FakeGitHub):
        return detect(server.job_env(name, payload, folder))
    (file := folder / "payload.json").write_text(json.dumps(payload))
    return detect(server.job_env("trigger") | {"TRIGGER_PAYLOAD": str(file)})


def test_feedback_has_the_id_of_the_event_that_announces_it(server, forge, pr, tmp_path):
    plain = server.add_comment(pr.number, "writer", "/baton one", "request")
    [inline] = server.add_review_thread(pr.number, "writer", "/baton two", line=5).comments
    announced = set()
    for kind, comment in ("comment", plain), ("review_comment", inline):
        event = job_on(server, tmp_path, *server.event_for(kind, comment)).forge_event
        announced.add(forge.triggers.confirm(event).comment)
    assert {each.comment for each in feedback_of(forge, pr)} == announced
