"""A `once` step that a lost job may have run starts only when a retry names it."""

import pytest

from runner.engine import history, shards
from runner.engine.once import record_lost_job
from runner.engine.retry import retry_automatically
from runner.errors import Code
from tests.engine import shapes
from tests.engine.harness import Harness, load, make_driver, raises_code

NESTED = """
- {id: build, command: x}
- {id: ship, needs: build, workflow: {steps: [{id: pay, once: true, command: x}]}}
"""


def lose(harness, name, **more):
    harness.do(lambda run: record_lost_job(run, [run.root], {"id": name, "why": "Lost", **more}))


def test_once_step_needs_a_named_retry_after_each_lost_job():
    harness = Harness(NESTED)
    lose(harness, "first")
    assert (harness.play(), harness.state("ship.pay")) == (["build"], "failed:interrupted")
    assert harness.do(retry_automatically) == []
    for unnamed in (None, "ship"):
        with raises_code(Code.INVALID_STATE, "'ship.pay'"):
            harness.retry(unnamed)
    harness.retry("ship.pay")
    lose(harness, "second")
    assert harness.play() == []
    harness.retry("ship.pay")
    lose(harness, "second")
    assert (harness.play(), harness.state()) == (["ship.pay"], "succeeded")


@pytest.mark.parametrize(
    ("can", "runs"),
    [
        ({"labels": []}, True),
        ({"labels": ["prod"], "only": ["other"]}, True),
        ({"labels": ["prod"], "only": ["p*"]}, False),
    ],
)
def test_lost_job_blocks_a_once_step_only_if_it_could_have_run_it(can, runs):
    harness = Harness("[{id: pay, once: true, command: x, requires: {labels: [prod]}}]")
    lose(harness, "agent", can=can)
    assert harness.play(driver=make_driver(can={"labels": ["prod"]})) == ["pay"] * runs


def scattered():
    inner = [
        {"id": "build", "command": "x"},
        {"id": "pay", "needs": "build", "once": True, "command": "x"},
    ]
    each = {"id": "each", "for_each": "inputs.n", "workflow": {"steps": inner}}
    harness = Harness({"inputs": {"n": "json"}, "steps": [each]}, {"n": [1, 2]})
    harness.do(shards.scatter)
    run = load(harness.lines)
    shards.take_share(run, 1, 2)
    lines = shapes.drive(run, make_driver("shard"))

    def merge(run):
        shards.close_scatter(run, shards.merge_shard(run, 1, 2, history.parse_events(lines)))

    return harness, merge


def test_merging_job_runs_a_missing_shards_steps_except_once_steps():
    harness, merge = scattered()
    harness.do(merge)
    assert harness.play() == ["each[1].build"]
    assert harness.state("each[0].pay", "each[1].pay") == "succeeded failed:interrupted"


@pytest.mark.parametrize("cancelled", ["each[0]", "each"])
def test_cancel_survives_the_merge_and_retry_does_not_repeat_the_shards_once_step(cancelled):
    harness, merge = scattered()
    harness.cancel(cancelled)
    harness.do(merge)
    harness.play()
    assert harness["each[0]"].status != "succeeded"
    harness.retry(cancelled)
    assert "each[0].pay" not in harness.play()
    assert harness.state("each[0].pay") == "failed:interrupted"
