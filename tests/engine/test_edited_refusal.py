"""A history that opens a workflow step after its approval was refused."""

from runner.engine.audit import find_violations
from runner.engine.states import Status
from tests.engine.harness import Harness


def test_it_is_found_by_the_audit_and_crashes_nothing():
    harness = Harness("""
    - {id: a, approve: {message: Go, required: true}, workflow: {steps: [{id: b, command: x}]}}
    - {id: c, needs: [], command: x}
    """)
    harness.respond("a", "no")
    harness.do(lambda run: run.update(run.latest["a"], status=Status.PENDING))
    harness = Harness.of(harness.lines)
    harness.next()
    assert 'step "a" goes on after its approval was refused' in find_violations(harness.run)
