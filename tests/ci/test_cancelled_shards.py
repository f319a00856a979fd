"""A shard stops when its work is cancelled."""

import pytest

from runner.ci import shard_job

FLOW = """
inputs: {names: [string]}
steps:
  - id: each
    for_each: inputs.names
    workspace: new
    deliver: pr
    env: {N: "{{ item }}"}
    command: mark $N; touch $N; hold $N
"""
SHARD = ("--shard", "1/1", "--max-parallel", "1")


@pytest.fixture
def scattered(pipeline):
    ci = pipeline(FLOW)
    scatter = ci.job("scatter")
    run = scatter.run("flow", "--scatter", "--inputs", '{"names": ["a", "b"]}').data["run"]
    return ci, scatter, run


@pytest.mark.parametrize("is_cleaned", [False, True])
def test_queued_shard_starts_nothing_after_a_cancel(scattered, is_cleaned):
    ci, scatter, run = scattered
    ci.laptop()("cancel", run)
    if is_cleaned:
        ci.laptop()("clean", "--remote")
    before, done = ci.refs(), ci.job("shard", given=[scatter]).run(*SHARD)
    assert (done.status, ci.marks, ci.refs()) == (0, [], before)
    assert ("removed from origin" if is_cleaned else "was cancelled") in done.err


@pytest.mark.parametrize("step", [(), ("each",)])
def test_running_shard_polls_before_each_step_push_and_delivery(scattered, monkeypatch, step):
    monkeypatch.setattr(shard_job, "_POLL_SECONDS", 3600)
    ci, scatter, run = scattered
    shard = ci.job("shard", given=[scatter])
    process = shard.start(*SHARD, until="a")
    ci.laptop()("cancel", run, *step)
    before = ci.refs()
    ci.release("a")
    assert (process.finish().status, ci.marks, ci.refs()) == (0, ["a"], before)
    assert ci.job("merge", given=[scatter, shard]).run().status == 1
    assert (ci.marks, ci.forge.requests) == (["a"], [])


def test_shard_stops_a_cancelled_item_and_runs_the_rest(scattered, monkeypatch):
    monkeypatch.setattr(shard_job, "_POLL_SECONDS", 0.2)
    ci, scatter, run = scattered
    ci.release("b")
    shard = ci.job("shard", given=[scatter])
    process = shard.start(*SHARD, until="a")
    ci.laptop()("cancel", run, "each[0]")
    assert process.finish().status == 0
    assert list(ci.refs(f"refs/heads/baton/{run}/")) == ["each.1/p1"]
    steps = ci.job("merge", given=[scatter, shard]).run().steps
    assert [steps[f"each[{n}]"]["status"] for n in (0, 1)] == ["cancelled", "succeeded"]
    assert (ci.marks, len(ci.forge.requests)) == (["a", "b"], 1)


def test_merge_job_reports_what_a_shard_delivered_before_the_cancel(scattered):
    ci, scatter, run = scattered
    ci.release("a")
    ci.release("b")
    (shard := ci.job("shard", given=[scatter])).run(*SHARD)
    ci.laptop()("cancel", run)
    assert "each[1] was delivered by" in ci.job("merge", given=[shard]).run().err
