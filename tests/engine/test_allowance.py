"""`on_limit` on a workflow step: what is skipped, what finishes, and which limits still hold."""

from datetime import datetime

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
