"""`on_limit` on a workflow step: what is skipped, what finishes, and which limits still hold."""

from datetime import datetime

from runner.engine.audit import find_violations
from tests.engine.harness import Harness


def allowance(steps, keys="timeout: 1h", after=""):
    return Harness(
        f"""
        inputs: {{two: json}}
        steps: [{{id: all, {keys}, on_limit: end_turn, workflow: {{steps: {steps}}}}}, {after}]
        """,
        {"two": [1, 2]},
    )


def test_a_commands_own_timeout_holds_when_both_have_passed():
    harness = allowance("[{id: a, command: x, timeout: 1m}]")
    harness.take()
    harness.wait(3600)
    assert harness.state("all.a", "all") == "failed:timeout failed:timeout"


def test_a_prompt_that_was_told_to_end_first_gets_its_time_to_do_so():
    harness = allowance("[{id: a, prompt: x, timeout: 61m}]")
    harness.take()
    harness.wait(3700)
    harness.report("all.a", limit="timeout")
    assert harness.state("all.a", "all") == "succeeded succeeded"


def test_an_inner_workflows_budget_holds_when_both_are_exceeded():
    inner = "[{id: in, budget: {tokens: 5}, workflow: {steps: [{id: a, prompt: x}]}}]"
    harness = allowance(inner, "budget: {tokens: 10}")
    attempt = harness.take()["attempt"]
    harness.next(running=[{"attempt": attempt, "tokens": 11}])
    assert harness.state("all.in") == "failed:budget_exceeded"


def test_a_lease_expires_only_when_the_step_would_be_stopped():
    harness = allowance("[{id: a, command: x}, {id: b, needs: [], prompt: x}]")
    expiries = [datetime.fromisoformat(harness.take()["expiresAt"]) for _ in range(2)]
    assert [each.timestamp() for each in expiries] == [7200, 3600]


def test_an_item_in_which_nothing_began_is_skipped_and_does_not_succeed():
    harness = allowance("[{id: a, for_each: inputs.two, workflow: {steps: [{id: b, command: x}]}}]")
    harness.take()
    harness.wait(3600)
    harness.report("all.a[0].b")
    assert harness.state("all.a[0]", "all.a[1]", "all") == "succeeded skipped succeeded"
    assert not list(find_violations(harness.run))


def test_its_own_delivery_finishes_too():
    harness = allowance("[{id: a, prompt: x}]", "timeout: 1h, workspace: new, deliver: pr")
    harness.report(harness.take())
    lease = harness.take()
    harness.wait(3600)
    harness.report(lease, pr_url="u")
    assert harness.state("all") == "succeeded"


def test_a_pass_that_is_skipped_passes_on_its_loops_commits():
    steps = "[{id: a, workspace: new, prompt: x, loop: {back_to: a, max_iterations: 3}}]"
    harness = allowance(steps, "budget: {tokens: 10}", "{id: b, needs: all, command: x}")
    harness.report(harness.take(), tokens=11)
    assert harness.take()["workspace"]["start"] == "allaP1"


def test_a_retry_restarts_the_skipped_steps_at_any_depth():
    inner = "{steps: [{id: a, command: x}, {id: b, needs: a, command: x}]}"
    harness = allowance(f"[{{id: in, workflow: {inner}}}, {{id: c, needs: [], command: x}}]")
    harness.take_all()
    harness.wait(3600)
    harness.report("all.in.a")
    harness.report("all.c", "failed")
    harness.retry()
    assert not list(find_violations(harness.run))
    assert harness.play() == ["all.in.b", "all.c"]
    assert (harness.state("all"), harness["all"].limit) == ("succeeded", None)
