"""A `once` step that a lost job may have run starts only when a retry names it."""

import pytest

from runner.engine import history, shards
from runner.engine.once import note_lost_job
from runner.engine.retry import retry_unasked
from runner.errors import Code
from tests.engine import shapes
from tests.engine.harness import Bench, load, offer, refused

NESTED = """
- {id: build, command: x}
- {id: ship, needs: build, workflow: {steps: [{id: pay, once: true, command: x}]}}
"""


def lose(bench, name, **more):
    bench.do(lambda run: note_lost_job(run, [run.root], {"id": name, "why": "Lost", **more}))


def test_only_a_retry_that_names_it_runs_it_and_only_until_another_job_is_lost():
    bench = Bench(NESTED)
    lose(bench, "first")
    assert (bench.play(), bench.state("ship.pay")) == (["build"], "failed:interrupted")
    assert bench.do(retry_unasked) == []
    for unnamed in (None, "ship"):
        with refused(Code.INVALID_STATE, "'ship.pay'"):
            bench.retry(unnamed)
    bench.retry("ship.pay")
    lose(bench, "second")
    assert bench.play() == []
    bench.retry("ship.pay")
    lose(bench, "second")
    assert (bench.play(), bench.state()) == (["ship.pay"], "succeeded")


@pytest.mark.parametrize(
    ("can", "runs"),
    [
        ({"labels": []}, True),
        ({"labels": ["prod"], "only": ["other"]}, True),
        ({"labels": ["prod"], "only": ["p*"]}, False),
    ],
)
def test_a_job_that_could_not_have_taken_the_step_casts_no_doubt(can, runs):
    bench = Bench("[{id: pay, once: true, command: x, requires: {labels: [prod]}}]")
    lose(bench, "agent", can=can)
    assert bench.play(driver=offer(can={"labels": ["prod"]})) == ["pay"] * runs


def scattered():

    inner = [
        {"id": "build", "command": "x"},
        {"id": "pay", "needs": "build", "once": True, "command": "x"},
    ]
    each = {"id": "each", "for_each": "inputs.n", "workflow": {"steps": inner}}
    bench = Bench({"inputs": {"n": "json"}, "steps": [each]}, {"n": [1, 2]})
    bench.do(shards.scatter)
    run = load(bench.lines)
    shards.take_share(run, 1, 2)
    lines = shapes.drive(run, offer("shard"))

    def merge(run):
        shards.close_scatter(run, shards.merge_shard(run, 1, 2, history.entries(lines)))

    return bench, merge


def test_a_missing_shards_other_steps_run_in_the_merging_job():
    bench, merge = scattered()
    bench.do(merge)
    assert bench.play() == ["each[1].build"]
    assert bench.state("each[0].pay", "each[1].pay") == "succeeded failed:interrupted"


@pytest.mark.parametrize("cancelled", ["each[0]", "each"])
def test_a_cancel_outlasts_the_merge_and_a_plain_retry_does_not_repeat_the_shard(cancelled):
    bench, merge = scattered()
    bench.cancel(cancelled)
    bench.do(merge)
    bench.play()
    assert bench["each[0]"].status != "succeeded"
    bench.retry(cancelled)
    assert "each[0].pay" not in bench.play()
    assert bench.state("each[0].pay") == "failed:interrupted"
