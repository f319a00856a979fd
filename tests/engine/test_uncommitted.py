"""A step whose work could not be committed keeps its pass, and its next lease only commits."""

import pytest

from tests.engine.harness import BASE, Harness

FAILURE = {"code": "commit_failed", "message": "No signature."}


def failing_to_commit(outcome="failed", **fields):
    look = {"workspace": "checkout", "command": "x"}
    edit = {"id": "edit", "needs": "list", "workspace": "new", "command": "x", **fields}
    harness = Harness([{"id": "list", **look}, edit, {"id": "use", "needs": "edit", **look}])
    harness.report(harness.take(), outputs=[1])
    lease = harness.take()
    work = {"attempt": lease["attempt"], "from": BASE}
    report = {"uncommitted": work, "outputs": {"n": 7}, "changes": None}
    harness.report(
        lease, outcome, **report, **({"failure": FAILURE} if outcome == "failed" else {})
    )
    return harness, lease, {"work": work, "outputs": {"n": 7}}


@pytest.mark.parametrize("fields", [{}, {"once": True}, {"for_each": "steps.list.outputs"}])
@pytest.mark.parametrize("outcome", ["failed", "released"])
def test_lease_after_a_failed_commit_only_commits(fields, outcome):
    harness, first, expected = failing_to_commit(outcome, **fields)
    if outcome == "failed":
        harness.retry()
    lease = harness.take()
    assert (lease["commitOnly"], lease["workspace"]) == (expected, first["workspace"])
    harness.report(lease, outputs={"n": 7})
    harness.play()
    assert (harness.state(), harness[first["step"]].uncommitted) == ("succeeded", None)
    assert {number for _, number in harness.run.nodes} == {1}


def test_retry_starts_a_new_pass_when_the_commit_only_attempt_fails():
    harness, _, _ = failing_to_commit()
    harness.retry()
    harness.report(harness.take(), "failed")
    assert harness["edit"].outputs is None
    harness.retry()
    lease = harness.take()
    assert (lease["pass"], "commitOnly" in lease) == (2, False)
