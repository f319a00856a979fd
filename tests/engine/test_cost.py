"""Costs add up exactly, and a budget in dollars holds wherever one in tokens does."""

import json

import pytest

from runner.engine import history
from tests.engine.harness import Harness, make_driver, raises_code
from tests.engine.test_shards import flow, merge, scattered, shard_of

PAIR = "{budget: {usd: 1}, steps: [{id: a, prompt: x}, {id: b, needs: [], prompt: x}]}"
UNPRICED = {"input": 1, "output": 1, "unpriced": ["mystery"]}


def spend(harness, **by_step):
    """Send each step's usage so far, and return the steps whose leases are taken back."""
    ids = {harness.leases[step]["attempt"]: step for step in by_step}
    running = [{"attempt": name, "usage": by_step[step]} for name, step in ids.items()]
    return [ids[name] for name in harness.next(running=running, canTakeLease=False)["cancelled"]]


def cost(summary):
    return summary["cost_usd"], summary["cost_complete"]


def test_costs_add_up_without_drift_and_a_budget_may_be_used_in_full():
    steps = "[{id: a, for_each: inputs.n, prompt: x}]"
    main = f"{{inputs: {{n: json}}, budget: {{usd: 0.3}}, steps: {steps}}}"
    harness = Harness(main, {"n": [1, 2, 3]})
    harness.play(usage={"cost_usd": 0.1})
    assert (harness.state(), cost(harness.summary())) == ("succeeded", (0.3, True))


def test_parallel_steps_share_a_budget_while_they_run():
    harness = Harness(PAIR)
    harness.take_all()
    assert spend(harness, a={"cost_usd": 0.6}, b={"cost_usd": 0.4}) == []
    assert spend(harness, a={"cost_usd": 0.6}, b={"cost_usd": 0.4004}) == ["a", "b"]
    assert harness[""].failure["code"] == "budget_exceeded"
    assert "is $1.0000, and about $1.0004 was spent when" in harness[""].failure["message"]


def test_a_report_replaces_what_its_attempt_had_sent_and_each_attempt_keeps_its_own():
    harness = Harness("[{id: a, prompt: x, budget: {usd: 5, tokens: 100}}]")
    first = {"input": 3, "cache_writes": 2, "cache_reads": 9, "output": 1, "model": "big"}
    harness.take()
    spend(harness, a={"cost_usd": 2, "input": 1})
    harness.report("a", "released", tokens=6, usage=first | {"cost_usd": 1.5})
    lease = harness.take()
    assert (lease["usdLeft"], lease["tokensLeft"]) == (3.5, 94)
    harness.report("a", tokens=4, usage={"input": 4, "model": "small", "cost_usd": 0.25})
    assert harness["a"].usage == first | {"input": 7, "model": "small", "cost_usd": 1.75}
    assert [each["usage"]["model"] for each in harness["a"].attempts] == ["big", "small"]


def test_what_an_attempt_had_spent_counts_even_if_it_never_reports():
    harness = Harness(PAIR)
    harness.take()
    spend(harness, a={"cost_usd": 0.75})
    harness.cancel("a")
    assert harness.take()["usdLeft"] == 0.25


def test_retry_resets_the_budget_and_the_run_keeps_its_total():
    harness = Harness(PAIR)
    harness.play(usage={"cost_usd": 1.5})
    harness.retry()
    assert harness.take()["usdLeft"] == 1
    harness.report("b", usage={"cost_usd": 1})
    assert (harness.state(), harness.summary()["cost_usd"]) == ("succeeded", 2.5)


def test_a_budget_that_is_exceeded_again_says_that_it_counts_from_the_retry():
    harness = Harness(PAIR)
    harness.play(usage={"cost_usd": 1.5})
    harness.retry()
    harness.play(usage={"cost_usd": 1.25})
    assert "$1.25 was spent since its retry" in harness[""].failure["message"]


def test_a_fallback_and_a_parked_step_get_only_what_is_left():
    harness = Harness("steps: [{id: a, prompt: x, fallback: [{model: m}], budget: {usd: 1}}]")
    quota, left = {"code": "quota", "message": "No more", "retry_after": 600}, []
    for _ in range(3):
        left.append(harness.take()["usdLeft"])
        harness.report("a", "failed", failure=quota, tokens=9, usage={"cost_usd": 0.4})
        if harness.run.parked:
            harness = Harness.of(harness.lines)
            harness.wait(4000)
    assert (left, harness.state("a")) == ([1, 0.6, 0.2], "failed:budget_exceeded")


def test_a_model_with_no_price_stops_its_step_at_once_but_only_under_a_dollar_budget():
    harness = Harness("""
    - {id: a, prompt: x, budget: {usd: 1}}
    - {id: b, needs: [], prompt: x, budget: {tokens: 9}}
    """)
    harness.take_all()
    assert spend(harness, a=UNPRICED, b=UNPRICED) == ["a"]
    assert harness.state("a") == "failed:budget_unmeasured"
    assert 'prices: {"mystery": {input' in harness["a"].failure["message"]


@pytest.mark.parametrize(
    ("fields", "state", "shown"),
    [
        ({"tokens": 5}, "failed:budget_unmeasured", (None, False)),
        ({"usage": UNPRICED | {"cost_usd": 0.5}}, "failed:budget_unmeasured", (0.5, False)),
        ({}, "failed:budget_unmeasured", (0, True)),
        ({"tokens": 0}, "succeeded", (0, True)),
        ({"tokens": 5, "usage": {"cost_usd": 0}}, "succeeded", (0, True)),
    ],
)
def test_an_unknown_cost_is_never_zero(fields, state, shown):
    harness = Harness("[{id: a, prompt: x, budget: {usd: 1}}]")
    harness.play(**fields)
    assert (harness.state("a"), cost(harness.summary())) == (state, shown)


def test_a_driver_that_counts_nothing_is_not_given_the_step():
    harness = Harness("[{id: a, prompt: x, budget: {usd: 1}}]")
    assert harness.held(make_driver(without=["tokens"])) == {"a": ["tokens"]}


def test_an_acp_agent_must_be_declared_to_count_all_its_tokens():
    config = "tools: {default: x}\ncustom_tools: {x: {acp: x}}"
    harness = Harness("[{id: a, prompt: x, budget: {usd: 1}}]", files={"config.yaml": config})
    assert harness.held() == {"a": ["tokens"]}


def test_negative_spending_is_refused_from_a_driver_and_from_a_history():
    harness = Harness(PAIR)
    harness.take()
    with raises_code("invalid_report", "usage"):
        spend(harness, a={"cost_usd": -1})
    spend(harness, a={"cost_usd": 0.5})
    with raises_code("run_unreadable", "impossible amount"):
        history.load([line.replace('"cost_usd":0.5', '"cost_usd":-9') for line in harness.lines])


@pytest.mark.parametrize(("attempts", "is_complete"), [(1, True), (2, False)])
def test_a_step_as_release_1_stored_it_shows_the_cost_of_its_last_attempt(attempts, is_complete):
    harness = Harness("[{id: a, prompt: x}]")
    for _ in range(attempts - 1):
        harness.report(harness.take(), "released", tokens=5)
    harness.play(tokens=5, usage={"cost_usd": 0.25})
    events = list(map(json.loads, harness.lines[1:]))
    for _, _, facts in (patch for event in events for patch in event["nodes"]):
        for attempt in facts.get("attempts", ()):
            attempt.pop("usage", None)
    stored = Harness.of([harness.lines[0], *map(json.dumps, events)])
    assert cost(stored.summary()) == (0.25, is_complete)


def test_each_shard_stops_at_its_part_and_the_merge_adds_them_up():
    harness = scattered(flow(budget={"usd": 3, "tokens": 1000}))
    spent = {"tokens": 1, "usage": {"cost_usd": 0.6}}
    results = [shard_of(harness, number, workers=1, **spent) for number in (1, 2, 3)]
    merged = merge(harness, results, (1, 2, 3))
    assert (merged.state("each"), merged["each"].estimate.usd) == ("failed:budget_exceeded", 3.6)
