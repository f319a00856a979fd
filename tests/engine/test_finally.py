"""`finally` runs once, after the other steps have stopped, and leaves their outcome alone."""

import pytest

from runner.engine.audit import find_violations
from tests.engine.harness import DRIVER, Harness, make_driver, raises_code

FLOW = """
    timeout: 1h
    budget: {tokens: 100}
    ends: {over: succeeded}
    outputs: {dropped: steps.drop.outputs.n}
    steps:
      - {id: work, prompt: x, output: {stop: boolean}}
      - {id: stop, needs: work, if: steps.work.outputs.stop, end: over}
      - {id: ask, needs: work, approve: {message: Go, required: true}}
    finally:
      - {id: drop, command: x}
      - {id: tell, needs: drop, command: x}
"""


def succeed(harness):
    harness.report("work", outputs={"stop": False}, tokens=1)
    harness.respond("ask", "yes")


STOPS = {
    "succeeded": succeed,
    "succeeded ": lambda harness: harness.report("work", outputs={"stop": True}, tokens=1),
    "failed:tool_failed": lambda harness: harness.report("work", "failed"),
    "failed:timeout": lambda harness: harness.wait(3601),
    "failed:budget_exceeded": lambda h: h.report("work", outputs={"stop": False}, tokens=101),
    "cancelled:cancelled": lambda harness: harness.cancel(),
}


def stopped(outcome, driver=DRIVER):
    harness = Harness(FLOW)
    assert harness.take_all(driver) == ["work"]
    STOPS[outcome](harness)
    assert harness.state() == "running"
    return harness


@pytest.mark.parametrize("outcome", STOPS)
def test_it_runs_once_after_every_kind_of_stop(outcome):
    harness = stopped(outcome)
    assert not list(find_violations(harness.run))
    assert harness.play(outputs={"n": 2}) == ["finally.drop", "finally.tell"]
    assert (harness.state(), harness[""].outputs) == (outcome.strip(), {"dropped": 2})
    done = harness.next()["done"]
    assert "finally" not in done and done["outputs"] == {"dropped": 2}


def test_its_failure_is_listed_and_a_retry_repeats_only_it():
    harness = stopped("succeeded ")
    assert harness.play(failing=["finally.drop"]) == ["finally.drop"]
    done = harness.next()["done"]
    assert (done["outcome"], done["end"]) == ("succeeded", "over")
    assert [(each["id"], each["outcome"]) for each in done["finally"]] == [("drop", "failed")]
    assert harness.retry() == ["finally.drop"]
    assert harness.play() == ["finally.drop", "finally.tell"]
    assert (harness.state(), harness[""].end) == ("succeeded", "over")


def test_it_has_ten_minutes_whatever_the_run_had():
    harness = stopped("failed:timeout")
    harness.take()
    harness.wait(599)
    assert harness.state("finally.drop") == "leased"
    harness.wait(2)
    assert harness.state("finally.drop", "finally.tell") == "failed:timeout skipped"
    assert harness[""].failure["message"] == "The timeout of the run, 1h, has passed."


def test_a_cancel_during_it_stops_it_and_the_run():
    harness = stopped("failed:tool_failed")
    harness.take()
    harness.cancel()
    assert harness.state("", "finally.drop") == "cancelled:cancelled cancelled:cancelled"
    assert harness.summary()["stopped_in_finally"] == ["finally.drop"]


def test_a_retry_waits_for_it_and_then_makes_it_due_again():
    harness = stopped("failed:tool_failed")
    with raises_code("invalid_state", "has not finished its `finally`"):
        harness.retry()
    harness.play()
    assert harness.retry() == ["work"]
    assert harness.take_all() == ["work"]
    succeed(harness)
    assert harness.play() == ["finally.drop", "finally.tell"]
    assert harness.state() == "succeeded"


def test_it_waits_until_the_stopped_steps_have_exited():
    own = make_driver()._replace(identity={"kind": "local", "machine": "m1", "workspace": "/"})
    harness = stopped("cancelled:cancelled", own)
    assert harness.take_all(own) == []
    harness.report("work", "released", own)
    assert harness.take_all(own) == ["finally.drop"]


def test_it_is_no_part_of_a_round_or_of_the_files_worktree():
    harness = Harness("""
        workspace: new
        loop: {max_iterations: 2}
        steps: [{id: work, prompt: x}]
        finally: [{id: drop, command: x}]
    """)
    assert harness.play() == ["work", "work", "finally.drop"]
    assert harness.leases["work"]["workspace"]["branch"].endswith("/_run")
    assert harness.leases["finally.drop"]["workspace"]["mode"] == "checkout"
    assert harness.state() == "failed:loop_exhausted"


@pytest.mark.parametrize(
    ("only", "runs_it"), [("ask", True), ("finally", True), ("nothing", False)]
)
def test_a_driver_that_takes_no_other_step_does_not_take_it(only, runs_it):
    harness = stopped("failed:tool_failed")
    assert harness.take_all(make_driver(can={"only": [only]})) == ["finally.drop"] * runs_it
