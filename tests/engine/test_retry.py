"""`retry` runs again what stopped and what follows from it, and nothing else."""

import pytest

from runner.engine import leasing
from runner.engine.retry import retry_unasked
from runner.errors import Code
from tests.engine.harness import Bench, refused

GRAPH = """
- {id: a, command: x}
- {id: b, needs: a, command: x}
- {id: c, needs: b, command: x}
- {id: tell, needs: b, if: always(), command: x}
- {id: apart, needs: [], command: x}
"""
ONCE = "[{id: deploy, once: true, command: x}]"


def after(flow, failing, inputs=None, **children):
    bench = Bench(flow, inputs, **children)
    bench.play(failing)
    return bench


def test_a_retry_resets_dependents_and_keeps_the_history():
    bench = after(GRAPH, ["b", "apart"])
    assert bench.retry("b") == ["b"]
    assert bench.play() == ["b", "c", "tell"]
    assert [bench[step].number for step in ("a", "b", "c", "tell")] == [1, 2, 1, 2]
    assert bench.summary()["steps"][1]["passes"][0]["code"] == "command_failed"
    assert (bench.retry(), bench.play(), bench.state()) == (["apart"], ["apart"], "succeeded")


def test_only_what_stopped_is_leased_or_was_answered_can_be_retried():
    bench = Bench(GRAPH)
    for step in ("a", None):
        with refused(Code.INVALID_STATE):
            bench.retry(step)
    bench.take()
    bench.retry("a")
    assert bench.take()["pass"] == 2
    bench.report("a")
    bench.play()
    for step in ("a", None):
        with refused(Code.INVALID_STATE):
            bench.retry(step)


def test_an_allowed_failure_is_retried_only_by_name():
    bench = after(
        "[{id: a, command: x, allow_failure: true}, {id: b, needs: [], command: x}]", "ab"
    )
    assert (bench.retry(), bench.retry("a")) == (["b"], ["a"])


def test_an_answered_gate_asks_again():
    bench = Bench("[{id: ask, approve: 'Go?'}, {id: b, needs: ask, command: x}]")
    bench.respond("ask", "no")
    bench.retry("ask")
    bench.respond("ask", "yes", 2)
    assert bench.play() == ["b"]


@pytest.mark.parametrize("named", [None, "each", "each[1]", "each[1].b"])
def test_what_encloses_a_step_is_reopened_and_its_finished_parts_are_kept(named):
    flow = """
    inputs: {n: json}
    steps:
      - {id: each, for_each: inputs.n, workflow: w}
      - {id: last, needs: each, command: x}
    """
    items = [{}, {"id": "q"}, {"after": ["q"]}]
    child = "[{id: a, command: x}, {id: b, needs: a, command: x}]"
    bench = after(flow, ["each[1].b"], {"n": items}, w=child)
    assert bench.retry(named) == ["each[1].b"]
    assert bench.play() == ["each[1].b", "each[2].a", "each[2].b", "last"]


def test_reopened_items_keep_to_max_parallel():
    flow = """
    inputs: {n: json}
    steps: [{id: each, for_each: {items: inputs.n, max_parallel: 1}, workflow: w}]
    """
    bench = after(flow, ["each[0].a", "each[1].a"], {"n": [1, 2]}, w="[{id: a, command: x}]")
    bench.retry()
    assert bench.take_all() == ["each[0].a"]
    bench.report("each[0].a")
    assert bench.take_all() == ["each[1].a"]


def test_a_retry_in_a_copy_starts_from_its_last_reported_commit():
    child = "[{id: a, prompt: x}, {id: b, needs: a, prompt: x}]"
    bench = after("[{id: job, workspace: new, workflow: w}]", ["job.b"], w=child)
    before = bench.leases["job.b"]["workspace"]
    bench.retry()
    assert bench.take()["workspace"] == before | {"start": "jobbP1"}


ENDING = """
ends: {red: failed}
steps:
  - {id: test, command: x}
  - {id: stop, needs: test, if: "steps.test.outcome == 'failed'", end: red}
  - {id: busy, needs: [], command: x}
  - {id: later, needs: busy, command: x}
"""


def test_an_end_that_followed_from_the_step_is_cleared_and_what_it_cut_off_goes_on():
    bench = Bench(ENDING)
    bench.take_all()
    bench.report("test", "failed")
    with refused(Code.INVALID_STATE, "did not follow"):
        bench.retry("busy")
    assert bench.do(retry_unasked) == []
    bench.retry()
    assert (bench.play(), bench[""].end, bench.state()) == (
        ["test", "busy", "later"],
        None,
        "succeeded",
    )


def test_a_cancelled_run_goes_on_only_when_asked():
    bench = Bench(GRAPH)
    bench.report(bench.take())
    bench.take()
    bench.cancel()
    assert bench.do(retry_unasked) == []
    bench.retry()
    assert (bench.play(), bench.state()) == (["b", "c", "tell", "apart"], "succeeded")


@pytest.mark.parametrize(
    "flow",
    [
        "[{id: a, command: x, loop: {back_to: a, max_iterations: 2}}]",
        "[{id: a, command: x, loop: {back_to: a, max_iterations: 2, while: 'true'}}]",
        "{loop: {max_iterations: 2}, steps: [{id: a, command: x}]}",
        "[{id: w, workflow: {loop: {max_iterations: 2}, steps: [{id: a, command: x}]}}]",
    ],
)
def test_a_loops_count_starts_again(flow):
    bench = after(flow, [])
    assert bench.state() == "failed:loop_exhausted"
    bench.retry()
    assert (len(bench.play()), bench.state()) == (2, "failed:loop_exhausted")


def test_a_step_inside_a_skipped_workflow_cannot_be_retried():
    flow = """
    inputs: {n: json}
    ends: {over: succeeded}
    steps:
      - id: w
        workflow:
          steps: [{id: each, for_each: inputs.n, command: x}, {id: b, needs: [], command: x}]
      - {id: stop, needs: [], end: over}
    """
    with refused(Code.INVALID_STATE, "skipped"):
        Bench(flow, {"n": 1}).retry("w.each")


@pytest.mark.parametrize(
    "interrupt",
    [
        lambda bench: bench.report("deploy", "released"),
        lambda bench: bench.do(lambda run: leasing.release_drivers(run, lambda driver: True)),
    ],
)
def test_an_interrupted_once_step_runs_again_only_when_named(interrupt):
    bench = Bench(ONCE)
    assert bench.take()["once"]
    interrupt(bench)
    assert (bench.state("deploy"), bench.do(retry_unasked)) == ("failed:interrupted", [])
    with refused(Code.INVALID_STATE, "'deploy'"):
        bench.retry()
    bench.retry("deploy")
    assert bench.play() == ["deploy"]


def test_a_once_step_that_never_began_is_not_spent():
    bench = Bench(ONCE)
    bench.report(bench.take(), "released", began=False)
    assert bench.play() == ["deploy"]


def test_a_once_step_that_failed_is_retried_by_a_person_and_not_by_a_rerun_job():
    bench = after(ONCE, ["deploy"])
    assert (bench.do(retry_unasked), bench.retry()) == ([], ["deploy"])


@pytest.mark.parametrize("action", ["once: true, command: x", "workflow: w"])
def test_a_once_step_does_not_run_again_because_what_it_needs_does(action):
    flow = f"[{{id: a, command: x}}, {{id: b, needs: a, if: always(), {action}}}]"
    bench = after(flow, ["a"], w=ONCE)
    assert bench.do(retry_unasked) == ["a"]
    assert (bench.play(), bench.state()) == (["a"], "succeeded")


def test_a_child_that_reached_a_failed_end_repeats_its_once_steps_only_when_named():
    child = "{ends: {red: failed}, steps: [{id: deploy, once: true, command: x, end: red}]}"
    bench = after("[{id: call, workflow: w}]", [], w=child)
    assert bench.do(retry_unasked) == []
    with refused(Code.INVALID_STATE, "'call'"):
        bench.retry()
    bench.retry("call")
    assert bench.play() == ["call.deploy"]


@pytest.mark.parametrize("where", ["main", "child"])
def test_nothing_runs_again_when_the_last_step_spent_the_budget(where):
    spender = (
        "{budget: {tokens: 5}, ends: {fine: succeeded}, steps: [{id: p, prompt: x, end: fine}]}"
    )
    bench = Bench(spender if where == "main" else "[{id: call, workflow: w}]", w=spender)
    bench.play(tokens=6)
    assert bench.state() == "failed:budget_exceeded"
    bench.retry()
    assert (bench.play(), bench.state()) == ([], "succeeded")
    assert bench["" if where == "main" else "call"].end == "fine"
