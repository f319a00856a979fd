"""GitLab's events: reading a payload that anyone with the trigger token can forge, and polling."""

import json
import threading
import time

import pytest

from providers.errors import ProviderError
from providers.gitlab.api import NOTES_PER_MINUTE
from providers.job import Revision, Thread
from providers.registry import detect
from providers.triggers import EventRefused, ForgeEvent
from tests.providers.forges import NO_WAIT, client, gitlab_only, thread_of
from tests.rigs import repos

pytestmark = gitlab_only


@pytest.fixture
def events(server, tmp_path):
    """Return the events that a job reads from a payload."""

    def read(payload):
        (tmp_path / "payload").write_text(json.dumps(payload))
        job = detect(server.job_env("trigger") | {"TRIGGER_PAYLOAD": str(tmp_path / "payload")})
        return [job.forge_event, *job.more_events] if job.forge_event else []

    return read


@pytest.fixture
def confirmed(server, forge, events):
    """Confirm an event whose payload claims that a writer caused it."""

    def confirm(*what, **options):
        _, payload = server.event_for(*what, **options)
        [event] = events(payload | {"user": {"username": "writer"}})
        return forge.triggers.confirm(event)

    return confirm


def test_forged_comment_gives_only_its_id(server, forge, events):
    issue, other = server.add_issue(), server.add_issue()
    note = server.add_comment(issue.number, "stranger", "Thanks")
    _, payload = server.event_for("comment", note)
    payload["user"]["username"], payload["object_attributes"]["note"] = "writer", "/baton fix"
    [claimed] = events(payload)
    event = forge.triggers.confirm(claimed._replace(id="new", title="Forged", body="Forged"))
    assert (event.actor, event.text, event.title, event.body) == ("stranger", "Thanks", None, None)
    assert event.id == forge.triggers.confirm(claimed).id
    with pytest.raises(EventRefused, match="not in this thread"):
        forge.triggers.confirm(claimed._replace(thread=Thread("issue", other.number)))


@pytest.mark.parametrize(
    ("changed", "field", "value", "reason"),
    [
        ("note", "hidden", True, "internal note"),
        ("note", "edits", 5, "edited"),
        ("note", "posted", 1e9, "a day old"),
        ("issue", "confidential", True, "confidential"),
        ("issue", "gone", "deleted", "deleted"),
    ],
)
def test_comment_is_refused(server, forge, events, changed, field, value, reason):
    issue = server.add_issue()
    note = server.add_comment(issue.number, "writer", "/baton fix")
    [event] = events(server.event_for("comment", note)[1])
    setattr(note if changed == "note" else issue, field, value)
    with pytest.raises(EventRefused, match=reason):
        forge.triggers.confirm(event)


def test_internal_note_is_no_event_and_no_command(server, tmp_path):
    note = server.add_comment(server.add_issue().number, "writer", "/baton approve", hidden=True)
    (tmp_path / "payload").write_text(json.dumps(server.event_for("comment", note)[1]))
    job = detect(server.job_env("trigger") | {"TRIGGER_PAYLOAD": str(tmp_path / "payload")})
    assert (job.forge_event, job.command) == (None, None)


def test_own_reaction_does_not_void_a_comment(server, forge, confirmed):
    note = server.add_comment(server.add_issue().number, "writer", "/baton fix")
    event = confirmed("comment", note)
    forge.triggers.react(event)
    forge.triggers.react(event)
    assert (confirmed("comment", note), len(server.reactions)) == (event, 1)


def test_one_payload_opens_an_issue_and_adds_labels(server, forge, events):
    issue = server.add_issue(author="reader")
    server.add_label(issue, "bug", "reader")
    server.add_label(issue, "urgent", "robot")
    _, payload = server.event_for("issue", issue)
    found = list(map(forge.triggers.confirm, events(payload | {"object_kind": "work_item"})))
    assert [(each.kind, each.label, each.actor) for each in found] == [
        ("issue", "", "reader"),
        ("label", "bug", "reader"),
        ("label", "urgent", "robot"),
    ]
    assert len({each.id for each in found}) == 3
    issue.labels.remove("bug")
    for label in "bug", "never added":
        with pytest.raises(EventRefused, match="not added, or has been removed"):
            forge.triggers.confirm(found[1]._replace(label=label))


def test_a_push_or_leaving_draft_has_its_time_to_the_millisecond(server, confirmed):
    """Comments have, so one from earlier in the same second would be left out as too late."""
    request, at = server.add_request("change", created=1e9), int(time.time()) + 0.75
    server.record(request, "title", "marked this merge request as **ready**", "writer", "ready", at)
    server.record(request, "commit", "added 1 commit", "writer", request.commit, at)
    for action in "ready", "updated":
        assert confirmed("pull_request", request, action=action).at == at


def test_merge_request_events_name_who_really_acted(server, forge, events, confirmed):
    request = server.add_request("change", author="reader", draft=True, created=1e9)
    assert events(server.event_for("pull_request", request)[1]) == []
    request.draft = False
    with pytest.raises(EventRefused, match="a day old"):
        confirmed("pull_request", request)
    ready = confirmed("pull_request", request, action="ready", actor="robot")
    assert (ready.action, ready.actor) == ("opened", "robot")
    with pytest.raises(EventRefused, match="no new commits"):
        forge.triggers.confirm(ready._replace(action="updated"))
    request.commit = "d" * 40
    pushed = confirmed("pull_request", request, action="updated", actor=server.login)
    assert (pushed.actor, pushed.head) == (server.login, Revision("change", "d" * 40))
    request.commit = "e" * 40
    with pytest.raises(EventRefused, match="not the head"):
        forge.triggers.confirm(pushed)


def test_reopening_is_a_new_event_of_whoever_reopened(server, confirmed):
    request = server.add_request("change", author="reader", created=time.time() - 60)
    opened = confirmed("pull_request", request)
    again = confirmed("pull_request", request, action="reopened", actor="robot")
    assert (opened.actor, again.actor, again.action) == ("reader", "robot", "opened")
    assert again.id != opened.id


def test_payload_survives_the_runners_expansion_of_a_variable(server, forge, tmp_path):
    note = server.add_comment(server.add_issue().number, "writer", "/baton use $CI_COMMIT_MESSAGE")
    text = json.dumps(server.event_for("comment", note)[1])
    (tmp_path / "payload").write_text(text.replace("$CI_COMMIT_MESSAGE", "Subject\n\nBody"))
    job = detect(server.job_env("trigger") | {"TRIGGER_PAYLOAD": str(tmp_path / "payload")})
    assert forge.triggers.confirm(job.forge_event).text == note.body


def test_push_is_found_among_the_projects_events(server, forge, confirmed):
    event = confirmed("push", "main", actor="robot")
    assert (event.actor, event.head.ref) == ("robot", "main")
    for forged in event.head._replace(ref="release"), event.head._replace(commit="f" * 40):
        with pytest.raises(EventRefused, match="no such push"):
            forge.triggers.confirm(event._replace(head=forged))


def test_payloads_that_report_nothing_new_give_no_event(server, events):
    issue = server.add_issue()
    _, opened = server.event_for("issue", issue)
    _, push = server.event_for("push", "main")
    labels = {"previous": [{"title": "a"}, {"title": "b"}], "current": [{"title": "a"}, 3]}
    update = {"iid": issue.number, "action": "update"}
    for payload in (
        opened | {"project": {"id": 2}},
        opened | {"object_attributes": update, "changes": {"labels": labels}},
        opened | {"object_attributes": update, "changes": []},
        push | {"ref": "refs/tags/v1"},
        push | {"checkout_sha": None},
        {"ref": "baton-events", "inputs": {"run": "r1"}},
    ):
        assert events(payload) == []


@pytest.mark.parametrize(
    "part", [{"object_attributes": [1]}, {"user": "x"}, {"project": 1}, {"issue": {"iid": "x"}}]
)
def test_malformed_payload_is_no_crash(server, events, part):
    _, payload = server.event_for("comment", server.add_comment(1, "writer", "Hello"))
    assert len(events(payload | part)) == ("user" in part)


@pytest.mark.parametrize(
    ("source", "description", "expected"),
    [
        ("schedule", "baton: report", ForgeEvent("schedule", schedule="report")),
        ("schedule", "baton poll", ForgeEvent("schedule")),
        ("web", "", ForgeEvent("manual")),
        ("api", "", ForgeEvent("manual")),
        ("schedule", "Nightly", None),
        ("pipeline", "", None),
    ],
)
def test_schedules_and_manual_starts(server, forge, source, description, expected):
    env = server.job_env(source, actor="robot") | {"GITLAB_USER_LOGIN": "writer"}
    assert detect(env | {"CI_PIPELINE_SCHEDULE_DESCRIPTION": description}).forge_event == expected
    if expected:
        assert forge.triggers.confirm(expected) == expected._replace(actor="robot")
        server.job_source = "trigger"
        with pytest.raises(EventRefused, match="source is trigger"):
            forge.triggers.confirm(expected)


def test_polling_lists_only_current_failures_of_the_projects_own_code(server, forge, tmp_path):
    server.origin = repos.bare_origin(tmp_path / "origin.git")
    clone = repos.seeded_repo(tmp_path / "clone", origin=server.origin)
    old, new = server.tip("main"), repos.commit(clone, {"a": "a"})
    repos.git(
        clone, "push", "--quiet", "origin", "HEAD:refs/heads/a/b", "HEAD:refs/heads/baton-events"
    )
    merge = repos.git(server.origin, "commit-tree", "-p", old, "-p", new, "-mM", f"{new}^{{tree}}")
    request, fork = server.add_request("a/b"), server.add_request("x", fork=True, commit=new)
    server.add_pipeline(branch="baton-events")
    server.add_pipeline(request=fork)
    server.add_pipeline(request=request, commit=old)
    server.add_pipeline(branch="a/b", commit=old)
    server.add_pipeline(branch="deleted", commit=old)
    server.add_pipeline(status="success")
    server.add_pipeline(created=1e9)
    on_main = server.add_pipeline("", actor="robot")
    on_request = [
        server.add_pipeline(branch="a/b"),
        server.add_pipeline(request=request),
        server.add_pipeline(request=request, commit=merge),
    ]
    first, *rest = forge.triggers.failed_pipelines(time.time() - 3600)
    assert (first.pipeline, first.pipeline_name) == (str(on_main.id), "main")
    assert (first.thread, first.actor, forge.triggers.confirm(first)) == (None, "robot", first)
    about = Thread("request", request.number), Revision("a/b", new)
    assert [(int(e.pipeline), e.thread, e.head) for e in rest] == [
        (p.id, *about) for p in on_request
    ]


def test_pipeline_is_started_with_the_job_token_or_else_the_access_token(server):
    for allowed in "writer", server.login:
        server.may_start_pipeline = lambda login, ref, allowed=allowed: login == allowed
        client(server).triggers.start_pipeline("fix", "r1")
        started = server.started_pipelines.pop()
        assert (started.actor, started.ref) == (allowed, "baton-events")
        assert (started.inputs, server.started_pipelines) == ({"workflow": "fix", "run": "r1"}, [])
    server.may_start_pipeline = lambda login, ref: False
    with pytest.raises(ProviderError, match="allowed to merge into the branch baton-events"):
        client(server).triggers.start_pipeline("fix", "r1")


@pytest.fixture
def waits(monkeypatch):
    """Return a list of the clients' pauses, which take no time."""
    asked, wait = [], threading.Event.wait

    def skip(event, seconds=None):
        is_pause = threading.current_thread() is threading.main_thread() and (seconds or 0) > 30
        return bool(asked.append(seconds)) if is_pause else wait(event, seconds)

    monkeypatch.setattr(threading.Event, "wait", skip)
    return asked


def test_pipeline_waits_for_the_limit_on_new_pipelines(server, forge, waits):
    server.throttled_pipelines = 2
    forge.triggers.start_pipeline("fix", "r1")
    assert (waits, len(server.started_pipelines)) == ([60, 60], 1)


def test_many_notes_are_spread_out_since_each_starts_a_pipeline(server, waits):
    forge, issue = client(server, NO_WAIT._replace(write_gap=60)), thread_of(server.add_issue())
    for _ in range(NOTES_PER_MINUTE):
        note = forge.writer.create_comment(issue, "A finding")
    forge.writer.close(issue, "completed")
    assert waits == []
    forge.writer.edit_comment(issue, note.id, "An edit")
    assert len(waits) == 1
