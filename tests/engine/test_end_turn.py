"""`on_limit: end_turn`: a prompt that reaches its own limit keeps its work, and succeeds."""

import pytest

from runner.engine.end_turn import GRACE_SECONDS
from runner.engine.leasing import release_drivers
from tests.engine.harness import DRIVER, Harness, changes, make_driver, raises_code

SESSION = {"tool": "claude", "id": "s1", "how": "fresh"}
OLD = make_driver("m2", without=["end_turn"])


def ending(limits, header="", later="if: \"steps.a.limit == 'timeout'\""):
    return Harness(f"""
        {header}
        steps:
          - {{id: a, prompt: Go, workspace: new, on_limit: end_turn, {limits}}}
          - {{id: b, needs: a, command: x, workspace: read-only, {later}}}
    """)


def asked(h, tokens=0):
    running = [{"attempt": h.leases["a"]["attempt"], "tokens": tokens}]
    return list(h.next(running=running).get("endTurn", {}).values())


def test_at_its_timeout_the_lease_stays_open_and_later_steps_read_the_limit():
    h = ending("timeout: 10s, output: {ok: boolean}")
    assert (h.take()["onLimit"], asked(h)) == ("end_turn", [])
    h.wait(10)
    assert (h.state("a"), asked(h)) == ("leased", ["timeout"])
    h.report("a", limit="timeout")
    step = h.summary()["steps"][0]
    assert (step["outcome"], step["limit"], step["outputs"]) == ("success", "timeout", None)
    assert h.take()["workspace"]["start"] == "aP1"


def test_an_agent_that_finished_in_time_has_no_limit_and_must_fit_its_output():
    for outputs, state in (({"ok": True}, "succeeded"), (None, "failed:invalid_output")):
        h = ending("timeout: 10s, output: {ok: boolean}")
        h.take()
        h.wait(11)  # its commit was slow
        h.report("a", outputs=outputs)
        assert (h.state("a"), h["a"].limit) == (state, None)


def test_a_budget_ends_the_turn_while_it_runs_or_is_recorded_from_the_last_count():
    h = ending("budget: {tokens: 10}")
    h.take()
    assert (asked(h, 10), asked(h, 11)) == ([], ["budget"])
    h.report("a", tokens=15, limit="budget")
    assert (h.state("a"), h["a"].limit) == ("succeeded", "budget")

    h = ending("budget: {tokens: 10}")
    h.report(h.take(), tokens=15, outputs={"text": "Done."})
    assert (h.state("a"), h["a"].limit, h["a"].outputs) == (
        "succeeded",
        "budget",
        {"text": "Done."},
    )


@pytest.mark.parametrize("seconds", [10, 12])
def test_an_enclosing_timeout_still_fails_it(seconds):
    h = ending("timeout: 10s", f"timeout: {seconds}s")
    h.take()
    h.wait(10)
    h.wait(2)
    assert (h.state("a", ""), h["a"].limit) == ("failed:timeout failed:timeout", None)


def test_an_enclosing_budget_still_stops_it():
    h = ending("budget: {tokens: 10}", "budget: {tokens: 20}")
    h.take()
    assert (asked(h, 11), asked(h, 21)) == (["budget"], [])
    assert h.state("a", "") == "cancelled:budget_exceeded failed:budget_exceeded"


@pytest.mark.parametrize(
    ("limits", "limit"), [("timeout: 9s", "timeout"), ("budget: {tokens: 9}", "budget")]
)
def test_its_work_is_delivered_by_a_later_job_although_its_limit_is_spent(limits, limit):
    h = ending(f"{limits}, deliver: pr")
    h.take()
    h.wait(GRACE_SECONDS - 1 if limit == "budget" else 9)
    h.wait(GRACE_SECONDS - 1)
    h.report("a", tokens=10, limit=limit)
    h = Harness.of(h.lines)
    lease = h.take()
    h.wait(60)
    h.report(lease, pr_url="url")
    assert (h.state("a"), h["a"].limit, lease["deliver"]["commit"]) == ("succeeded", limit, "aP1")


@pytest.mark.parametrize("failure", [None, {"code": "quota", "message": "No more"}])
def test_after_a_handoff_the_next_lease_only_finishes_it_even_if_it_is_once(failure):
    h = ending("timeout: 10s, once: true")
    first = h.take()
    h.wait(10)
    h.wait(GRACE_SECONDS - 1)
    h.report(
        "a", "failed" if failure else "released", failure=failure, changes=changes(first, "half")
    )
    h = Harness.of(h.lines)
    second = h.take()
    assert (second["limit"], second["workspace"]["start"]) == ("timeout", "half")
    h.wait(60)
    h.report("a", limit="timeout", changes=changes(second, "half"))
    assert (h.state("a"), h["a"].changes["commits"]) == ("succeeded", ["half"])


@pytest.mark.parametrize(("session", "state"), [(SESSION, "pending"), (None, "failed:timeout")])
def test_a_timeout_between_leases_ends_the_turn_only_if_there_was_one(session, state):
    h = Harness(
        "[{id: a, prompt: Go, timeout: 9s, on_limit: end_turn}, {id: b, needs: [], command: x}]"
    )
    h.take_all()
    h.report("a", "released", session=session)
    h.wait(10 + GRACE_SECONDS)
    assert h.state("a") == state


def test_it_does_not_succeed_without_the_edits_of_a_driver_that_was_killed():
    h = ending("budget: {tokens: 10}")
    h.take()
    asked(h, 11)
    h.do(lambda run: release_drivers(run, lambda driver: True))
    assert "done" in h.next()
    assert h.state("a") == "failed:budget_exceeded"
    h.retry()
    assert "limit" not in h.take()


def test_a_driver_that_never_ends_the_turn_loses_its_lease():
    h = ending("budget: {tokens: 10}")
    h.take()
    asked(h, 11)
    h.wait(GRACE_SECONDS)
    assert h.state("a") == "failed:timeout"
    assert "did not finish it within 5m" in h["a"].failure["message"]


def test_a_driver_that_cannot_end_a_turn_fails_at_the_limit_and_lists_it():
    h = ending("timeout: 10s")
    assert h.held(OLD._replace(strict=True)) == {"a": ["on_limit"]}
    lease = h.take(OLD)
    assert ("onLimit" in lease, lease["unenforced"]) == (False, ["on_limit"])
    with raises_code("invalid_report", "takes no `limit`"):
        h.report("a", driver=OLD, limit="timeout")
    h.wait(10)
    assert h.state("a") == "failed:timeout"


def test_such_a_driver_does_not_start_an_agent_that_has_reached_its_limit():
    h = ending("budget: {tokens: 10}")
    h.report(h.take(DRIVER), "released", tokens=11)
    h.next(OLD)
    assert h.state("a") == "failed:budget_exceeded"


@pytest.mark.parametrize(("began", "limit"), [(False, "timeout"), (True, None)])
def test_a_retried_commit_keeps_the_limit_unless_the_agent_ran_again(began, limit):
    h = ending("timeout: 10s")
    lease = h.take()
    h.wait(10)
    saved = {"attempt": lease["attempt"], "from": "base"}
    h.report("a", "failed", limit="timeout", uncommitted=saved, changes=None)
    h.retry()
    assert "limit" not in h.take()
    h.report("a", began=began)
    assert (h.state("a"), h["a"].limit) == ("succeeded", limit)


def test_the_lease_that_only_finishes_it_has_no_setup():
    h = Harness(
        "setup: {command: slow}\n"
        "steps: [{id: a, prompt: Go, workspace: new, timeout: 10s, on_limit: end_turn}]"
    )
    first = h.take()
    h.wait(10)
    h.report("a", "released", changes=changes(first, "half"))
    assert ("setup" in first, "setup" in h.take()) == (True, False)
