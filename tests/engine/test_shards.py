"""Items that are divided among shards give the same results as a single job."""

from itertools import permutations

import pytest

from runner.engine import history, shards
from runner.engine.audit import find_violations
from runner.errors import Code
from tests.engine import shapes
from tests.engine.harness import Harness, load, make_driver, raises_code

ITEMS = [{"id": str(n), "after": [str(n - 3)] * (n in (4, 7))} for n in range(9)]
FAILING = ["each[2].edit", "each[4].test"]
INNER = {"steps": [{"id": "edit", "prompt": "x"}, {"id": "test", "needs": "edit", "command": "x"}]}


def flow(parallel=None, **more):
    source = {"items": "inputs.n"} | ({"max_parallel": parallel} if parallel else {})
    each = {
        "id": "each",
        "needs": "plan",
        "for_each": source,
        "workspace": "new",
        "workflow": INNER,
    }
    last = {"id": "last", "needs": "each", "if": "always()", "prompt": "{{ steps.each.results }}"}
    last["workspace"] = "checkout"
    steps = [{"id": "plan", "workspace": "new", "command": "x"}, each | more, last]
    return {"inputs": {"n": "json"}, "steps": steps}


def scattered(main):
    harness = Harness(main, {"n": ITEMS})
    assert harness.play(driver=make_driver(scatter=True)) == ["plan"]
    assert harness.do(shards.scatter) == 7
    return harness


def shard_of(harness, number, total=3, **fields):
    """Return the history lines that a shard adds. It never reloads: its share is not stored."""
    run = load(harness.lines)
    shards.take_share(run, number, total)
    return shapes.drive(run, make_driver(f"shard{number}"), failing=FAILING, **fields)


def merge(harness, results, order):
    merged = Harness.of(harness.lines)

    def take_in(run):
        for number in order:
            shards.merge_shard(run, number, len(results), history.parse_events(results[number - 1]))
        shards.close_scatter(run)

    merged.do(take_in)
    assert list(find_violations(merged.run)) == []
    return merged


def outcome(harness):
    summary = harness.summary()
    steps = [step | {"driver": None} for step in summary["steps"]]
    return summary | {"steps": steps}, harness.leases["last"]["prompt"]


@pytest.mark.parametrize(
    "main", [flow(), flow(2), flow(deliver="pr"), flow(budget={"tokens": 900})]
)
def test_merged_shards_match_a_single_job_in_any_order_or_with_one_lost(main):
    alone = Harness(main, {"n": ITEMS})
    alone.play(FAILING, tokens=0, pr_url="u")
    harness = scattered(main)
    results = [shard_of(harness, number, tokens=0, pr_url="u") for number in (1, 2, 3)]
    for order in [*permutations((1, 2, 3)), (3, 1), (2, 3)]:
        merged = merge(harness, results, order)
        ran = merged.play(FAILING, tokens=0, pr_url="u")
        assert (ran == ["last"]) == (len(order) == 3)
        assert outcome(merged) == outcome(alone)


def test_shares_are_even_and_keep_items_linked_by_after_together():
    harness, shares = scattered(flow()), []
    for number in (1, 2, 3):
        run = load(harness.lines)
        shards.take_share(run, number, 3)
        shares.append(sorted(item.index for item in run.share))
    assert shares == [[1, 4, 7], [0, 3, 6], [2, 5, 8]]


def test_budget_is_split_among_shards_and_summed_at_the_merge():
    harness = scattered(flow(budget={"tokens": 30}))
    results = [shard_of(harness, number, tokens=6, workers=1) for number in (1, 2, 3)]
    merged = merge(harness, results, (1, 2, 3))
    assert (merged.state("each"), merged["each"].spent) == ("failed:budget_exceeded", 36)


def test_items_over_a_shards_budget_run_after_the_merge_if_the_total_allows():
    harness = scattered(flow(budget={"tokens": 90}))
    results = [shard_of(harness, n, tokens=20 if n == 2 else 0, workers=1) for n in (1, 2, 3)]
    merged = merge(harness, results, (1, 2, 3))
    assert merged.play(FAILING, tokens=0) == [
        *(f"each[{n}].{step}" for n in (3, 6) for step in ("edit", "test")),
        "last",
    ]


def test_timeout_that_passed_in_a_shard_applies_after_the_merge():
    harness = scattered(flow(timeout="2s"))
    merged = merge(
        harness, [shard_of(harness, number, workers=1) for number in (1, 2, 3)], (1, 2, 3)
    )
    assert merged["each"].outcome == "timeout"


def test_merge_ignores_changes_outside_the_shards_share():
    harness = scattered(flow())
    results = [shard_of(harness, 2)] * 3
    merged = merge(harness, results, [1])
    assert not any(node.attempts for node in merged["each"].descendants())


def test_take_share_fails_if_the_run_was_not_scattered():
    with raises_code(Code.INVALID_STATE, "--scatter"):
        Harness(flow(), {"n": ITEMS}).do(lambda run: shards.take_share(run, 1, 2))


def test_items_that_share_a_worktree_are_not_scattered():
    inner = {"steps": [{"id": "each", "for_each": "inputs.n", "prompt": "x"}]}
    main = {
        "inputs": {"n": "json"},
        "steps": [{"id": "job", "workspace": "new", "workflow": inner}],
    }
    harness = Harness(main, {"n": [1, 2]})
    assert (harness.do(shards.scatter), len(harness.play(driver=make_driver(scatter=True)))) == (
        0,
        2,
    )
