"""Which steps must be sandboxed, and what happens when a driver cannot confine them."""

import pytest

from tests.engine.harness import Harness, make_driver

OUTSIDERS = {"open_to_outsiders": True}
NO_SANDBOX = {"can": {"isolation": "worktree"}, "without": ["network"]}


@pytest.mark.parametrize(
    ("requires", "rules", "word"),
    [
        ("{isolation: sandbox}", {}, "isolation"),
        ("{network: false}", {}, "network"),
        ("{network: [a.test]}", {}, "network"),
        ("{}", {"allow_network": False}, "network"),
    ],
)
def test_step_is_held_without_its_confinement_unless_best_effort_is_on(requires, rules, word):
    harness = Harness(f"[{{id: a, command: x, requires: {requires}}}]")
    assert harness.held(make_driver(**NO_SANDBOX, best_effort=False, **rules)) == {"a": [word]}
    assert harness.held(make_driver(**NO_SANDBOX, best_effort=True, strict=True, **rules)) == {
        "a": [word]
    }
    assert harness.take(make_driver(**NO_SANDBOX, best_effort=True, **rules))["unenforced"] == [
        word
    ]


def test_unenforceable_max_turns_does_not_hold_a_step():
    harness = Harness("[{id: a, prompt: x, max_turns: 3}]")
    lease = harness.take(make_driver(without=["max_turns"], best_effort=False))
    assert lease["unenforced"] == ["max_turns"]


FLOW = """
- {id: before, command: x, workspace: new}
- {id: triage, needs: before, prompt: x, workspace: read-only}
- {id: unrelated, needs: triage, command: x, workspace: new}
- id: change
  needs: before
  workspace: new
  workflow:
    steps:
      - {id: first, command: x}
      - {id: edit, needs: first, prompt: x}
      - {id: test, needs: edit, command: x}
- {id: check, needs: change, command: x, workspace: read-only}
- {id: format, needs: check, command: x, workspace: new}
- {id: sign, needs: format, command: x, workspace: new}
- {id: notify, needs: sign, command: x, workspace: checkout}
- {id: trusted, needs: sign, command: x, workspace: new, requires: {isolation: none}}
"""


def sandboxed(harness):
    harness.play()
    assert harness.state() == "succeeded"
    return {path for path, lease in harness.leases.items() if "confine" in lease}


def test_agent_work_is_sandboxed_by_default_when_outsiders_can_start_the_run():
    inside = {"change.first", "change.edit", "change.test"}
    assert (
        sandboxed(Harness(FLOW, origin=OUTSIDERS)) == {"triage", "check", "format", "sign"} | inside
    )


def test_nothing_is_sandboxed_by_default_when_outsiders_cannot_start_the_run():
    assert sandboxed(Harness(FLOW)) == set()


def test_hold_reason_explains_the_default_sandbox():
    harness = Harness("[{id: a, prompt: x}]", origin=OUTSIDERS)
    (held,) = harness.next(make_driver(**NO_SANDBOX, best_effort=False))["wait"]["held"]
    assert "outsiders" in held["reason"]
