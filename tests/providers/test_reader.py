"""What every forge's ThreadReader must do."""

from itertools import islice

import pytest

from providers.errors import ForgeErrorKind, ProviderError
from providers.job import Revision, Thread
from providers.threads import ThreadEdits, ThreadQuery
from tests.providers.forges import thread_of

pytestmark = pytest.mark.usefixtures("described")

DAY = 86400
THEN = 20000 * DAY


def test_issue_and_pull_request_are_found_and_read(server, forge):
    fields = {"body": "Text", "author": "reader", "labels": ["bug"], "created": THEN}
    issue = server.add_issue("Broken", updated=THEN + 5, **fields)
    request = server.add_request("fix", title="Mend", open=False, merged=True, **fields)
    for item, state in (issue, "open"), (request, "merged"):
        assert forge.reader.find(item.number) == [thread_of(item)]
        info = forge.reader.info(thread_of(item))
        assert info[:5] == (thread_of(item), item.title, "Text", "reader", ("bug",))
        assert (info.state, info.created, int(info.updated)) == (state, THEN, int(item.updated))
        assert info.url.endswith(f"/{item.number}")
    assert forge.reader.find(999) == []


@pytest.mark.parametrize("kind", ["issue", "request"])
def test_missing_thread_is_not_found(forge, kind):
    with pytest.raises(ProviderError) as raised:
        forge.reader.info(Thread(kind, 999))
    assert raised.value.kind is ForgeErrorKind.NOT_FOUND


@pytest.mark.parametrize("gone", ["moved", "deleted"])
def test_moved_or_deleted_issue_is_not_found_and_the_error_says_why(server, forge, gone):
    with pytest.raises(ProviderError, match=gone) as raised:
        forge.reader.info(thread_of(server.add_issue(gone=gone)))
    assert raised.value.kind is ForgeErrorKind.NOT_FOUND


def test_edits_give_the_times_of_the_title_and_the_body(server, forge):
    for item in server.add_issue(created=THEN), server.add_request("fix", created=THEN):
        assert forge.reader.edits(thread_of(item)) == ThreadEdits(None, None)
        server.edit(item, at=THEN + 10, title="New")
        server.edit(item, at=THEN + 20, body="New")
        assert forge.reader.edits(thread_of(item)) == ThreadEdits(THEN + 10, THEN + 20)


def test_conversation_is_oldest_first_with_reviews_and_without_hidden_text(server, forge):
    request = server.add_request("fix")
    number = request.number
    first = server.add_comment(number, "reader", "one", "request", posted=THEN + 1)
    server.add_review(request, "writer", body="two", posted=THEN + 2)
    server.add_comment(number, "stranger", "hidden", "request", posted=THEN + 3, hidden=True)
    server.add_review(request, "stranger", "pending", "pending", posted=THEN + 4)
    server.add_comment(number, server.login, "three", "request", posted=THEN + 5, edits=7)
    server.add_review_thread(number, "writer", "inline")
    comments = list(forge.reader.comments(thread_of(request)))
    assert [(c.author, c.body, c.created, c.edited) for c in comments] == [
        ("reader", "one", THEN + 1, None),
        ("writer", "two", THEN + 2, None),
        (server.login, "three", THEN + 5, THEN + 12),
    ]
    assert comments[0].id == first.id
    assert comments[0].url.endswith(str(first.id))


def test_thousand_comments_take_few_calls_and_are_fetched_lazily(server, forge):
    server.page_size, issue = 100, server.add_issue()
    for number in range(1000):
        server.add_comment(issue.number, "reader", str(number))
    assert len(list(islice(forge.reader.comments(thread_of(issue)), 5))) == 5
    assert len(server.calls) <= 3
    bodies = [comment.body for comment in forge.reader.comments(thread_of(issue))]
    assert bodies == [str(number) for number in range(1000)]
    assert len(server.calls) <= 25


def test_review_threads_have_their_places_and_all_their_replies(server, forge, pr):
    long = server.add_review_thread(pr.number, "writer", "0", line=5, commit=pr.commit)
    for number in range(1, 6):
        server.add_reply(long, "reader", str(number))
    server.add_review_thread(pr.number, "writer", "done", line=25, resolved=True, commit=pr.commit)
    server.add_review_thread(pr.number, "writer", "old", line=None)
    threads = list(forge.reader.review_threads(pr.number))
    assert [(t.path, t.line, t.resolved, [c.body for c in t.comments]) for t in threads] == [
        ("a.py", 5, False, list("012345")),
        ("a.py", 25, True, ["done"]),
        ("a.py", None, False, ["old"]),
    ]


def test_refs_name_a_head_that_origin_has(server, forge, pr):
    fork = server.add_request("main", fork=True, commit=pr.commit, draft=True)
    for request in pr, fork:
        refs = forge.reader.refs(request.number)
        assert refs.head == Revision(request.branch, server.tip("change"), fork=request.fork)
        assert server.git("rev-parse", refs.fetch_ref) == refs.head.commit
        assert refs[2:] == ("main", server.tip("main"), request.draft)


@pytest.mark.parametrize("kind", ["issue", "request"])
def test_search_filters_and_lists_the_newest_first(server, forge, kind):
    def add(title, day, **fields):
        fields |= {"title": title, "updated": THEN + day * DAY}
        server.add_issue(**fields)
        server.add_request(f"branch-{day}", **fields)

    def titles(**query):
        found = list(forge.reader.search(ThreadQuery(kind, **query)))
        assert all(info.thread.kind == kind for info in found)
        return [info.title for info in found]

    add("crash", 2, labels=["bug", "needs info"], body="on start")
    add("slow start", 3, labels=["bug"])
    add("typo", 1)
    add("old crash", 0, open=False)
    server.requests[-1].merged = True
    assert titles() == ["slow start", "crash", "typo"]
    assert titles(state="closed") == ["old crash"]
    assert titles(state="merged") == (["old crash"] if kind == "request" else [])
    assert titles(labels=("bug", "needs info")) == ["crash"]
    assert titles(since=THEN + 2 * DAY) == ["slow start", "crash"]
    assert titles(search="crash", state="all") == ["crash", "old crash"]
    assert titles(search="start", labels=("bug",), since=THEN + 3 * DAY) == ["slow start"]
    for text in "author:writer", "crash OR typo", 'crash" is:closed "', "***":
        assert titles(search=text) == []


@pytest.mark.parametrize("strangers", [0, 300])
def test_writers_are_people_with_write_access(server, forge, strangers):
    logins = {f"user{number}" for number in range(strangers)}
    for login in logins:
        server.add_account(login)
    logins |= {"writer", "reader", "stranger", "robot"}
    assert forge.reader.writers(logins) == {"writer"}
    assert len(server.calls) <= 10


def test_failed_jobs_leave_out_retried_and_allowed_ones_and_give_plain_logs(server, forge):
    pipeline = server.add_pipeline(jobs={"test": "collecting\n\nFAILED é\n"})
    server.add_job(pipeline, "lint", status="success")
    server.add_job(pipeline, "flaky", retried=True)
    server.add_job(pipeline, "optional", allow_failure=True)
    [job] = forge.reader.failed_jobs(str(pipeline.id))
    assert job.name == "test"
    assert job.url.endswith(job.id)
    assert "collecting\n\nFAILED é" in "\n".join(forge.reader.job_log(job))
