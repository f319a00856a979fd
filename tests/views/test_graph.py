"""The workflow graph: its Mermaid output, its size limits and its layout."""

import re
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.views.diagram import MAX_ARROWS, MAX_BOXES, diagram
from runner.views.layout import lay_out
from runner.views.mermaid import MAX_BYTES, mermaid
from tests.rigs.baton import Baton
from tests.views.scenes import Scene, failing, fan_out

FLOW = """
ends: {done: succeeded}
steps:
  - {id: list, command: "echo '{\\"xs\\": [1, 2]}'"}
  - {id: each, needs: list, for_each: steps.list.outputs.xs, command: "true"}
  - id: 修理
    needs: list
    workflow:
      steps:
        - {id: test, command: "true"}
        - {id: end, needs: test, command: "true", loop: {back_to: test, max_iterations: 3, while: "steps.test.outcome == 'failed'"}}
  - {id: ask, needs: [each, 修理], approve: "Go?"}
  - {id: stop, needs: ask, end: done}
"""  # noqa: E501


def test_graph_draws_a_workflow_by_name_and_a_run_with_its_statuses(tmp_path):
    baton = Baton.with_workflow(tmp_path, FLOW)
    assert baton("graph", "flow").out.splitlines() == [
        "flowchart TD",
        '  s_0["list"]',
        '  s_1[/"each<br>for each item"/]',
        '  subgraph s_2 ["修理"]',
        '    s_2_0["test"]',
        '    s_2_1["end"]',
        "    s_2_0 --> s_2_1",
        '    s_2_1 -. "up to 3 times" .-> s_2_0',
        "  end",
        '  s_3{{"ask<br>approval"}}',
        '  s_4(["stop<br>end: done"])',
        *(f"  s_{a} --> s_{b}" for a, b in ("01", "02", "13", "23", "34")),
    ]
    run = baton("run", "flow", "--json").data["run"]
    drawn = baton("graph", run[:6], "--json").data
    assert drawn["run"] == run
    for words in ("2 succeeded", "class s_3 waiting", "class s_4 pending"):
        assert words in drawn["mermaid"]
    assert baton("graph", "flwo", "--json").error["code"] == "workflow_not_found"


@pytest.mark.parametrize("name", ["__init__", "-", "a--b", "_a_", "a--", "مرحبا", "x_y-z"])
def test_step_names_are_escaped_for_markdown_and_mermaid(name):
    label = re.search(r'\["(.*)"\]', mermaid(Scene([{"id": name, "command": "x"}]).run.definitions))
    assert re.fullmatch(r"(?:[^\W_]|#\d+;|(?<=[^\W_])[-_](?=[^\W_]))+", label[1])
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label[1]) == name


def test_a_fan_out_is_one_box_however_many_items_it_has():
    run = fan_out(1200).play(lambda path: failing() if path == "each[7]" else {})
    [box] = diagram(run.definitions, run).boxes
    assert (box.status, box.remarks[-1]) == ("failed", "1 failed, 1,199 succeeded")


def test_a_huge_graph_is_cut_to_mermaids_limits_and_keeps_the_failed_step():
    names = [f"{'步' * 60}{n}" for n in range(400)]
    steps = [
        {"id": n, "command": "x", "needs": names[at - 5 : at] * (at > 4)}
        for at, n in enumerate(names)
    ]
    run = Scene(steps).play(lambda path: failing() if path == names[390] else {})
    text = mermaid(run.definitions, run)
    assert len(text.encode()) <= MAX_BYTES
    assert text.count("-->") == MAX_ARROWS
    assert "class s_390 failed" in text
    assert "250 more steps and" in text
    assert len(mermaid(run.definitions, run, 5000).encode()) <= 5000


def test_exponentially_nested_workflows_are_expanded_only_up_to_the_box_limit():
    def twice(name):
        return [{"id": each, "needs": [], "workflow": name} for each in "ab"]

    files = {f"w{n}": twice(f"w{n + 1}") for n in range(10)} | {
        "w10": [{"id": "a", "command": "x"}]
    }
    boxes = list(diagram(Scene(twice("w0"), **files).run.definitions).walk())
    assert len(boxes) == MAX_BOXES
    assert any("2 steps, not drawn" in box.remarks for box in boxes)


@given(
    st.lists(
        st.tuples(st.sets(st.integers(0, 9), max_size=3), st.booleans()), min_size=1, max_size=10
    )
)
def test_boxes_never_overlap_stay_inside_their_parent_and_come_below_their_needs(shape):
    steps = [
        {"id": "s" * (at + 1), "needs": ["s" * (need + 1) for need in needs if need < at]}
        | ({"workflow": {"steps": [{"id": "in", "command": "x"}]}} if nested else {"command": "x"})
        for at, (needs, nested) in enumerate(shape)
    ]
    whole = lay_out(diagram(Scene(steps).run.definitions))
    parts = {part.box.key: part for part in whole.inside}
    for parent in whole, *whole.inside:
        for part in parent.inside:
            assert 0 < part.x < part.x + part.width < parent.width
            assert 0 < part.y < part.y + part.height < parent.height
    for a, b in combinations(sorted(whole.inside, key=lambda part: part.x), 2):
        assert a.x + a.width < b.x or a.y + a.height < b.y or b.y + b.height < a.y
    for arrow in whole.box.arrows:
        assert parts[arrow.start].y + parts[arrow.start].height < parts[arrow.end].y
    assert len(whole.lines) == sum(len(step["needs"]) for step in steps)
