"""A step whose work could not be committed keeps its pass, and its next lease only commits."""

import pytest

from tests.engine.harness import BASE, Bench

FAILURE = {"code": "commit_failed", "message": "No signature."}


def failing_to_commit(outcome="failed", **fields):
    look = {"workspace": "checkout", "command": "x"}
    edit = {"id": "edit", "needs": "list", "workspace": "new", "command": "x", **fields}
    bench = Bench([{"id": "list", **look}, edit, {"id": "use", "needs": "edit", **look}])
    bench.report(bench.take(), outputs=[1])
    lease = bench.take()
    work = {"attempt": lease["attempt"], "from": BASE}
    report = {"uncommitted": work, "outputs": {"n": 7}, "changes": None}
    bench.report(lease, outcome, **report, **({"failure": FAILURE} if outcome == "failed" else {}))
    return bench, lease, {"work": work, "outputs": {"n": 7}}


@pytest.mark.parametrize("fields", [{}, {"once": True}, {"for_each": "steps.list.outputs"}])
@pytest.mark.parametrize("outcome", ["failed", "released"])
def test_the_next_lease_only_commits(fields, outcome):
    bench, first, expected = failing_to_commit(outcome, **fields)
    if outcome == "failed":
        bench.retry()
    lease = bench.take()
    assert (lease["commitOnly"], lease["workspace"]) == (expected, first["workspace"])
    bench.report(lease, outputs={"n": 7})
    bench.play()
    assert (bench.state(), bench[first["step"]].uncommitted) == ("succeeded", None)
    assert {number for _, number in bench.run.nodes} == {1}


def test_a_step_that_ran_again_and_failed_begins_a_new_pass():
    bench, _, _ = failing_to_commit()
    bench.retry()
    bench.report(bench.take(), "failed")
    assert bench["edit"].outputs is None
    bench.retry()
    lease = bench.take()
    assert (lease["pass"], "commitOnly" in lease) == (2, False)
