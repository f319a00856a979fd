"""`retry` restarts stopped steps and their dependents, and nothing else."""

import pytest

from runner.engine import leasing
from runner.engine.retry import retry_automatically
from runner.errors import Code
from tests.engine.harness import Harness, raises_code

GRAPH = """
- {id: a, command: x}
- {id: b, needs: a, command: x}
- {id: c, needs: b, command: x}
- {id: tell, needs: b, if: always(), command: x}
- {id: apart, needs: [], command: x}
"""
ONCE = "[{id: deploy, once: true, command: x}]"


def played(flow, failing, inputs=None, **children):
    harness = Harness(flow, inputs, **children)
    harness.play(failing)
    return harness


def test_retry_resets_dependents_and_keeps_the_history():
    harness = played(GRAPH, ["b", "apart"])
    assert harness.retry("b") == ["b"]
    assert harness.play() == ["b", "c", "tell"]
    assert [harness[step].number for step in ("a", "b", "c", "tell")] == [1, 2, 1, 2]
    assert harness.summary()["steps"][1]["passes"][0]["code"] == "command_failed"
    assert (harness.retry(), harness.play(), harness.state()) == (["apart"], ["apart"], "succeeded")


def test_retry_is_rejected_for_pending_and_succeeded_steps_but_not_leased_ones():
    harness = Harness(GRAPH)
    for step in ("a", None):
        with raises_code(Code.INVALID_STATE):
            harness.retry(step)
    harness.take()
    harness.retry("a")
    assert harness.take()["pass"] == 2
    harness.report("a")
    harness.play()
    for step in ("a", None):
        with raises_code(Code.INVALID_STATE):
            harness.retry(step)


def test_allowed_failure_is_retried_only_by_name():
    harness = played(
        "[{id: a, command: x, allow_failure: true}, {id: b, needs: [], command: x}]", "ab"
    )
    assert (harness.retry(), harness.retry("a")) == (["b"], ["a"])


def test_retry_of_an_answered_gate_asks_again():
    harness = Harness("[{id: ask, approve: 'Go?'}, {id: b, needs: ask, command: x}]")
    harness.respond("ask", "no")
    harness.retry("ask")
    harness.respond("ask", "yes", 2)
    assert harness.play() == ["b"]


@pytest.mark.parametrize("named", [None, "each", "each[1]", "each[1].b"])
def test_retry_reopens_ancestors_and_keeps_their_finished_children(named):
    flow = """
    inputs: {n: json}
    steps:
      - {id: each, for_each: inputs.n, workflow: w}
      - {id: last, needs: each, command: x}
    """
    items = [{}, {"id": "q"}, {"after": ["q"]}]
    child = "[{id: a, command: x}, {id: b, needs: a, command: x}]"
    harness = played(flow, ["each[1].b"], {"n": items}, w=child)
    assert harness.retry(named) == ["each[1].b"]
    assert harness.play() == ["each[1].b", "each[2].a", "each[2].b", "last"]


def test_retried_items_respect_max_parallel():
    flow = """
    inputs: {n: json}
    steps: [{id: each, for_each: {items: inputs.n, max_parallel: 1}, workflow: w}]
    """
    harness = played(flow, ["each[0].a", "each[1].a"], {"n": [1, 2]}, w="[{id: a, command: x}]")
    harness.retry()
    assert harness.take_all() == ["each[0].a"]
    harness.report("each[0].a")
    assert harness.take_all() == ["each[1].a"]


def test_retry_in_a_shared_worktree_starts_from_the_last_reported_commit():
    child = "[{id: a, prompt: x}, {id: b, needs: a, prompt: x}]"
    harness = played("[{id: job, workspace: new, workflow: w}]", ["job.b"], w=child)
    before = harness.leases["job.b"]["workspace"]
    harness.retry()
    assert harness.take()["workspace"] == before | {"start": "jobbP1"}


ENDING = """
ends: {red: failed}
steps:
  - {id: test, command: x}
  - {id: stop, needs: test, if: "steps.test.outcome == 'failed'", end: red}
  - {id: busy, needs: [], command: x}
  - {id: later, needs: busy, command: x}
"""


def test_retry_clears_the_end_that_a_failure_caused_and_restarts_cut_off_steps():
    harness = Harness(ENDING)
    harness.take_all()
    harness.report("test", "failed")
    with raises_code(Code.INVALID_STATE, "did not follow"):
        harness.retry("busy")
    assert harness.do(retry_automatically) == []
    harness.retry()
    assert (harness.play(), harness[""].end, harness.state()) == (
        ["test", "busy", "later"],
        None,
        "succeeded",
    )


def test_cancelled_run_is_retried_manually_but_not_automatically():
    harness = Harness(GRAPH)
    harness.report(harness.take())
    harness.take()
    harness.cancel()
    assert harness.do(retry_automatically) == []
    harness.retry()
    assert (harness.play(), harness.state()) == (["b", "c", "tell", "apart"], "succeeded")


@pytest.mark.parametrize(
    "flow",
    [
        "[{id: a, command: x, loop: {back_to: a, max_iterations: 2}}]",
        "[{id: a, command: x, loop: {back_to: a, max_iterations: 2, while: 'true'}}]",
        "{loop: {max_iterations: 2}, steps: [{id: a, command: x}]}",
        "[{id: w, workflow: {loop: {max_iterations: 2}, steps: [{id: a, command: x}]}}]",
    ],
)
def test_retry_resets_a_loops_iteration_count(flow):
    harness = played(flow, [])
    assert harness.state() == "failed:loop_exhausted"
    harness.retry()
    assert (len(harness.play()), harness.state()) == (2, "failed:loop_exhausted")


def test_step_inside_a_skipped_workflow_cannot_be_retried():
    flow = """
    inputs: {n: json}
    ends: {over: succeeded}
    steps:
      - id: w
        workflow:
          steps: [{id: each, for_each: inputs.n, command: x}, {id: b, needs: [], command: x}]
      - {id: stop, needs: [], end: over}
    """
    with raises_code(Code.INVALID_STATE, "skipped"):
        Harness(flow, {"n": 1}).retry("w.each")


@pytest.mark.parametrize(
    "interrupt",
    [
        lambda harness: harness.report("deploy", "released"),
        lambda harness: harness.do(lambda run: leasing.release_drivers(run, lambda driver: True)),
    ],
)
def test_interrupted_once_step_runs_again_only_when_named(interrupt):
    harness = Harness(ONCE)
    assert harness.take()["once"]
    interrupt(harness)
    assert (harness.state("deploy"), harness.do(retry_automatically)) == ("failed:interrupted", [])
    with raises_code(Code.INVALID_STATE, "'deploy'"):
        harness.retry()
    harness.retry("deploy")
    assert harness.play() == ["deploy"]


def test_once_step_released_before_it_began_is_leased_again():
    harness = Harness(ONCE)
    harness.report(harness.take(), "released", began=False)
    assert harness.play() == ["deploy"]


def test_failed_once_step_is_retried_manually_but_not_automatically():
    harness = played(ONCE, ["deploy"])
    assert (harness.do(retry_automatically), harness.retry()) == ([], ["deploy"])


@pytest.mark.parametrize("action", ["once: true, command: x", "workflow: w"])
def test_retry_does_not_repeat_a_dependent_once_step(action):
    flow = f"[{{id: a, command: x}}, {{id: b, needs: a, if: always(), {action}}}]"
    harness = played(flow, ["a"], w=ONCE)
    assert harness.do(retry_automatically) == ["a"]
    assert (harness.play(), harness.state()) == (["a"], "succeeded")


def test_workflow_with_a_failed_end_repeats_its_once_steps_only_when_named():
    child = "{ends: {red: failed}, steps: [{id: deploy, once: true, command: x, end: red}]}"
    harness = played("[{id: call, workflow: w}]", [], w=child)
    assert harness.do(retry_automatically) == []
    with raises_code(Code.INVALID_STATE, "'call'"):
        harness.retry()
    harness.retry("call")
    assert harness.play() == ["call.deploy"]


@pytest.mark.parametrize("where", ["main", "child"])
def test_retry_repeats_nothing_when_the_last_step_exceeded_the_budget(where):
    spender = (
        "{budget: {tokens: 5}, ends: {fine: succeeded}, steps: [{id: p, prompt: x, end: fine}]}"
    )
    harness = Harness(spender if where == "main" else "[{id: call, workflow: w}]", w=spender)
    harness.play(tokens=6)
    assert harness.state() == "failed:budget_exceeded"
    harness.retry()
    assert (harness.play(), harness.state()) == ([], "succeeded")
    assert harness["" if where == "main" else "call"].end == "fine"
