"""What a job's summary, and a terminal, say about a teardown and about deliveries."""

import pytest

from tests.ci.forges import with_branches
from tests.rigs.repos import git

SHARED = """
    workspace: new
    steps:
      - {id: edit, workspace: continue, command: touch a, deliver: pr}
      - {id: last, needs: edit, workspace: continue, command: %s}
"""


def test_the_summary_says_how_to_set_up_again_after_a_teardown(pipeline):
    ci = pipeline("""
        steps: [{id: up, command: 'true'}, {id: test, needs: up, command: 'false'}]
        finally: [{id: down, command: 'true'}]
    """)
    run = (job := ci.job()).run("flow").data["run"]
    assert "finally has run" in job.summary and f"baton retry {run} up && " in job.summary


def test_the_summary_offers_no_retry_for_a_pinned_cause(pipeline):
    ci = pipeline("steps: [{id: a, workflow: {ends: {bad: failed}, steps: [{id: b, end: bad}]}}]")
    (job := ci.job()).run("flow")
    assert "start a new run" in job.summary and "baton retry" not in job.summary


@pytest.mark.parametrize("command", ["touch b", "'true'"])
def test_commits_after_the_last_delivery_are_pointed_out(pipeline, command):
    ci = with_branches(pipeline(SHARED % command))
    out = " ".join((job := ci.job()).run("flow", as_json=False).out.split())
    is_left = command == "touch b"
    for text in (out, job.summary, (job.state / "page.html").read_text()):
        assert ("last committed after the last delivery" in text) is is_left
    [request] = ci.forge.requests
    assert f"{request.branch} opened" in out or f"edit succeeded {request.branch}" in out
    assert ("The run's work is on" in out) is is_left


def test_a_branch_whose_commits_are_all_delivered_needs_no_push(pipeline):
    ci = with_branches(pipeline(SHARED % "touch b, deliver: pr"))
    laptop = ci.laptop(GH_HOST=ci.forge.url, GH_TOKEN=ci.forge.token)
    git(laptop.repo, "remote", "set-url", "origin", address := f"{ci.forge.url}/{ci.forge.path}")
    git(laptop.repo, "config", f"url.{ci.origin.as_uri()}.insteadOf", address)
    done = laptop("run", "flow")
    [request] = ci.forge.requests
    assert done.status == 0 and request.branch in done.out, done
    assert not any(word in done.out for word in ("Not on origin", "--push", "_run")), done.out
