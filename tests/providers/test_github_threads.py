"""Reading and posting: what is particular to GitHub."""

import re
import time

import pytest

from providers.errors import ForgeErrorKind, ProviderError
from providers.github.api import READ_ACCOUNTS
from providers.github.reader import MAX_LINE_CHARACTERS, MAX_LOOKUPS
from providers.posts import InlineComment, PositionRefused
from providers.threads import ThreadQuery
from tests.providers.forges import NO_WAIT, client, github_only, thread_of
from tests.rigs.forge_server import Reply, Token

pytestmark = [github_only, pytest.mark.usefixtures("described")]


def graphql_error(**error):
    headers = {"Retry-After": "0"} if error.get("type") == "RATE_LIMITED" else {}
    return Reply(200, {"data": None, "errors": [{"message": "No", **error}]}, headers)


@pytest.mark.parametrize("error", [{"type": "RATE_LIMITED"}, {}])
def test_graphql_rate_limit_or_timeout_is_retried(server, forge, error):
    issue = server.add_issue()
    server.inject(graphql_error(**error), 0)
    assert forge.reader.edits(thread_of(issue)) == (None, None)
    assert len(server.calls) == 2


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ({"type": "NOT_FOUND"}, ForgeErrorKind.NOT_FOUND),
        ({"type": "FORBIDDEN"}, ForgeErrorKind.OTHER),
        ({"extensions": {"code": "undefinedField"}}, ForgeErrorKind.OTHER),
    ],
)
def test_other_graphql_errors_are_raised_at_once(server, forge, error, kind):
    server.inject(graphql_error(**error), 0)
    with pytest.raises(ProviderError) as raised:
        forge.reader.edits(thread_of(server.add_issue()))
    assert (raised.value.kind, len(server.calls)) == (kind, 1)


def test_only_writes_wait_for_the_write_gap(server, monkeypatch):
    forge, issue, waits = client(server, NO_WAIT._replace(write_gap=60)), server.add_issue(), []
    monkeypatch.setattr(time, "sleep", waits.append)
    forge.reader.edits(thread_of(issue))
    forge.writer.create_comment(thread_of(issue), "One")
    list(forge.reader.comments(thread_of(issue)))
    assert waits == []
    forge.writer.create_comment(thread_of(issue), "Two")
    assert len(waits) == 1


def test_each_refusal_names_the_permission_that_is_missing(server, forge):
    issue, request = thread_of(server.add_issue()), thread_of(server.add_request("fix"))
    number, pipeline = request.number, str(server.add_pipeline(status="running").id)
    server.add_review_thread(number, "writer", "Why?")
    [thread] = forge.reader.review_threads(number)
    reader, writer, triggers = forge.reader, forge.writer, forge.triggers
    for needed, call in [
        ("issues: read", lambda: list(reader.comments(issue))),
        ("issues: read", lambda: list(reader.search(ThreadQuery("issue")))),
        ("pull-requests: read", lambda: list(reader.review_threads(number))),
        ("actions: read", lambda: list(reader.failed_jobs(pipeline))),
        ("issues: write", lambda: writer.change_labels(issue, ["bug"], [])),
        ("issues: write", lambda: writer.create_issue("Title", "", [])),
        ("issues: write", lambda: writer.close(issue, "completed")),
        ("pull-requests: write", lambda: writer.change_labels(request, ["bug"], [])),
        ("pull-requests: write", lambda: writer.create_reply(number, thread, "Because")),
        ("pull-requests: write", lambda: writer.request_reviewers(number, ["reader"])),
        ("contents: write", lambda: writer.resolve(number, thread)),
        ("actions: write", lambda: triggers.start_pipeline("review", "r1")),
        ("actions: write", lambda: triggers.cancel_pipeline(pipeline)),
    ]:
        name, level = needed.split(": ")
        server.permissions[name] = "read" if level == "write" else "none"
        with pytest.raises(ProviderError, match=f"`{needed}`"):
            call()
        server.permissions[name] = level
        call()
        server.permissions[name] = "write"


def test_nothing_is_written_to_a_moved_issue(server, forge):
    issue = thread_of(server.add_issue(gone="moved"))
    assert forge.reader.find(issue.number) == [issue]
    with pytest.raises(ProviderError, match="was moved"):
        forge.writer.create_comment(issue, "Text")
    with pytest.raises(ProviderError, match="was moved"):
        forge.writer.close(issue, "completed")
    assert {call.verb for call in server.calls} == {"GET"}


def test_issues_that_are_off_and_a_locked_thread_have_hints(server, forge):
    issue = thread_of(server.add_issue(locked=True))
    with pytest.raises(ProviderError, match="Unlock the conversation"):
        forge.writer.create_comment(issue, "Text")
    server.issues_enabled = False
    with pytest.raises(ProviderError, match="Turn on Issues"):
        forge.writer.create_issue("Title", "", [])
    with pytest.raises(ProviderError, match="issues are turned off"):
        forge.reader.info(issue)


def test_hidden_and_pending_inline_comments_are_not_read(server, forge):
    number = server.add_request("fix").number
    pending = server.add_review(server.requests[-1], "stranger", "pending")
    submitted = server.add_review(server.requests[-1], "ghost", posted=2000)
    hidden = server.add_review_thread(number, "stranger", "hidden")
    hidden.comments[0].hidden = True
    server.add_reply(hidden, server.login, "a reply")
    thread = server.add_review_thread(number, "writer", "shown")
    server.add_reply(thread, "stranger", "hidden", hidden=True)
    server.add_reply(thread, "stranger", "pending", review=pending.id)
    server.add_reply(thread, "ghost", "drafted early", posted=1000, review=submitted.id)
    [read] = forge.reader.review_threads(number)
    assert [each.body for each in read.comments] == ["shown", "drafted early"]
    assert (read.comments[1].author, read.comments[1].created) == ("ghost", 2000)


def test_one_bad_range_fails_the_whole_review_and_a_good_one_requests_changes(server, forge, pr):
    good, bad = (InlineComment("a.py", "a.py", 4, end, end, "Text") for end in (6, 24))
    with pytest.raises(PositionRefused):
        forge.writer.create_review(pr.number, pr.commit, "No", [good, bad], request_changes=True)
    assert (server.request_reviews, server.review_threads) == ([], [])
    forge.writer.create_review(pr.number, pr.commit, "No", [good], request_changes=True)
    assert (server.request_reviews[0].state, server.request_reviews[0].commit) == (
        "changes_requested",
        pr.commit,
    )
    assert (server.review_threads[0].start_line, server.review_threads[0].line) == (4, 6)
    with pytest.raises(ProviderError, match="too long"):
        forge.writer.create_review(pr.number, pr.commit, "x" * 65537, [], request_changes=False)


def test_long_search_text_is_cut_and_every_word_is_quoted(server, forge):
    assert not list(forge.reader.search(ThreadQuery("issue", search='repo:a/b -x "y ' * 500)))
    words = server.calls[-1].query["q"].partition("in:title,body ")[2]
    assert re.fullmatch(r'("[\w ]+" ?)+', words)


def test_token_that_cannot_list_collaborators_makes_a_bounded_number_of_calls(server):
    server.tokens["mine"], server.described = Token("reader", server.permissions), False
    server.add_account("a-writer", "write")
    logins = {"a-writer", *(f"user{number}" for number in range(300))}
    assert client(server, token="mine").reader.writers(logins) == {"a-writer"}
    assert len(server.calls) == MAX_LOOKUPS + 1


def test_new_issue_reports_labels_that_were_dropped(server):
    server.tokens["mine"] = Token("reader", server.permissions)
    assert client(server, token="mine").writer.create_issue("Title", "", ["bug"]).labels == ()


def test_label_that_a_url_cannot_name_is_not_removed(server, forge):
    with pytest.raises(ProviderError, match="cannot be removed"):
        forge.writer.change_labels(thread_of(server.add_issue()), [], ["."])
    assert server.calls == []


def test_one_reviewer_who_is_no_collaborator_does_not_stop_the_others(server, forge):
    server.teams.append("core")
    request = server.add_request("fix")
    names = ["stranger", "@reader", "writer", "acme/core", "acme/unknown"]
    assert forge.writer.request_reviewers(request.number, names) == names[::2]
    assert request.reviewers == ["reader", "acme/core"]


def test_log_is_downloaded_again_if_cut_and_never_with_the_token(server, forge):
    long = "x" * 2 * MAX_LINE_CHARACTERS
    pipeline = server.add_pipeline(jobs={"test": f"##[group]Run\r\n##[error]No \udcff\n{long}"})
    [job] = forge.reader.failed_jobs(str(pipeline.id))
    server.inject("cut", 1)
    lines = list(forge.reader.job_log(job))
    assert (job.step, lines[:2]) == ("Run tests", ["Run", "Error: No \ufffd"])
    assert "".join(lines[2:]) == long
    assert max(map(len, lines)) <= MAX_LINE_CHARACTERS
    assert ["authorization" in call.headers for call in server.store_calls] == [False, False]
    pipeline.jobs[0].log = None
    with pytest.raises(ProviderError, match="has expired"):
        list(forge.reader.job_log(job))


def test_dispatch_of_a_missing_or_outdated_file_says_to_sync(server, forge):
    server.workflow_files = {"baton-old.yml": [], "baton-new.yml": ["baton-run"]}
    for name in "old", "missing":
        with pytest.raises(ProviderError, match="Run `baton sync`"):
            forge.triggers.start_pipeline(name, "r1")
    forge.triggers.start_pipeline("new", "r1")
    assert [(p.workflow, p.ref) for p in server.started_pipelines] == [("baton-new.yml", "main")]


def test_settings_need_more_than_a_jobs_token(server, forge):
    server.secrets["OWN"], server.organization_secrets["SHARED"] = "one", "two"

    def read(path):
        return forge._api.get(READ_ACCOUNTS, f"{forge._api.root}/actions/{path}")

    for path in "secrets", "organization-secrets", "permissions/workflow":
        with pytest.raises(ProviderError, match="403"):
            read(path)
    server.permissions |= {"secrets": "read", "administration": "read"}
    assert [each["name"] for each in read("secrets")["secrets"]] == ["OWN"]
    assert [each["name"] for each in read("organization-secrets")["secrets"]] == ["SHARED"]
    assert read("permissions/workflow")["can_approve_pull_request_reviews"]
