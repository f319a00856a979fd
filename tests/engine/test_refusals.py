"""A refused approval stops all that encloses or follows it, and little lifts it."""

import json

import pytest

from runner.engine.audit import irregularities
from tests.engine.harness import Bench, load
from tests.engine.test_audit import answer, edit, forged, skipped

OK = "{id: ok, needs: edit, approve: {message: m, required: true}%s}"
NO = "steps.ok.choice == 'no'"


def change(*more, gate="", keys="", inner="", after=""):
    """A sub-workflow that edits, asks and delivers, and a step that needs it."""
    steps = ", ".join(["{id: edit, prompt: x}", OK % gate, *more])
    return f"""
    - {{id: change, workspace: new, deliver: push, workflow: {{{inner} steps: [{steps}]}}{keys}}}
    - {{id: other, needs: [], command: x}}
    - {{id: after, needs: [change, other], command: x{after}}}
    """


def refuse(flow, gate="change.ok", **options):
    """The run, and the steps that are leased after the refusal."""
    bench = Bench(flow, **options)
    bench.play()
    bench.respond(gate, "no")
    ran = bench.play()
    assert list(irregularities(bench.run)) == []
    return bench, ran


def test_a_refused_sub_workflow_is_not_delivered_and_what_needs_it_is_skipped():
    bench, ran = refuse(change())
    assert (ran, bench.state("change", "after", "")) == ([], "skipped skipped succeeded")


def test_a_refusal_leaves_every_level_and_file():
    flow = "[{id: a, workflow: {steps: [{id: b, workflow: ask}]}}, {id: c, needs: a, command: x}]"
    bench, ran = refuse(flow, "a.b.ok", ask="[{id: ok, approve: m}]")
    assert (ran, bench.state("a.b", "a", "c")) == ([], "skipped skipped skipped")


@pytest.mark.parametrize("condition", [NO, f"always() && {NO}", "always()"])
def test_a_step_that_acts_on_a_refusal_runs_and_lifts_nothing(condition):
    tell = f'{{id: tell, needs: ok, if: "{condition}", command: x}}'
    bench, ran = refuse(change(tell, "{id: next, needs: tell, command: x}"))
    assert (ran, bench.state("change")) == (["change.tell"], "skipped")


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
def test_only_a_read_that_shows_the_refusal_lets_a_step_run(condition, runs):
    outputs = "outputs: {answer: steps.ok.choice, text: steps.edit.outputs.text},"
    _, ran = refuse(change(inner=outputs, after=f', if: "{condition}"'))
    assert ran == ["after"] * runs


def test_to_read_a_step_that_the_refusal_skipped_is_not_to_read_the_refusal():
    lint = "{id: lint, needs: ok, command: x}"
    ship = """{id: ship, needs: [edit, lint], if: "steps.lint.outcome != 'failed'", command: x}"""
    assert refuse(change(lint, ship))[1] == []


def test_always_does_not_deliver_after_a_refusal():
    assert refuse(change(after=", if: always(), workspace: new, deliver: pr"))[1] == []


@pytest.mark.parametrize("key", ["allow_failure", "continue_on_failure"])
def test_no_key_on_the_sub_workflow_lifts_a_refusal(key):
    assert refuse(change(keys=f", {key}: true"))[1] == []


def test_allow_failure_on_the_gate_lifts_nothing():
    assert refuse(change(gate=", command: x, allow_failure: true"))[1] == []


def test_continue_on_failure_on_the_gate_lifts_it_and_still_skips_what_needs_the_gate():
    extra = "{id: extra, needs: ok, command: x}"
    bench, ran = refuse(change(extra, gate=", continue_on_failure: true"))
    assert (ran, bench.state("change.extra")) == (["change", "after"], "skipped")


@pytest.mark.parametrize(("outcome", "ran"), [("succeeded", ["change", "after"]), ("failed", [])])
def test_only_a_successful_end_lifts_it(outcome, ran):
    end = f'{{id: stop, needs: ok, if: "{NO}", end: declined}}'
    assert refuse(change(end, inner=f"ends: {{declined: {outcome}}},"))[1] == ran


def test_a_break_lifts_nothing():
    leave = f'{{id: leave, needs: ok, if: "{NO}", command: x, break: "true"}}'
    assert refuse(change(leave))[1] == ["change.leave"]


def test_a_yes_at_another_gate_lifts_nothing():
    bench, _ = refuse(change(f'{{id: undo, needs: ok, if: "{NO}", approve: Roll back}}'))
    bench.respond("change.undo", "yes")
    assert (bench.play(), bench.state("change")) == ([], "skipped")


REVISE = (
    f'{{id: revise, needs: ok, if: "{NO}", prompt: x, loop: {{back_to: ok, max_iterations: 2}}}}'
)


def test_a_yes_in_a_later_pass_lifts_it():
    bench, ran = refuse(change(REVISE))
    bench.respond("change.ok", "yes")
    assert ran + bench.play() == ["change.revise", "change", "after"]


def test_a_later_pass_that_asks_nothing_lifts_nothing():
    bench, ran = refuse(change(REVISE, gate=""", if: "steps.revise.outcome != 'success'" """))
    assert (ran, bench.state("change")) == (["change.revise"], "skipped")


def test_a_retry_of_the_gate_asks_again_and_repeats_no_work():
    bench, _ = refuse(change())
    bench.retry("change.ok")
    bench.respond("change.ok", "yes")
    assert (bench.play(), list(irregularities(bench.run))) == (["change", "after"], [])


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


def test_a_refused_item_is_not_delivered_or_passed_on_and_the_others_are():
    bench = Bench(ITEMS, {"items": [{"id": "a"}, {"id": "b"}, {"id": "c", "after": ["a"]}]})
    bench.play()
    bench.respond("each[0].ok", "no")
    bench.respond("each[1].ok", "yes")
    assert bench.play() == ["each[1]", "some"]
    place = bench.leases["some"]["workspace"]
    assert (place["start"], place["merge"]) == ("each1editP1", [])
    assert bench.state("each[0]", "each[2]", "each", "all") == "skipped skipped skipped skipped"


def as_1_0_left_it(status, run_format):
    """A history in which the sub-workflow went on after its refusal."""
    bench = Bench(change())
    bench.play()
    no = edit("change.ok", skipped("refused") | answer("no") | {"stopped_by": ["ok"]})
    went_on = edit("change", {"status": status, "to_deliver": status == "delivering"})
    header, *lines = forged(bench.lines, [no, went_on])
    return [json.dumps(json.loads(header) | {"format": run_format}), *lines]


@pytest.mark.parametrize("status", ["delivering", "succeeded"])
def test_a_history_that_goes_on_after_a_refusal_inside_is_a_forgery(status):
    assert list(irregularities(load(as_1_0_left_it(status, 2))))


@pytest.mark.parametrize("status", ["delivering", "succeeded"])
def test_a_run_of_1_0_that_went_on_after_a_refusal_finishes_and_ships_nothing_more(status):
    bench = Bench.of(as_1_0_left_it(status, 1))
    assert list(irregularities(bench.run)) == []
    assert (bench.play(), bench.state("after", "")) == ([], "skipped succeeded")
    assert list(irregularities(bench.run)) == []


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
def test_continue_on_failure_spares_the_workflow_and_not_the_dependents(stop):
    bench = Bench(TOLERANT)
    bench.take()
    stop(bench)
    assert (bench.play(), bench.state("ship", "")) == (["tell"], "skipped succeeded")


def test_a_retry_leaves_alone_a_failure_that_did_not_fail_the_run():
    bench = Bench(TOLERANT)
    bench.play(failing=["test", "tell"])
    assert bench.retry() == ["tell"]
