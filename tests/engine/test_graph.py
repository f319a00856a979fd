"""The rules of the graph that the model does not cover, and cases that it once found."""

import pytest

from tests.engine.harness import Bench


def fan_out(items):
    flow = "{inputs: {items: json}, steps: [{id: each, for_each: inputs.items, command: x}]}"
    return Bench(flow, {"items": items})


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
def test_a_bad_list_fails_before_any_item_runs(items, code, words):
    node = fan_out(items)["each"]
    assert (node.failure["code"], node.children) == (code, {})
    assert words in node.failure["message"]


def test_results_and_branches_are_in_item_order():
    flow = """
    inputs: {items: json}
    outputs: {results: steps.each.results, branches: steps.each.branches}
    steps: [{id: each, for_each: inputs.items, workspace: new, command: x}]
    """
    bench = Bench(flow, {"items": ["p", "q"]})
    bench.take_all()
    bench.report("each[1]", outputs={"n": 1})
    bench.report("each[0]", "failed")
    first, second = (bench.leases[f"each[{n}]"]["workspace"]["branch"] for n in (0, 1))
    assert bench.summary()["outputs"] == {
        "branches": [first, second],
        "results": [
            {"item": "p", "outcome": "failed", "branch": first, "code": "command_failed"},
            {"item": "q", "outcome": "success", "branch": second, "outputs": {"n": 1}},
        ],
    }


def test_a_child_file_sees_only_its_with_values_and_they_are_checked():
    child = "{inputs: {n: number}, steps: [{id: p, prompt: 'n={{ inputs.n }}'}]}"
    flow = """
    inputs: {n: json}
    steps: [{id: each, for_each: inputs.n, workflow: w, with: {n: "{{ item }}"}}]
    """
    bench = Bench(flow, {"n": [7, "seven"]}, w=child)
    assert bench.take()["prompt"] == "n=7"
    assert bench.state("each[1]") == "failed:invalid_inputs"


def test_an_inline_child_sees_outer_names_unless_its_own_hide_them():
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
    bench = Bench(flow, {"items": ["it"]})
    for outputs in (1, 2, 3):
        bench.report(bench.take(), outputs=outputs)
    assert bench.take()["prompt"] == "it 1 3"


def test_passes_lists_every_finished_pass():
    bench = Bench("""
    outputs: {passes: steps.a.passes}
    steps: [{id: a, command: x, loop: {back_to: a, max_iterations: 5, while: steps.a.outputs}}]
    """)
    for outputs in (1, 0):
        bench.report(bench.take(), outputs=outputs)
    passes = [{"pass": n, "outcome": "success", "outputs": 2 - n} for n in (1, 2)]
    assert bench.summary()["outputs"] == {"passes": passes}


def test_an_end_that_needs_another_cannot_tie_with_it():
    flow = """
    ends: {later: failed, first: succeeded}
    steps:
      - {id: behind, needs: [ends, other], end: later}
      - {id: ends, needs: [start], workflow: w, end: first}
      - {id: other, needs: [start], workflow: w}
      - {id: start, needs: [], command: x}
    """
    bench = Bench(flow, w="{ends: {now: succeeded}, steps: [{id: x, end: now}]}")
    bench.play()
    assert (bench[""].end, bench.state("behind")) == ("first", "skipped")


def test_a_step_outside_a_loop_waits_for_the_range_when_the_looping_step_is_cancelled():
    bench = Bench("""
    - {id: test, command: x}
    - {id: fix, needs: test, command: x, loop: {back_to: test, max_iterations: 3}}
    - {id: after, needs: test, command: x}
    """)
    for _ in range(2):
        bench.report(bench.take())
    bench.take()
    bench.cancel("fix")
    assert bench.take_all() == []
    bench.report("test")
    assert bench.take_all() == ["after"]
