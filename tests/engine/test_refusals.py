"""A refused approval blocks the steps that enclose or follow it, until it is lifted."""

import json

import pytest

from runner.engine.audit import find_violations
from tests.engine.harness import Harness, load
from tests.engine.test_audit import answer, edit, forged, skipped

OK = "{id: ok, needs: edit, approve: {message: m, required: true}%s}"
NO = "steps.ok.choice == 'no'"


def change(*more, gate="", keys="", inner="", after=""):
    """Return a sub-workflow that edits, asks and delivers, followed by a step that needs it."""
    steps = ", ".join(["{id: edit, prompt: x}", OK % gate, *more])
    return f"""
    - {{id: change, workspace: new, deliver: push, workflow: {{{inner} steps: [{steps}]}}{keys}}}
    - {{id: other, needs: [], command: x}}
    - {{id: after, needs: [change, other], command: x{after}}}
    """


def refuse(flow, gate="change.ok", **options):
    """Refuse the gate, and return the harness and the steps that were leased afterwards."""
    harness = Harness(flow, **options)
    harness.play()
    harness.respond(gate, "no")
    ran = harness.play()
    assert list(find_violations(harness.run)) == []
    return harness, ran


def test_refused_sub_workflow_is_not_delivered_and_its_dependents_are_skipped():
    harness, ran = refuse(change())
    assert (ran, harness.state("change", "after", "")) == ([], "skipped skipped succeeded")


def test_refusal_propagates_through_nested_and_called_workflows():
    flow = "[{id: a, workflow: {steps: [{id: b, workflow: ask}]}}, {id: c, needs: a, command: x}]"
    harness, ran = refuse(flow, "a.b.ok", ask="[{id: ok, approve: m}]")
    assert (ran, harness.state("a.b", "a", "c")) == ([], "skipped skipped skipped")


@pytest.mark.parametrize("condition", [NO, f"always() && {NO}", "always()"])
def test_step_that_handles_a_refusal_runs_without_lifting_it(condition):
    tell = f'{{id: tell, needs: ok, if: "{condition}", command: x}}'
    harness, ran = refuse(change(tell, "{id: next, needs: tell, command: x}"))
    assert (ran, harness.state("change")) == (["change.tell"], "skipped")


@pytest.mark.parametrize(
    ("condition", "runs"),
    [
        ("steps.change.outcome == 'skipped'", True),
        ("steps.change.outputs.answer == 'no'", True),
        ("steps.change.outputs.text == null", False),
        ("steps.change.changes.branch != ''", False),
        ("steps.other.outcome == 'success'", False),
    ],
)
def test_step_runs_after_a_refusal_only_if_its_condition_reads_the_refusal(condition, runs):
    outputs = "outputs: {answer: steps.ok.choice, text: steps.edit.outputs.text},"
    _, ran = refuse(change(inner=outputs, after=f', if: "{condition}"'))
    assert ran == ["after"] * runs


def test_reading_a_step_skipped_by_a_refusal_does_not_handle_the_refusal():
    lint = "{id: lint, needs: ok, command: x}"
    ship = """{id: ship, needs: [edit, lint], if: "steps.lint.outcome != 'failed'", command: x}"""
    assert refuse(change(lint, ship))[1] == []


def test_always_does_not_deliver_after_a_refusal():
    assert refuse(change(after=", if: always(), workspace: new, deliver: pr"))[1] == []


@pytest.mark.parametrize("key", ["allow_failure", "continue_on_failure"])
def test_tolerating_a_sub_workflows_failure_does_not_lift_a_refusal(key):
    assert refuse(change(keys=f", {key}: true"))[1] == []


def test_allow_failure_on_the_gate_does_not_lift_a_refusal():
    assert refuse(change(gate=", command: x, allow_failure: true"))[1] == []


def test_continue_on_failure_on_the_gate_skips_only_its_dependents():
    extra = "{id: extra, needs: ok, command: x}"
    harness, ran = refuse(change(extra, gate=", continue_on_failure: true"))
    assert (ran, harness.state("change.extra")) == (["change", "after"], "skipped")


@pytest.mark.parametrize(("outcome", "ran"), [("succeeded", ["change", "after"]), ("failed", [])])
def test_only_a_successful_end_lifts_a_refusal(outcome, ran):
    end = f'{{id: stop, needs: ok, if: "{NO}", end: declined}}'
    assert refuse(change(end, inner=f"ends: {{declined: {outcome}}},"))[1] == ran


def test_break_does_not_lift_a_refusal():
    leave = f'{{id: leave, needs: ok, if: "{NO}", command: x, break: "true"}}'
    assert refuse(change(leave))[1] == ["change.leave"]


def test_approval_at_another_gate_does_not_lift_a_refusal():
    harness, _ = refuse(change(f'{{id: undo, needs: ok, if: "{NO}", approve: Roll back}}'))
    harness.respond("change.undo", "yes")
    assert (harness.play(), harness.state("change")) == ([], "skipped")


REVISE = (
    f'{{id: revise, needs: ok, if: "{NO}", prompt: x, loop: {{back_to: ok, max_iterations: 2}}}}'
)


def test_approval_in_a_later_pass_lifts_a_refusal():
    harness, ran = refuse(change(REVISE))
    harness.respond("change.ok", "yes")
    assert ran + harness.play() == ["change.revise", "change", "after"]


def test_later_pass_that_skips_the_gate_does_not_lift_a_refusal():
    harness, ran = refuse(change(REVISE, gate=""", if: "steps.revise.outcome != 'success'" """))
    assert (ran, harness.state("change")) == (["change.revise"], "skipped")


def test_retry_of_a_refused_gate_asks_again_and_repeats_no_work():
    harness, _ = refuse(change())
    harness.retry("change.ok")
    harness.respond("change.ok", "yes")
    assert (harness.play(), list(find_violations(harness.run))) == (["change", "after"], [])


ITEMS = f"""
inputs: {{items: json}}
steps:
  - id: each
    for_each: inputs.items
    workspace: new
    deliver: pr
    workflow: {{steps: [{{id: edit, prompt: x}}, {OK % ""}]}}
  - {{id: all, needs: each, command: x, workspace: new}}
  - {{id: some, needs: each, if: length(steps.each.results) > 0, command: x, workspace: new}}
"""


def test_only_the_refused_item_is_withheld_from_delivery_and_later_steps():
    harness = Harness(ITEMS, {"items": [{"id": "a"}, {"id": "b"}, {"id": "c", "after": ["a"]}]})
    harness.play()
    harness.respond("each[0].ok", "no")
    harness.respond("each[1].ok", "yes")
    assert harness.play() == ["each[1]", "some"]
    workspace = harness.leases["some"]["workspace"]
    assert (workspace["start"], workspace["merge"]) == ("each1editP1", [])
    assert harness.state("each[0]", "each[2]", "each", "all") == "skipped skipped skipped skipped"


def continued_after_refusal(status, run_format):
    """Return a history in which the sub-workflow continued after its refusal."""
    harness = Harness(change())
    harness.play()
    no = edit("change.ok", skipped("refused") | answer("no") | {"stopped_by": ["ok"]})
    went_on = edit("change", {"status": status, "to_deliver": status == "delivering"})
    header, *lines = forged(harness.lines, [no, went_on])
    return [json.dumps(json.loads(header) | {"format": run_format}), *lines]


@pytest.mark.parametrize("status", ["delivering", "succeeded"])
def test_audit_reports_a_workflow_that_continued_after_a_refusal(status):
    assert list(find_violations(load(continued_after_refusal(status, 2))))


@pytest.mark.parametrize("status", ["delivering", "succeeded"])
def test_format_1_run_that_continued_after_a_refusal_delivers_nothing_more(status):
    harness = Harness.of(continued_after_refusal(status, 1))
    assert list(find_violations(harness.run)) == []
    assert (harness.play(), harness.state("after", "")) == ([], "skipped succeeded")
    assert list(find_violations(harness.run)) == []


TOLERANT = """
- {id: test, command: x, continue_on_failure: true, timeout: 5s}
- {id: ship, needs: test, command: x}
- {id: tell, needs: test, if: "steps.test.outcome != 'success'", command: x}
"""


@pytest.mark.parametrize(
    "stop",
    [lambda b: b.report("test", "failed"), lambda b: b.wait(6), lambda b: b.cancel("test")],
    ids=["failure", "timeout", "cancel"],
)
def test_continue_on_failure_skips_dependents_without_failing_the_workflow(stop):
    harness = Harness(TOLERANT)
    harness.take()
    stop(harness)
    assert (harness.play(), harness.state("ship", "")) == (["tell"], "skipped succeeded")


def test_retry_ignores_a_failure_that_did_not_fail_the_run():
    harness = Harness(TOLERANT)
    harness.play(failing=["test", "tell"])
    assert harness.retry() == ["tell"]
