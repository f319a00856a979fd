"""From GitHub's payloads to confirmed events."""

import pytest

from providers.job import Revision
from providers.registry import detect
from providers.triggers import CommentRef, EventRefused
from tests.providers.forges import github_only, thread_of

pytestmark = [github_only, pytest.mark.usefixtures("described")]


@pytest.fixture
def job_for(server, tmp_path):
    def read(name, payload, **env):
        return detect(server.job_env(name, payload, tmp_path) | env)

    return read


@pytest.mark.parametrize("kind", ["comment", "review", "review_comment"])
def test_command_counts_wherever_it_is_written_until_it_is_edited(server, forge, job_for, kind):
    request, text = server.add_request("fix", body="Body"), "/baton approve"
    comment = {
        "comment": lambda *fields: server.add_comment(*fields, "request"),
        "review": lambda _, actor, text: server.add_review(request, actor, body=text),
        "review_comment": lambda *fields: server.add_review_thread(*fields).comments[0],
    }[kind](request.number, "writer", text)
    name, payload = server.event_for(kind, comment)
    job = job_for(name, payload)
    event = forge.triggers.confirm(job.forge_event)
    assert event.comment == CommentRef(comment.id, "conversation" if kind == "comment" else kind)
    assert (event.kind, event.actor, event.text, event.body) == ("comment", "writer", text, "Body")
    assert (event.thread, event.head) == (thread_of(request), Revision("fix", request.commit))
    forge.triggers.react(event)
    assert [each.comment for each in server.reactions] == [comment.id]
    assert forge.answer(job.thread, comment.id, job.command).command.verb == "approve"

    comment.edits = 5
    assert "edited" in forge.answer(job.thread, comment.id).refusal
    with pytest.raises(EventRefused, match="edited"):
        forge.triggers.confirm(job.forge_event)
    assert job_for(name, payload | {"action": "edited"}).forge_event is None


def test_review_that_is_no_command_is_only_an_event(server, job_for):
    review = server.add_review(server.add_request("fix"), "writer", body="/baton mend this")
    job = job_for(*server.event_for("review", review))
    assert (job.command, job.forge_event.text) == (None, "/baton mend this")
    review.body = ""
    assert job_for(*server.event_for("review", review)).forge_event is None


@pytest.mark.parametrize("name", ["pull_request", "pull_request_target"])
def test_pull_request_events_have_their_own_ids_and_a_draft_has_none(server, job_for, name):
    request, actions = (
        server.add_request("fix"),
        ("opened", "ready", "reopened", "updated", "closed"),
    )

    def events():
        payloads = (server.event_for("pull_request", request, action=a)[1] for a in actions)
        return list(filter(None, (job_for(name, payload).forge_event for payload in payloads)))

    assert [event.action for event in events()] == ["opened", "opened", "opened", "updated"]
    assert len({event.id for event in events() + events()}) == 4
    request.draft = True
    assert events() == []


def test_opened_issue_and_labels_keep_the_text_of_their_time(server, forge, job_for):
    issue, draft = (
        server.add_issue("Then", author="stranger"),
        server.add_request("fix", draft=True),
    )
    opened = job_for(*server.event_for("issue", issue)).forge_event
    server.edit(issue, title="Now")
    event = forge.triggers.confirm(opened)
    assert (event.kind, event.actor, event.title) == ("issue", "stranger", "Then")
    for item in issue, draft:
        added = server.add_label(item, "baton")
        first = job_for(*server.event_for("label", added)).forge_event
        assert (first.kind, first.label, first.thread) == ("label", "baton", thread_of(item))
        added.at += 60
        assert job_for(*server.event_for("label", added)).forge_event.id != first.id


@pytest.mark.parametrize("fork", [False, True])
def test_failed_pipeline_finds_its_pull_request(server, forge, job_for, fork):
    server.add_request("fix", fork=not fork)
    request = server.add_request("fix", fork=fork)
    pipeline = server.add_pipeline("CI", request=request, status="timed_out", actor="reader")
    event = forge.triggers.confirm(
        job_for(*server.event_for("checks_failed", pipeline)).forge_event
    )
    assert (event.pipeline, event.pipeline_name, event.actor) == (str(pipeline.id), "CI", "reader")
    assert (event.thread, event.head.fork) == (thread_of(request), fork)


def test_pipeline_that_is_batons_or_did_not_fail_is_no_event(server, forge, job_for):
    pipeline = server.add_pipeline(file="baton-review.yml")
    event = job_for(*server.event_for("checks_failed", pipeline)).forge_event
    with pytest.raises(EventRefused, match="Baton's own"):
        forge.triggers.confirm(event)
    pipeline.file, pipeline.status = "ci.yml", "success"
    with pytest.raises(EventRefused, match="run again"):
        forge.triggers.confirm(event)
    assert job_for(*server.event_for("checks_failed", pipeline)).forge_event is None


def test_push_schedule_and_dispatch(job_for):
    def pushed(ref, **payload):
        return job_for("push", payload, GITHUB_REF=ref, GITHUB_SHA="a" * 40).forge_event

    assert pushed("refs/heads/main").head == Revision("main", "a" * 40)
    assert pushed("refs/tags/v1") is None
    assert pushed("refs/heads/main", deleted=True) is None
    assert job_for("schedule", {"schedule": "0 9 * * 1"}).forge_event.schedule == "0 9 * * 1"
    assert job_for("workflow_dispatch", {}).forge_event[:3] == ("manual", "", "writer")
    assert job_for("release", {"action": "created"}).forge_event is None
