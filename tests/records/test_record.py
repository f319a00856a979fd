"""What a record holds: exact figures, in little space, and nothing of a run's content."""

import json
from itertools import count

import pytest

from runner.engine import reports, scores
from runner.engine.protocol import answer_next
from runner.engine.spending import to_units
from runner.errors import BatonError
from runner.records.build import record_of
from runner.records.envelope import decode_line, encode_line
from runner.store.database import Store
from tests.engine.compare import Trial
from tests.engine.harness import DRIVER, Harness, report_of, start_run
from tests.engine.test_quota import BOTH, WITH_FALLBACKS, limit
from tests.language.samples import SCORER

DAY = 24 * 3600


def rows(run, *fields):
    return [tuple(step[name] for name in fields) for step in record_of(run)["steps"]]


def test_the_steps_of_random_runs_add_up_and_the_record_can_be_read_back():
    seeds, played = count(), 0
    while played < 12:
        try:
            trial = Trial(next(seeds), True, True, True, True)
        except BatonError:
            continue
        trial.play()
        played, run = played + 1, trial.harness.run
        record = record_of(run)
        assert record == record_of(trial.harness.twin)
        assert decode_line(encode_line(record, "", None), None) == record
        assert sum(step["tokens"] for step in record["steps"]) == run.root.spent
        assert sum(to_units(step["cost_usd"] or 0) for step in record["steps"]) == run.root.cost
        assert sum(to_units(usd) for _, usd in record["spending"]) == run.root.cost
        assert all(step["cost_complete"] for step in record["steps"]) == record["cost_complete"]


def test_a_fallbacks_spending_goes_to_each_model_and_the_pass_to_the_last():
    h = Harness(WITH_FALLBACKS)
    h.take(BOTH)
    h.wait(5)
    limit(h, tokens=10, usage={"cost_usd": 1})
    h.take(BOTH)
    h.wait(2)
    h.report("a", driver=BOTH, tokens=3)
    assert sorted(rows(h.run, "tool", "model", "passes", "tokens", "cost_usd", "seconds")) == [
        ("claude", "big", 0, 10, 1, 0),
        ("claude", "small", 1, 3, None, 7),
    ]


def test_many_items_take_a_few_rows():
    run = start_run(
        "{inputs: {n: json}, steps: [{id: a, for_each: inputs.n, prompt: x}]}",
        {"n": list(range(1000))},
    )
    store, now = Store(run, lambda: now), 0.0
    for number in range(1000):
        with store.change("next"):
            lease = answer_next(run, {"driver": DRIVER.identity}, DRIVER)["lease"]
        now += 1 + number * 1.001
        with store.change("report"):
            usage = {"cost_usd": 0.001, "model": f"m{number}"}
            reports.report(run, report_of(lease, tokens=7, usage=usage))
    record = record_of(run)
    steps = record["steps"]
    assert (len(steps), {step["step"] for step in steps}) == (51, {"a"})
    assert [sum(step[name] for step in steps) for name in ("passes", "tokens")] == [1000, 7000]
    assert (record["cost_usd"], steps[-1]["times"][-1]) == (1, (1000.999, 1))
    assert sum(passes for step in steps for _, passes in step["times"]) == 1000
    assert len(json.dumps(record)) < 25_000


@pytest.mark.parametrize(
    ("given", "recorded"),
    [("telltale", "other"), ("claude-sonnet-4-5-telltale", "claude-sonnet-4-5"), ("ours", "ours")],
)
def test_a_filled_in_model_is_named_only_as_the_files_or_the_price_list_name_it(given, recorded):
    main = "{inputs: {m: string}, steps: [{id: a, prompt: x, model: '{{ inputs.m }}'}]}"
    h = Harness(main, {"m": given}, {"config.yaml": "prices: {ours: {input: 1, output: 1}}"})
    h.play(usage={"model": given})
    assert rows(h.run, "model") == [(recorded,)]


def test_an_outside_drivers_free_text_stays_out():
    h = Harness("[{id: a, workspace: new, prompt: x, deliver: pr}, {id: b, needs: a, prompt: x}]")
    h.report(h.take(), session={"tool": "tell tale", "id": "telltale", "how": "fresh"})
    h.report(h.take(), pr_url="https://user:telltale@example.invalid/pull/1")
    failure = {"code": "telltale", "message": "telltale"}
    h.report(h.take(), "failed", failure=failure, usage={"model": "a telltale"}, log="telltale")
    record = record_of(h.run)
    assert (record["status"], record["steps"][1]["code"]) == ("failed", "other")
    assert "tale" not in json.dumps(record)


def test_a_score_has_its_label_and_its_own_cost_on_the_day_it_was_given():
    h = Harness("[{id: a, prompt: x, scorers: [s]}]", files={"scorers/s.md": SCORER})
    h.play(tokens=5, usage={"cost_usd": 1})
    h.wait(3 * DAY)
    score = {"scorer": "s", "version": "v", "label": "a", "score": 1, "passed": True}
    score |= {"decided_by": "judge", "reason": "telltale", "tokens": 9, "cost_usd": 0.5}
    h.do(lambda run: scores.record_score(run, run.find("a"), score))
    record = record_of(h.run)
    [found] = record["steps"][0]["scores"]
    assert [found[name] for name in ("label", "passes", "tokens", "cost_usd")] == ["a", 1, 9, 0.5]
    assert (record["tokens"], record["cost_usd"], record["ended"]) == (5, 1, 0)
    assert record["spending"] == [(0, 1), (3 * DAY, 0.5)]
    assert "telltale" not in json.dumps(record)
