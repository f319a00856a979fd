"""What an agent's file puts in a lease, and when it holds the step."""

import pytest

from tests.engine.harness import Harness, make_driver

STEP = {"id": "a", "prompt": "x", "agent": "r"}


def run_with(keys, **step):
    return Harness([STEP | step], files={"agents/r.md": f"---\n{keys}\n---\nBe brief."})


@pytest.mark.parametrize(
    ("keys", "limits"),
    [
        ("tools: Read, Grep", {"allowedTools": ["Read", "Grep"]}),
        ("tools: []", {"allowedTools": []}),
        ("disallowedTools: Bash", {"deniedTools": ["Bash"]}),
    ],
)
def test_step_is_held_until_a_driver_can_limit_its_tool(keys, limits):
    harness = run_with(keys, tool="codex")
    for can in (False, ["claude"]):
        driver = make_driver(can={"tools": ["codex"], "limit_tools": can}, best_effort=True)
        [held] = harness.next(driver)["wait"]["held"]
        assert held["missing"] == ["limit_tools"]
        assert "as .baton/agents/r.md says, which codex cannot" in held["reason"]
    lease = harness.take(make_driver(can={"tools": ["codex"], "limit_tools": ["codex"]}))
    assert {key: lease[key] for key in lease if key.endswith("edTools")} == limits


@pytest.mark.parametrize("keys", ["tools: Read(docs/**)", "disallowedTools: Read(.env)"])
def test_a_pattern_on_reading_holds_a_tool_that_cannot_check_paths(keys):
    harness, can = run_with(keys, tool="codex"), {"tools": ["codex"], "limit_tools": True}
    driver = make_driver(can=can | {"limit_reads": ["claude"]}, best_effort=True)
    assert [held["missing"] for held in harness.next(driver)["wait"]["held"]] == [["limit_reads"]]
    assert harness.take(make_driver(can=can | {"limit_reads": ["codex"]}))["tool"] == "codex"


@pytest.mark.parametrize(("step", "turns"), [({}, 7), ({"max_turns": 9}, 9)])
def test_step_has_its_agents_turns_unless_it_has_its_own(step, turns):
    assert run_with("maxTurns: 7", **step).take()["maxTurns"] == turns
    lease = run_with("maxTurns: 7", **step).take(make_driver(without=["max_turns"]))
    assert (lease.get("maxTurns"), lease["unenforced"]) == (None, ["max_turns"])
