"""Time and tokens, at every depth."""

import pytest

from runner.engine.advance import catch_up
from tests.engine.harness import Bench, offer, refused

PLACES = ["run", "each", "call", "file", "step"]
HOLDERS = dict(
    zip(PLACES, ["", "each", "each[0].call", "each[0].call", "each[0].call.p"], strict=True)
)


def nested(place, limit, items=1):
    """A prompt in a child file, in a workflow step, in a fan-out; with a limit at one place."""
    at = {name: limit if name == place else {} for name in PLACES}
    call = {"id": "call", "workflow": "w", **at["call"]}
    each = {"id": "each", "for_each": "inputs.n", "workflow": {"steps": [call]}, **at["each"]}
    steps = [{"id": "p", "prompt": "x", **at["step"]}, {"id": "q", "needs": "p", "prompt": "x"}]
    main = {"inputs": {"n": "json"}, "steps": [each], **at["run"]}
    return Bench(main, {"n": list(range(items))}, w={"steps": steps, **at["file"]})


@pytest.mark.parametrize("place", PLACES)
def test_a_deadline_at_any_depth_stops_the_step_and_a_retry_starts_it_again(place):
    bench = nested(place, {"timeout": "10s"})
    assert bench.take()["expiresAt"] == "1970-01-01T00:00:10.000Z"
    bench.wait(9)
    assert bench.state("each[0].call.p") == "leased"
    bench.wait(1)
    assert bench.state(HOLDERS[place], "each[0].call.p", "") == " ".join(["failed:timeout"] * 3)
    assert (bench[HOLDERS[place]].outcome, bench.state("each[0].call.q")) == ("timeout", "skipped")
    bench.retry()
    assert bench.take()["expiresAt"] == "1970-01-01T00:00:20.000Z"
    bench.report("each[0].call.p")
    assert (bench.play(), bench.state()) == (["each[0].call.q"], "succeeded")


@pytest.mark.parametrize("place", PLACES)
def test_a_budget_at_any_depth_counts_released_attempts_and_stops_one_under_way(place):
    bench = nested(place, {"budget": {"tokens": 10}})
    bench.report(bench.take(), "released", tokens=4)
    lease = bench.take()
    assert lease["tokensLeft"] == 6
    assert bench.next(running=[{"attempt": lease["attempt"], "tokens": 6}])["cancelled"] == []
    assert bench.next(running=[{"attempt": lease["attempt"], "tokens": 7}])["cancelled"]
    assert bench.state(HOLDERS[place], "") == "failed:budget_exceeded failed:budget_exceeded"
    bench.report(lease, "released", tokens=8)
    bench.retry()
    assert bench.take()["tokensLeft"] == 10
    assert bench.summary()["tokens"] == 12


def test_a_fan_outs_limits_cover_all_items_and_a_child_files_each_apart():
    together, apart = (nested(place, {"budget": {"tokens": 10}}, 3) for place in ("each", "file"))
    assert (len(together.play(tokens=4)), together.state()) == (3, "failed:budget_exceeded")
    assert (len(apart.play(tokens=4)), apart.state()) == (6, "succeeded")
    for place, state in (("each", "failed:timeout"), ("file", "succeeded")):
        bench = nested(place, {"timeout": "10s"}, 3)
        while lease := bench.next().get("lease"):
            bench.wait(4)
            if not bench[""].settled:
                bench.report(lease)
        assert bench.state() == state


def test_a_step_that_finished_keeps_its_result_when_it_spends_an_enclosing_budget():
    bench = nested("run", {"budget": {"tokens": 10}})
    bench.play(tokens=11)
    assert (
        bench.state("each[0].call.p", "each[0].call.q", "")
        == "succeeded skipped failed:budget_exceeded"
    )


def test_a_budget_counts_every_pass_beneath_it():
    bench = Bench("{budget: {tokens: 10}, loop: {max_iterations: 9}, steps: [{id: a, prompt: x}]}")
    assert (len(bench.play(tokens=4)), bench.state()) == (3, "failed:budget_exceeded")


def test_a_headless_prompt_under_a_budget_must_be_counted():
    bench = Bench("""
    budget: {tokens: 10}
    steps:
      - {id: a, prompt: x}
      - {id: b, needs: [], prompt: x, interactive: true}
      - {id: c, needs: [], command: x}
    """)
    bench.play(driver=offer(can={"hitl": True}))
    assert bench.state("a", "b", "c") == "failed:budget_unmeasured succeeded succeeded"


def test_a_late_report_counts_against_the_budget_that_it_was_leased_under():
    bench = Bench(
        "{budget: {tokens: 10}, steps: [{id: a, prompt: x}, {id: b, needs: [], prompt: x}]}"
    )
    bench.take_all()
    bench.cancel("a")
    bench.report("a", "released", tokens=11)
    assert bench.state("b", "") == "cancelled:budget_exceeded failed:budget_exceeded"


def test_time_passes_only_while_a_lease_is_open():
    bench = Bench("{timeout: 10s, steps: [{id: a, approve: 'Go?', command: x, timeout: 8s}]}")
    bench.wait(1000)
    bench.respond("a", "yes")
    bench.wait(1000)
    bench.take()
    bench.wait(5)
    bench.report("a", "released", began=False)
    bench.wait(1000)
    assert bench.take()["expiresAt"] == "1970-01-01T00:50:08.000Z"


def test_a_clock_that_goes_back_and_a_crash_cost_nothing():
    bench = Bench("[{id: a, command: x, timeout: 10s}]")
    bench.now = 100
    bench.take()
    bench.wait(-50)
    catch_up(bench.run, 10**6, clock_ran=False)
    assert (bench.run.elapsed, bench.state("a")) == (0, "leased")


def test_the_outermost_deadline_goes_first():
    child = "[{id: x, command: x, timeout: 1s}, {id: y, needs: x, if: always(), approve: 'Go?'}]"
    bench = Bench("[{id: a, workflow: w, timeout: 5s}]", w=child)
    bench.take()
    bench.wait(9)
    assert "5s" in bench["a.x"].failure["message"]
    assert bench["a.y"].question is None


def test_the_end_that_was_reached_first_wins_however_late_the_engine_is_asked():
    bench = Bench("""
    ends: {late: failed, early: failed}
    steps:
      - {id: slow, command: x, timeout: 9s}
      - {id: quick, needs: [], command: x, timeout: 2s}
      - {id: one, needs: slow, if: "steps.slow.outcome == 'timeout'", end: late}
      - {id: two, needs: quick, if: "steps.quick.outcome == 'timeout'", end: early}
    """)
    bench.take_all()
    bench.wait(60)
    assert (bench[""].end, bench.state("slow")) == ("early", "cancelled:cancelled")


def test_cost_and_cache_reads_add_up_over_attempts_as_tokens_do():
    bench = Bench("[{id: a, prompt: x}]")
    bench.report(bench.take(), "released", tokens=5, usage={"cost_usd": 0.1, "cache_reads": 7})
    bench.report(bench.take(), "released", tokens=1, usage={"model": "m"})
    bench.report(bench.take(), tokens=2, usage={"cost_usd": 0.2, "cache_reads": 1})
    (step,) = bench.summary()["steps"]
    assert (step["tokens"], step["usage"]) == (8, {"cost_usd": 0.3, "cache_reads": 8, "model": "m"})


def test_a_negative_cost_is_refused():
    bench = Bench("[{id: a, prompt: x}]")
    with refused("invalid_report", "usage"):
        bench.report(bench.take(), usage={"cost_usd": -1})
