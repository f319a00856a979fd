"""Which runs that wait at a gate can no longer succeed."""

import pytest

from runner.engine.certain_failure import sure_failure
from tests.engine.harness import Bench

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
def test_a_failed_step_dooms_the_run_unless_something_can_still_lift_it(workflow, cause):
    bench = Bench(workflow)
    bench.play(failing=["test", "a.test"])
    assert bench.run.gates
    found = sure_failure(bench.run.root)
    assert (found and found.path) == cause
