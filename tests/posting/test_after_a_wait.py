"""Posts after a `wait` go to the watched pull request, once the forge confirms it as the run's."""

import pytest

from runner.engine import leasing, reports
from runner.engine.messages import DriverProfile
from runner.engine.waits import outputs_for
from tests.posting.rig import CAN, IDENTITY, changed
from tests.rigs.repos import git

LOOKS = DriverProfile(IDENTITY, CAN | {"wait": True}, ())


def flow(post, top=""):
    return f"""{top}
steps:
  - {{id: news, wait: {{for: feedback}}}}
  - {{id: say, needs: news, post: {post}, loop: {{back_to: news, max_iterations: 5}}}}
"""


def end_wait(store, pr, reason="feedback"):
    """Report as a driver that has looked at this pull request."""
    watched = {
        "thread": {"kind": "request", "number": pr.number},
        "head": {"branch": pr.branch, "commit": pr.commit},
        "feedback": [str(store.run.revision)] * (reason == "feedback"),
    }
    with store.change("drive") as run:
        lease = leasing.take(run, LOOKS, set())
        sender = {"driver": IDENTITY, "attempt": lease["attempt"], "revision": lease["revision"]}
        result = {"outcome": "success", "outputs": outputs_for(reason, pr.number)}
        reports.report(run, result | sender | {"watched": watched})


def publish(desk, store):
    return desk.drive(store, steps=1, inherited=store.run.revision).latest["say"]


@pytest.mark.parametrize("to", ["", 'to: "{{ steps.news.outputs.number }}", '])
def test_an_answer_goes_only_to_a_pull_request_of_the_runs_own(desk, to):
    desk.define(flow(f"{{{to}comment: Hi}}"))
    store = desk.start(desk.issue)
    branch = f"baton/{store.run.id}/change/p1"
    git(desk.author, "push", "-q", "origin", f"HEAD:refs/heads/{branch}")
    own = desk.forge.add_request(branch, number=1 if desk.is_gitlab else 3)
    end_wait(store, own)
    publish(desk, store)
    end_wait(store, desk.pr)
    assert publish(desk, store).failure["code"] == "post_refused"
    assert [desk.texts(each) for each in (own, desk.issue, desk.pr)] == [["Hi"], [], []]


def test_max_posts_counts_anew_only_after_feedback(desk):
    desk.define(flow("{comment: Hi}", "max_posts: 1"))
    store = desk.start(desk.pr)
    for reason in ("feedback", "feedback", "checks_failed"):
        end_wait(store, desk.pr, reason)
        last = publish(desk, store)
    assert (desk.texts(desk.pr), last.failure["code"]) == (["Hi", "Hi"], "post_refused")


def test_a_review_is_on_the_head_that_the_wait_gave(desk):
    desk.define(flow("{review: {comments: [{path: a.py, line: 20, body: Why}]}}"))
    store = desk.start(desk.pr)
    desk.push({"a.py": changed(20)})
    end_wait(store, desk.pr)
    seen = desk.pr.commit
    desk.push({"b.py": "later"})
    publish(desk, store)
    assert [(each.line, each.commit) for each in desk.forge.review_threads] == [(20, seen)]
