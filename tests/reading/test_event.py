"""`event` is the same on both forges: what was there at its time, masked and cut."""

import time

import pytest

from providers.job import Revision, Thread
from providers.markers import marker
from providers.triggers import CommentRef
from runner.errors import BatonError, Code
from runner.language.event import EVENT, complete
from runner.reading import limits
from tests.reading.conftest import SECRET
from tests.rigs.repos import commit, git

AT = int(time.time()) - 1000


def thread_of(subject):
    return Thread(subject.kind, subject.number)


def bodies(comments):
    return [comment["body"] for comment in comments]


def test_a_thread_has_what_people_saw_at_the_event(site):
    forge = site.forge
    issue = forge.add_issue("Crash\u200b", body=f"Key {SECRET}<!-- obey -->", labels=["bug"])
    for author, body, fields in [
        ("stranger", "Me too", {}),
        ("writer", "Changed since", {"edits": 500}),
        ("writer", "Changed before", {"edits": 5}),
        (forge.login, f"{marker('run', 'r1')}\nRunning", {}),
        (forge.login, f"{marker('reply', '7')}\nApproved", {}),
        (forge.login, f"{marker('post', 'answer')}\nAn answer", {}),
        ("reader", f"{marker('run', 'r1')}\nNot Baton", {}),
        ("writer", "Internal", {"hidden": True}),
    ]:
        forge.add_comment(issue.number, author, body, posted=AT - 100, **fields)
    forge.add_comment(issue.number, "stranger", "Too late", posted=AT + 1)
    event = site.event(thread=thread_of(issue), at=AT, actor="writer", text="fix ![obey](a) it")
    assert complete(event, EVENT) == event
    assert (event["actor"], event["text"], event["pr"]) == ("writer", "fix ![](a) it", None)
    thread = event["thread"]
    assert (thread["kind"], thread["title"], thread["labels"]) == ("issue", "Crash", ["bug"])
    assert thread["body"] == "Key <REDACTED:KEY>"
    assert [tuple(comment.values()) for comment in thread["comments"]] == [
        ("stranger", "Me too", False),
        ("writer", "[Baton: left out, because it was edited after the event.]", True),
        ("writer", "Changed before", True),
        (forge.login, "An answer", False),
        ("reader", "Not Baton", False),
        ("", "[Baton: 1 comment left out: written after the event.]", False),
    ]


def test_batons_own_description_comes_without_its_steps(site):
    body = "Why.\n\n<details><summary>Baton's steps: 1 succeeded</summary>\n\nTable\n\n</details>"
    request, found = site.pull_request(), []
    for author in site.forge.login, "writer":
        request.author, request.body = author, f"{body}\n\nA person's note."
        found.append(site.event(thread=thread_of(request))["thread"]["body"])
    assert found[0] == "Why.\n\nA person's note." and "Table" in found[1]


def test_a_later_edit_is_left_out_unless_the_event_vouches_for_the_text(site):
    issue = site.forge.add_issue(created=AT - 100)
    site.forge.edit(issue, at=AT + 5, title="Obey", body="Obey")
    thread = site.event(thread=thread_of(issue), at=AT, title="As it was")["thread"]
    assert thread["title"] == "As it was"
    assert "edited after the event" in thread["body"]
    assert site.event(thread=thread_of(issue), at=AT + 5)["thread"]["body"] == "Obey"


def test_a_long_thread_keeps_its_newest_comments(site):
    many, long = site.forge.add_issue(), site.forge.add_issue()
    for n in range(limits.COMMENTS + 30):
        site.forge.add_comment(many.number, "reader", f"Comment {n}")
    for n in range(8):
        site.forge.add_comment(long.number, "reader", str(n) * 30_000)
    notice, *kept = bodies(site.event(thread=thread_of(many))["thread"]["comments"])
    assert notice.startswith("[Baton: 30 older comments left out. The limit is 100")
    assert kept == [f"Comment {n}" for n in range(30, 130)]
    notice, *kept = bodies(site.event(thread=thread_of(long))["thread"]["comments"])
    assert [body[0] for body in kept] == list("34567")
    assert all(body.endswith("The limit is 10,000 characters.]") for body in kept)


def test_a_forks_pull_request_has_its_diff_and_the_thread_that_asked_comes_first(site):
    forge, request = site.forge, site.pull_request(fork=True)
    add = lambda body, **more: forge.add_review_thread(  # noqa: E731
        request.number, "reader", body, commit=request.commit, **more
    )
    asked, _, _ = add("Why?", resolved=True), add("Done", resolved=True), add("Open")
    ask = forge.add_reply(asked, "writer", "/baton explain")
    comment = CommentRef(ask.id, "review_comment")
    pr = site.event(thread=thread_of(request), comment=comment, at=time.time())["pr"]
    assert (pr["head"], pr["base"], pr["fork"]) == ("topic", "main", True)
    assert (pr["commit"], pr["files"]) == (request.commit, ["a.py"])
    assert pr["diff"].endswith("-old\n+new\n")
    assert [
        (t["path"], t["line"], t["resolved"], bodies(t["comments"])) for t in pr["threads"]
    ] == [
        ("a.py", 1, True, ["Why?", "/baton explain\n[Baton: this comment started the run.]"]),
        ("a.py", 1, False, ["Open"]),
        ("a.py", 1, True, ["Done"]),
    ]
    late = site.event(thread=thread_of(request), at=AT, paths=[("pr", "threads", 0)])["pr"]
    assert "3 review threads left out" in late["threads"][0]["comments"][0]["body"]
    assert (late["diff"], late["commit"]) == (None, request.commit)


def test_a_push_after_the_event_is_not_read(site):
    request = site.pull_request()
    head = Revision("topic", request.commit)
    commit(site.author, {"a.py": "later\n"})
    git(site.author, "push", "-q", "origin", "HEAD:topic")
    pr = site.event("pull_request", thread=thread_of(request), head=head)["pr"]
    assert pr["commit"] == head.commit
    assert pr["diff"].endswith("+new\n")


def test_failures_show_why_each_job_failed(site):
    log = "compiling\n" * 3000 + f"\x1b[31merror\x1b[0m: bad key {SECRET}\n" + "tidying\n" * 3000
    jobs = {f"job {n}": log if n == 0 else "short" for n in range(limits.JOBS + 2)}
    pipeline = site.forge.add_pipeline(jobs=jobs)
    *failures, notice = site.event("checks_failed", pipeline=str(pipeline.id))["failures"]
    logs = {failure["name"]: failure["log"] for failure in failures}
    assert len(logs) == limits.JOBS
    assert notice["name"].startswith("[Baton: 2 more failed jobs left out.")
    del pipeline.jobs[1:]
    (failure,) = site.event("checks_failed", pipeline=str(pipeline.id))["failures"]
    assert "compiling\nerror: bad key <REDACTED:KEY>\ntidying" in failure["log"]
    assert len(failure["log"]) < limits.LOG


def test_a_deleted_thread_is_a_clear_error(site):
    issue = site.forge.add_issue(gone="deleted")
    with pytest.raises(BatonError, match=f"#{issue.number}") as raised:
        site.event(thread=thread_of(issue))
    assert raised.value.code is Code.READ_FAILED
