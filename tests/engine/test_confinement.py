"""Which steps must be confined, and what becomes of them where a driver cannot."""

import pytest

from tests.engine.harness import Bench, offer

OUTSIDERS = {"open_to_outsiders": True}
CANNOT = {"can": {"isolation": "worktree"}, "without": ["network"]}


@pytest.mark.parametrize(
    ("requires", "rules", "word"),
    [
        ("{isolation: sandbox}", {}, "isolation"),
        ("{network: false}", {}, "network"),
        ("{network: [a.test]}", {}, "network"),
        ("{}", {"allow_network": False}, "network"),
    ],
)
def test_a_step_is_held_without_its_confinement_unless_best_effort_is_asked(requires, rules, word):
    bench = Bench(f"[{{id: a, command: x, requires: {requires}}}]")
    assert bench.held(offer(**CANNOT, best_effort=False, **rules)) == {"a": [word]}
    assert bench.held(offer(**CANNOT, best_effort=True, strict=True, **rules)) == {"a": [word]}
    assert bench.take(offer(**CANNOT, best_effort=True, **rules))["unenforced"] == [word]


def test_other_limits_that_cannot_be_enforced_hold_nothing():
    bench = Bench("[{id: a, prompt: x, max_turns: 3}]")
    lease = bench.take(offer(without=["max_turns"], best_effort=False))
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


def sandboxed(bench):
    bench.play()
    assert bench.state() == "succeeded"
    return {path for path, lease in bench.leases.items() if "confine" in lease}


def test_where_outsiders_start_a_run_prompts_and_steps_on_their_work_are_sandboxed():
    inside = {"change.first", "change.edit", "change.test"}
    assert (
        sandboxed(Bench(FLOW, origin=OUTSIDERS)) == {"triage", "check", "format", "sign"} | inside
    )


def test_no_other_run_has_a_sandbox_by_default():
    assert sandboxed(Bench(FLOW)) == set()


def test_a_step_held_for_the_default_sandbox_says_why():
    bench = Bench("[{id: a, prompt: x}]", origin=OUTSIDERS)
    (held,) = bench.next(offer(**CANNOT, best_effort=False))["wait"]["held"]
    assert "outsiders" in held["reason"]
