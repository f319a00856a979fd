"""The definitions in docs/reference/stats.md, on records written by hand."""

import random
import re
import statistics
from collections import Counter

import pytest

from runner.stats import figures, wording
from runner.stats.page import GROUPINGS
from runner.stats.tally import median
from runner.stats.text import stats_text
from tests.rigs.tools import ROOT
from tests.stats.records import DAY, START, added_up, record, row, score, season

URL = "https://forge.example/acme/widgets/pull/"


def text_of(found, by="workflow"):
    text = stats_text(by, found.total(), found.groups(by), "on origin", [])
    return [" ".join(line.split()) for line in text.splitlines()]


def test_the_median_is_that_of_the_standard_library():
    dice = random.Random(1)
    for size in range(1, 60):
        values = [dice.randrange(8) / 4 for _ in range(size)]
        assert median(Counter(values)) == statistics.median(values)
    assert median({}) is median({1.0: 0}) is None


def test_the_order_of_records_changes_nothing_and_every_grouping_adds_up_to_the_total():
    records = [*season(200), *season(50, "review")]
    found, shuffled = added_up(records), added_up(random.Random(1).sample(records, len(records)))
    for by in GROUPINGS:
        groups = found.groups(by)
        assert groups == shuffled.groups(by)
        assert sum(each["tokens"] for each in groups) == sum(each["tokens"] for each in records)
        spent = sum(each["cost_usd"] for each in groups)
        assert spent == pytest.approx(sum(each["cost_usd"] for each in records), abs=1e-9)


def test_labels_go_to_the_model_that_did_the_work_and_a_changed_scorer_starts_afresh():
    good, poor = score("good", 1, True, passes=3, cost_usd=0.3), score("poor", 0.2, False)
    lost = score(None, code="timeout", passes=2, tokens=50, cost_usd=None, cost_complete=False)
    inner = row("pair.write", model="new", cost_usd=2)
    found = added_up(
        [
            record(row("write", model="old", passes=6, cost_usd=1, scores=[poor, good, lost])),
            record(row("pair", kind="workflow", scores=[good | {"version": "b" * 12}]), inner),
        ]
    )
    new, old = found.groups("model")
    assert old["scores"] == [
        {
            "scorer": "quality",
            "version": "a" * 12,
            "judged": 4,
            "passed": 3,
            "pass_rate": 0.75,
            "mean_score": 0.8,
            "not_judged": 2,
            "labels": [{"label": "good", "count": 3}, {"label": "poor", "count": 1}],
            "not_judged_codes": [{"code": "timeout", "count": 2}],
            "tokens": 50,
            "cost_usd": 0.3,
            "cost_complete": False,
        }
    ]
    assert [(each["judged"], each["pass_rate"]) for each in new["scores"]] == [(3, 1)]
    assert (found.total()["cost_usd"], found.total()["cost_complete"]) == (3, True)
    text = text_of(found)
    assert text[1] == "Scorers, in addition: about $0.60, and more that is unknown."
    assert "flow quality@aaaaaa 4 75% 0.80 ~$0.30 + unknown good 3, poor 1 timeout 2" in text


def test_a_pull_request_belongs_to_the_first_run_that_opened_it_even_before_the_period():
    def opening(number, day, **fields):
        return record(row("a", cost_usd=1, pull_requests=[f"{URL}{number}"]), day=day, **fields)

    records = [opening(1, 9, seen={f"{URL}1": "merged"}), opening(1, 0), opening(2, 9)]
    recent = added_up(records, since=START + DAY)
    counts = recent.total()["pull_requests"]
    assert (counts["opened"], counts["updated"], counts["merged"]) == (1, 1, None)
    assert recent.undecided() == [f"{URL}2"]
    assert "flow 2 1 or more 1 ~$3.00 or less" in text_of(added_up(records))

    records[0]["cost_complete"] = False
    assert added_up(records).total()["cost_per_merged_usd"] is None


def test_a_version_that_comes_back_keeps_its_number():
    found = added_up(record(row("a"), day=day, version=v) for day, v in enumerate("zaz"))
    assert text_of(found, "version")[-2:] == [
        "flow v1 2026-03-02 00:00 2026-03-04 00:00 z",
        "flow v2 2026-03-03 00:00 2026-03-03 00:00 a",
    ]


def test_a_fan_out_with_no_items_has_not_run():
    [group] = added_up([record(row("each", kind="for_each", times=[]))]).groups("step")
    assert (group["runs"], group["skipped"], group["success_rate"]) == (0, 1, None)


def test_a_rate_is_never_rounded_to_all_or_none():
    rates = 0, 0.001, 2 / 3, 0.999, 1, None
    assert list(map(wording.percent, rates)) == ["0%", "1%", "67%", "99%", "100%", "-"]


def test_the_reference_names_every_field():
    page = (ROOT / "docs/reference/stats.md").read_text()
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", page))))
    shapes = (figures.Group, figures.Scores, figures.PullRequests, figures.Failure, figures.Label)
    assert {name for shape in shapes for name in shape.__annotations__} <= named
