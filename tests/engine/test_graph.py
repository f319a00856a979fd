"""Graph rules that the model does not cover, and regression cases."""

import pytest

from tests.engine.harness import Harness


def fan_out(items):
    flow = "{inputs: {items: json}, steps: [{id: each, for_each: inputs.items, command: x}]}"
    return Harness(flow, {"items": items})


@pytest.mark.parametrize(
    ("items", "code", "words"),
    [
        ({"a": 1}, "invalid_items", "needs a list"),
        ([{"id": "a"}, {"id": "a"}], "invalid_items", '"a"'),
        ([{"id": "a", "after": ["b"]}], "invalid_items", '"b"'),
        ([{"id": "a", "after": "a"}], "invalid_items", "must be a list"),
        ([0] * 100_001, "invalid_items", "100,000"),
        ([{"id": "a", "after": ["b"]}, {"id": "b", "after": ["a"]}], "item_cycle", "a after b"),
    ],
    ids=["map", "repeated", "unknown", "bare", "too-many", "cycle"],
)
def test_invalid_for_each_list_fails_before_any_item_runs(items, code, words):
    node = fan_out(items)["each"]
    assert (node.failure["code"], node.children) == (code, {})
    assert words in node.failure["message"]


def test_fan_out_results_and_branches_are_in_item_order():
    flow = """
    inputs: {items: json}
    outputs: {results: steps.each.results, branches: steps.each.branches}
    steps: [{id: each, for_each: inputs.items, workspace: new, command: x}]
    """
    harness = Harness(flow, {"items": ["p", "q"]})
    harness.take_all()
    harness.report("each[1]", outputs={"n": 1})
    harness.report("each[0]", "failed")
    first, second = (harness.leases[f"each[{n}]"]["workspace"]["branch"] for n in (0, 1))
    assert harness.summary()["outputs"] == {
        "branches": [first, second],
        "results": [
            {"item": "p", "outcome": "failed", "branch": first, "code": "command_failed"},
            {"item": "q", "outcome": "success", "branch": second, "outputs": {"n": 1}},
        ],
    }


def test_called_workflow_gets_its_with_values_type_checked():
    child = "{inputs: {n: number}, steps: [{id: p, prompt: 'n={{ inputs.n }}'}]}"
    flow = """
    inputs: {n: json}
    steps: [{id: each, for_each: inputs.n, workflow: w, with: {n: "{{ item }}"}}]
    """
    harness = Harness(flow, {"n": [7, "seven"]}, w=child)
    assert harness.take()["prompt"] == "n=7"
    assert harness.state("each[1]") == "failed:invalid_inputs"


def test_inline_workflow_sees_outer_steps_unless_it_shadows_them():
    flow = """
    inputs: {items: json}
    steps:
      - {id: a, command: x}
      - {id: b, needs: a, command: x}
      - id: each
        needs: b
        for_each: inputs.items
        workflow:
          steps:
            - {id: b, command: x}
            - {id: c, needs: b, prompt: "{{ item }} {{ steps.a.outputs }} {{ steps.b.outputs }}"}
    """
    harness = Harness(flow, {"items": ["it"]})
    for outputs in (1, 2, 3):
        harness.report(harness.take(), outputs=outputs)
    assert harness.take()["prompt"] == "it 1 3"


def test_passes_field_lists_every_finished_pass():
    harness = Harness("""
    outputs: {passes: steps.a.passes}
    steps: [{id: a, command: x, loop: {back_to: a, max_iterations: 5, while: steps.a.outputs}}]
    """)
    for outputs in (1, 0):
        harness.report(harness.take(), outputs=outputs)
    passes = [{"pass": n, "outcome": "success", "outputs": 2 - n} for n in (1, 2)]
    assert harness.summary()["outputs"] == {"passes": passes}


def test_end_step_that_needs_another_end_step_cannot_win_the_tie():
    flow = """
    ends: {later: failed, first: succeeded}
    steps:
      - {id: behind, needs: [ends, other], end: later}
      - {id: ends, needs: [start], workflow: w, end: first}
      - {id: other, needs: [start], workflow: w}
      - {id: start, needs: [], command: x}
    """
    harness = Harness(flow, w="{ends: {now: succeeded}, steps: [{id: x, end: now}]}")
    harness.play()
    assert (harness[""].end, harness.state("behind")) == ("first", "skipped")


def test_step_after_a_loop_waits_for_its_need_when_the_looping_step_is_cancelled():
    harness = Harness("""
    - {id: test, command: x}
    - {id: fix, needs: test, command: x, loop: {back_to: test, max_iterations: 3}}
    - {id: after, needs: test, command: x}
    """)
    for _ in range(2):
        harness.report(harness.take())
    harness.take()
    harness.cancel("fix")
    assert harness.take_all() == []
    harness.report("test")
    assert harness.take_all() == ["after"]
