"""The rules of `wait`, with a driver that reports a given state of the thread."""

import pytest

from runner.engine import parking
from runner.engine.audit import find_violations
from runner.engine.waits import ThreadState, decide, outputs_for, takes_feedback
from runner.errors import Code
from tests.engine.harness import Harness, make_driver, raises_code

DAY = 86_400
LOOKS = make_driver(can={"wait": True, "post": True})
PR, URL = {"kind": "request", "number": 7}, "https://forge.test/o/r/pull/7"
ON_PR, ON_ISSUE = {"thread": "request:7"}, {"thread": "issue:3"}
FOLLOW = """
timeout: 1h
steps:
  - { id: change, workspace: new, command: edit, deliver: pr }
  - { id: news, needs: change, wait: { for: [checks_failed, feedback, conflict], up_to: 14d } }
  - id: address
    needs: news
    if: steps.news.outputs.reason != 'merged' && steps.news.outputs.reason != 'expired'
    workspace: new
    command: edit
    deliver: push
    loop: { back_to: news, max_iterations: 3 }
"""


def deliver(h, result="opened", url=URL):
    """Run the next step, and deliver it."""
    h.report(h.take(LOOKS), driver=LOOKS)
    h.report(h.take(LOOKS), driver=LOOKS, pr_url=url, delivery={"result": result}, changes=None)


def look(h, state="open", head="h1", **shown):
    """Wake the parked steps, and report on the next. Return the reason that ended it, if any."""
    h.do(lambda run: parking.wake(run, run.parked))
    lease, seen = h.take(LOOKS), ThreadState(state, head, **shown)
    watched = {"thread": PR, "head": {"branch": "topic", "commit": head}}
    if not (reason := decide(lease["wait"], seen)):
        h.report(lease, "released", LOOKS, watched=watched)
        return None
    watched["feedback"] = list(seen.feedback) if reason == "feedback" else []
    if reason == "conflict":
        watched["target"] = {"branch": "main", "commit": "t1"}
    h.report(lease, "success", LOOKS, watched=watched, outputs=outputs_for(reason, 7))
    return reason


@pytest.fixture
def parked():
    h = Harness(FOLLOW, origin=ON_ISSUE)
    deliver(h)
    assert look(h) is None
    return h


def test_a_parked_wait_holds_no_lease_and_asks_nothing(parked):
    assert (parked.state("news"), parked.run.leased, parked.run.gates) == ("waiting", {}, {})
    assert parked.leases["news"]["wait"]["prUrl"] == URL
    assert parked.next(LOOKS)["wait"]["reason"] == "Steps: 1 parked"
    with raises_code(Code.INVALID_RESPONSE):
        parked.respond("news", "yes")


def test_timeouts_do_not_count_the_wait_and_looking_does_not_extend_it(parked):
    parked.wait(13 * DAY)
    assert look(parked) is None
    assert parked["news"].parked == {"why": "wait", "since": 0, "until": 14 * DAY}
    parked.wait(DAY)
    assert parked.take(LOOKS)["wait"]["expired"]
    parked.report("news", "released", LOOKS)
    assert look(parked) == "expired"
    assert parked.state() == "succeeded"


def test_the_next_step_builds_on_the_head_and_pushes_to_the_pull_request(parked):
    assert look(parked, head="theirs", checks="failed") == "checks_failed"
    lease = parked.take(LOOKS)
    assert (lease["workspace"]["start"], lease["workspace"]["merge"]) == ("theirs", [])
    parked.report(lease, driver=LOOKS)
    assert parked.take(LOOKS)["deliver"]["target"] == "topic"
    assert list(find_violations(parked.run)) == []


def test_a_conflict_brings_the_target_as_a_merge(parked):
    assert look(parked, conflict=True, checks="failed") == "conflict"
    assert [work["commit"] for work in parked.take(LOOKS)["workspace"]["merge"]] == ["t1"]


@pytest.mark.parametrize(
    ("reason", "shown", "more"),
    [
        ("checks_failed", {"checks": "failed"}, {"head": "h2"}),
        ("conflict", {"conflict": True}, {"head": "h2"}),
        ("feedback", {"feedback": ("a",)}, {"feedback": ("a", "b")}),
    ],
)
def test_each_piece_of_news_ends_one_pass(parked, reason, shown, more):
    assert look(parked, **shown) == reason
    deliver(parked, "updated")
    assert look(parked, **shown) is None
    assert look(parked, **shown | more) == reason


def test_what_was_not_the_reason_is_left_for_the_next_pass(parked):
    assert look(parked, feedback=("a",), checks="failed") == "feedback"
    deliver(parked, "updated")
    assert look(parked, feedback=("a",), checks="failed") == "checks_failed"


def test_only_listed_conditions_count_and_a_merge_comes_first(parked):
    assert look(parked, checks="passed") is None
    assert look(parked, "merged", feedback=("a",)) == "merged"
    assert parked.state() == "succeeded"


def test_a_run_takes_feedback_until_its_loop_is_over(parked):
    assert takes_feedback(parked.run, PR)
    assert not takes_feedback(parked.run, PR | {"number": 8})
    look(parked, feedback=("a",))
    assert takes_feedback(parked.run, PR)
    deliver(parked, "updated")
    look(parked, "merged")
    assert not takes_feedback(parked.run, PR)


def test_a_cancelled_wait_can_be_retried(parked):
    parked.cancel()
    assert (parked.state("news"), parked.run.parked) == ("cancelled:cancelled", {})
    parked.retry()
    assert look(parked, checks="failed") == "checks_failed"


def test_a_driver_that_cannot_look_is_told_so():
    assert Harness("[{id: w, wait: {for: feedback}}]", origin=ON_PR).held() == {"w": ["wait"]}


@pytest.mark.parametrize(("origin", "status"), [(ON_ISSUE, "succeeded"), (ON_PR, "pending")])
def test_with_nothing_delivered_it_watches_only_the_events_pull_request(origin, status):
    h = Harness(FOLLOW, origin=origin)
    lease = h.take(LOOKS)
    unchanged = {"branch": lease["workspace"]["branch"], "base": "base", "commits": []}
    h.report(lease, driver=LOOKS, changes=unchanged | {"from": "base", "to": "base"})
    assert h.state("news") == status
    assert h["news"].outputs == (outputs_for("nothing") if origin is ON_ISSUE else None)


@pytest.mark.parametrize(
    ("origin", "condition", "status"),
    [
        (None, "feedback", "succeeded"),
        (ON_ISSUE, "feedback", "pending"),
        (ON_ISSUE, "checks_passed", "succeeded"),
    ],
)
def test_a_wait_that_nothing_could_meet_ends_at_once(origin, condition, status):
    assert Harness([{"id": "w", "wait": {"for": condition}}], origin=origin).state("w") == status


def test_a_pause_with_no_thread_needs_no_forge():
    h = Harness("[{id: w, wait: {up_to: 1h}}, {id: then, needs: w, command: go}]")
    h.wait(3599)
    assert h.take_all() == []
    h.wait(1)
    assert h.take_all() == ["then"]
    assert h["w"].outputs["reason"] == "expired"


def test_a_pause_passes_on_the_work_that_it_was_given():
    h = Harness(FOLLOW.replace("for: [checks_failed, feedback, conflict], ", ""))
    deliver(h)
    assert look(h, "closed", head="unseen") == "closed"
    assert h.take(LOOKS)["workspace"]["start"] == h["change"].tip


def test_a_wait_after_two_pull_requests_fails():
    h = Harness("""
      - { id: a, workspace: new, command: edit, deliver: pr }
      - { id: b, needs: [], workspace: new, command: edit, deliver: pr }
      - { id: w, needs: [a, b], wait: { for: feedback } }
    """)
    deliver(h)
    deliver(h, url=f"{URL}1")
    assert h.state("w") == "failed:workspace_base"


def test_only_a_wait_may_report_what_it_watched():
    h = Harness("[{id: a, command: go}]")
    with raises_code(Code.INVALID_REPORT):
        h.report(h.take(), "released", watched={})
