"""Items that are shared among jobs give what one job would have."""

from itertools import permutations

import pytest

from runner.engine import history, shards
from runner.engine.audit import irregularities
from runner.errors import Code
from tests.engine import shapes
from tests.engine.harness import Bench, load, offer, refused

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
    bench = Bench(main, {"n": ITEMS})
    assert bench.play(driver=offer(scatter=True)) == ["plan"]
    assert bench.do(shards.scatter) == 7
    return bench


def shard_of(bench, number, total=3, **fields):
    """What that shard adds to the history. Its share is not stored, so it is never reloaded."""
    run = load(bench.lines)
    shards.take_share(run, number, total)
    return shapes.drive(run, offer(f"shard{number}"), failing=FAILING, **fields)


def merge(bench, results, order):
    merged = Bench.of(bench.lines)

    def take_in(run):
        for number in order:
            shards.merge_shard(run, number, len(results), history.entries(results[number - 1]))
        shards.close_scatter(run)

    merged.do(take_in)
    assert list(irregularities(merged.run)) == []
    return merged


def outcome(bench):
    summary = bench.summary()
    steps = [step | {"driver": None} for step in summary["steps"]]
    return summary | {"steps": steps}, bench.leases["last"]["prompt"]


@pytest.mark.parametrize(
    "main", [flow(), flow(2), flow(deliver="pr"), flow(budget={"tokens": 900})]
)
def test_shards_give_one_jobs_results_in_any_order_and_with_one_lost(main):
    alone = Bench(main, {"n": ITEMS})
    alone.play(FAILING, tokens=0, pr_url="u")
    bench = scattered(main)
    results = [shard_of(bench, number, tokens=0, pr_url="u") for number in (1, 2, 3)]
    for order in [*permutations((1, 2, 3)), (3, 1), (2, 3)]:
        merged = merge(bench, results, order)
        ran = merged.play(FAILING, tokens=0, pr_url="u")
        assert (ran == ["last"]) == (len(order) == 3)
        assert outcome(merged) == outcome(alone)


def test_shares_are_even_and_keep_items_that_follow_each_other_together():
    bench, shares = scattered(flow()), []
    for number in (1, 2, 3):
        run = load(bench.lines)
        shards.take_share(run, number, 3)
        shares.append(sorted(item.index for item in run.share))
    assert shares == [[1, 4, 7], [0, 3, 6], [2, 5, 8]]


def test_each_shard_gets_an_equal_part_of_the_budget_and_the_merge_counts_them_all():
    bench = scattered(flow(budget={"tokens": 30}))
    results = [shard_of(bench, number, tokens=6, workers=1) for number in (1, 2, 3)]
    merged = merge(bench, results, (1, 2, 3))
    assert (merged.state("each"), merged["each"].spent) == ("failed:budget_exceeded", 36)


def test_items_that_one_shard_could_not_afford_run_later_if_the_whole_budget_allows():
    bench = scattered(flow(budget={"tokens": 90}))
    results = [shard_of(bench, n, tokens=20 if n == 2 else 0, workers=1) for n in (1, 2, 3)]
    merged = merge(bench, results, (1, 2, 3))
    assert merged.play(FAILING, tokens=0) == [
        *(f"each[{n}].{step}" for n in (3, 6) for step in ("edit", "test")),
        "last",
    ]


def test_a_deadline_that_passed_in_a_shard_has_passed_for_the_run():
    bench = scattered(flow(timeout="2s"))
    merged = merge(bench, [shard_of(bench, number, workers=1) for number in (1, 2, 3)], (1, 2, 3))
    assert merged["each"].outcome == "timeout"


def test_a_shard_changes_nothing_but_its_own_items():
    bench = scattered(flow())
    results = [shard_of(bench, 2)] * 3
    merged = merge(bench, results, [1])
    assert not any(node.attempts for node in merged["each"].descendants())


def test_a_run_that_was_not_scattered_has_no_shares():
    with refused(Code.INVALID_STATE, "--scatter"):
        Bench(flow(), {"n": ITEMS}).do(lambda run: shards.take_share(run, 1, 2))


def test_items_that_share_a_copy_are_not_scattered():
    inner = {"steps": [{"id": "each", "for_each": "inputs.n", "prompt": "x"}]}
    main = {
        "inputs": {"n": "json"},
        "steps": [{"id": "job", "workspace": "new", "workflow": inner}],
    }
    bench = Bench(main, {"n": [1, 2]})
    assert (bench.do(shards.scatter), len(bench.play(driver=offer(scatter=True)))) == (0, 2)
