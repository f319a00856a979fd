"""Timeouts and token budgets, at every depth of the tree."""

import pytest

from runner.engine.advance import catch_up
from tests.engine.harness import Harness, make_driver, raises_code

LEVELS = ["run", "each", "call", "file", "step"]
PATH_OF_LEVEL = dict(
    zip(LEVELS, ["", "each", "each[0].call", "each[0].call", "each[0].call.p"], strict=True)
)


def nested(level, limit, items=1):
    """Return a prompt in a called workflow in a fan-out, with the limit at the given level."""
    at = {name: limit if name == level else {} for name in LEVELS}
    call = {"id": "call", "workflow": "w", **at["call"]}
    each = {"id": "each", "for_each": "inputs.n", "workflow": {"steps": [call]}, **at["each"]}
    steps = [{"id": "p", "prompt": "x", **at["step"]}, {"id": "q", "needs": "p", "prompt": "x"}]
    main = {"inputs": {"n": "json"}, "steps": [each], **at["run"]}
    return Harness(main, {"n": list(range(items))}, w={"steps": steps, **at["file"]})


@pytest.mark.parametrize("level", LEVELS)
def test_timeout_at_any_depth_stops_the_step_and_restarts_on_retry(level):
    harness = nested(level, {"timeout": "10s"})
    assert harness.take()["expiresAt"] == "1970-01-01T00:00:10.000Z"
    harness.wait(9)
    assert harness.state("each[0].call.p") == "leased"
    harness.wait(1)
    assert harness.state(PATH_OF_LEVEL[level], "each[0].call.p", "") == " ".join(
        ["failed:timeout"] * 3
    )
    assert (harness[PATH_OF_LEVEL[level]].outcome, harness.state("each[0].call.q")) == (
        "timeout",
        "skipped",
    )
    harness.retry()
    assert harness.take()["expiresAt"] == "1970-01-01T00:00:20.000Z"
    harness.report("each[0].call.p")
    assert (harness.play(), harness.state()) == (["each[0].call.q"], "succeeded")


@pytest.mark.parametrize("level", LEVELS)
def test_budget_at_any_depth_counts_released_attempts_and_stops_a_running_one(level):
    harness = nested(level, {"budget": {"tokens": 10}})
    harness.report(harness.take(), "released", tokens=4)
    lease = harness.take()
    assert lease["tokensLeft"] == 6
    assert harness.next(running=[{"attempt": lease["attempt"], "tokens": 6}])["cancelled"] == []
    assert harness.next(running=[{"attempt": lease["attempt"], "tokens": 7}])["cancelled"]
    assert (
        harness.state(PATH_OF_LEVEL[level], "") == "failed:budget_exceeded failed:budget_exceeded"
    )
    harness.report(lease, "released", tokens=8)
    harness.retry()
    assert harness.take()["tokensLeft"] == 10
    assert harness.summary()["tokens"] == 12


def test_budget_is_shared_by_a_fan_outs_items_but_not_by_calls_of_a_workflow():
    together, apart = (nested(level, {"budget": {"tokens": 10}}, 3) for level in ("each", "file"))
    assert (len(together.play(tokens=4)), together.state()) == (3, "failed:budget_exceeded")
    assert (len(apart.play(tokens=4)), apart.state()) == (6, "succeeded")


@pytest.mark.parametrize(("level", "state"), [("each", "failed:timeout"), ("file", "succeeded")])
def test_timeout_is_shared_by_a_fan_outs_items_but_not_by_calls_of_a_workflow(level, state):
    harness = nested(level, {"timeout": "10s"}, 3)
    while lease := harness.next().get("lease"):
        harness.wait(4)
        if not harness[""].settled:
            harness.report(lease)
    assert harness.state() == state


def test_finished_step_keeps_its_result_when_it_exceeds_an_enclosing_budget():
    harness = nested("run", {"budget": {"tokens": 10}})
    harness.play(tokens=11)
    assert (
        harness.state("each[0].call.p", "each[0].call.q", "")
        == "succeeded skipped failed:budget_exceeded"
    )


def test_budget_counts_every_pass_of_a_loop():
    harness = Harness(
        "{budget: {tokens: 10}, loop: {max_iterations: 9}, steps: [{id: a, prompt: x}]}"
    )
    assert (len(harness.play(tokens=4)), harness.state()) == (3, "failed:budget_exceeded")


def test_budgeted_headless_prompt_fails_without_a_token_count():
    harness = Harness("""
    budget: {tokens: 10}
    steps:
      - {id: a, prompt: x}
      - {id: b, needs: [], prompt: x, interactive: true}
      - {id: c, needs: [], command: x}
    """)
    harness.play(driver=make_driver(can={"hitl": True}))
    assert harness.state("a", "b", "c") == "failed:budget_unmeasured succeeded succeeded"


def test_tokens_of_a_cancelled_attempt_count_against_the_budget():
    harness = Harness(
        "{budget: {tokens: 10}, steps: [{id: a, prompt: x}, {id: b, needs: [], prompt: x}]}"
    )
    harness.take_all()
    harness.cancel("a")
    harness.report("a", "released", tokens=11)
    assert harness.state("b", "") == "cancelled:budget_exceeded failed:budget_exceeded"


def test_time_passes_only_while_a_lease_is_open():
    harness = Harness("{timeout: 10s, steps: [{id: a, approve: 'Go?', command: x, timeout: 8s}]}")
    harness.wait(1000)
    harness.respond("a", "yes")
    harness.wait(1000)
    harness.take()
    harness.wait(5)
    harness.report("a", "released", began=False)
    harness.wait(1000)
    assert harness.take()["expiresAt"] == "1970-01-01T00:50:08.000Z"


def test_elapsed_time_ignores_a_backward_clock_and_a_crash():
    harness = Harness("[{id: a, command: x, timeout: 10s}]")
    harness.now = 100
    harness.take()
    harness.wait(-50)
    catch_up(harness.run, 10**6, clock_ran=False)
    assert (harness.run.elapsed, harness.state("a")) == (0, "leased")


def test_outermost_expired_timeout_is_applied_first():
    child = "[{id: x, command: x, timeout: 1s}, {id: y, needs: x, if: always(), approve: 'Go?'}]"
    harness = Harness("[{id: a, workflow: w, timeout: 5s}]", w=child)
    harness.take()
    harness.wait(9)
    assert "5s" in harness["a.x"].failure["message"]
    assert harness["a.y"].question is None


def test_earliest_end_wins_however_late_timeouts_are_noticed():
    harness = Harness("""
    ends: {late: failed, early: failed}
    steps:
      - {id: slow, command: x, timeout: 9s}
      - {id: quick, needs: [], command: x, timeout: 2s}
      - {id: one, needs: slow, if: "steps.slow.outcome == 'timeout'", end: late}
      - {id: two, needs: quick, if: "steps.quick.outcome == 'timeout'", end: early}
    """)
    harness.take_all()
    harness.wait(60)
    assert (harness[""].end, harness.state("slow")) == ("early", "cancelled:cancelled")


def test_cost_and_cache_reads_are_summed_over_attempts():
    harness = Harness("[{id: a, prompt: x}]")
    harness.report(harness.take(), "released", tokens=5, usage={"cost_usd": 0.1, "cache_reads": 7})
    harness.report(harness.take(), "released", tokens=1, usage={"model": "m"})
    harness.report(harness.take(), tokens=2, usage={"cost_usd": 0.2, "cache_reads": 1})
    (step,) = harness.summary()["steps"]
    assert (step["tokens"], step["usage"]) == (8, {"cost_usd": 0.3, "cache_reads": 8, "model": "m"})


def test_report_with_a_negative_cost_is_rejected():
    harness = Harness("[{id: a, prompt: x}]")
    with raises_code("invalid_report", "usage"):
        harness.report(harness.take(), usage={"cost_usd": -1})
