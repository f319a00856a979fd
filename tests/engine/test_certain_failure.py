"""Predicting that a run which waits at a gate can no longer succeed."""

import pytest

from runner.engine.summary import find_certain_failure
from tests.engine.harness import Harness

TEST = "{id: test, command: x%s}"
ASK = "{id: ask, needs: [], approve: m}"


def flow(*more, test="", keys=""):
    return f"{{{keys} steps: [{', '.join([TEST % test, ASK, *more])}]}}"


LOOP = "loop: {back_to: test, max_iterations: 2}"
READS = "if: \"steps.test.outcome == 'failed'\""


@pytest.mark.parametrize(
    ("workflow", "cause"),
    [
        (flow(), "test"),
        (flow(f"{{id: b, needs: [test, ask], {READS}, command: x}}"), "test"),
        (flow(test=", allow_failure: true"), None),
        (flow(test=", continue_on_failure: true"), None),
        (flow("{id: b, needs: ask, end: ok}", keys="ends: {ok: succeeded},"), None),
        (flow("{id: b, needs: ask, end: bad}", keys="ends: {bad: failed},"), "test"),
        (flow("{id: b, needs: [ask, test], end: ok}", keys="ends: {ok: succeeded},"), "test"),
        (flow(f"{{id: b, needs: [ask, test], {READS}, command: x, {LOOP}}}"), None),
        (flow(f"{{id: b, needs: [ask, test], command: x, {LOOP}}}"), "test"),
        (flow(keys="loop: {max_iterations: 2},"), None),
        (flow(keys="loop: {max_iterations: 1},"), "test"),
        (f"[{{id: a, workflow: {flow()}}}]", "a.test"),
        (f"[{{id: a, workflow: {flow()}, allow_failure: true}}]", None),
    ],
)
def test_failure_is_certain_unless_a_loop_end_or_tolerance_can_avoid_it(workflow, cause):
    harness = Harness(workflow)
    harness.play(failing=["test", "a.test"])
    assert harness.run.gates
    found = find_certain_failure(harness.run.root)
    assert (found and found.path) == cause
