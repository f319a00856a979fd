"""With `finally`, what a command leaves running serves later steps, and never outlives Baton."""

import signal

import pytest

# The service prints without pause, so it dies if nobody reads its output.
START = 'while echo tick; do sleep 0.01; done & echo $! > "$BATON_RUN_DIR/pid"'
IS_UP = 'sleep 0.1; grep -qs "^State:.[RS]" /proc/$(cat "$BATON_RUN_DIR/pid")/status'
LAST = f"finally: [{{id: stop, command: '{IS_UP}; mark torn'}}]"


def flow(start="", use="", last=LAST):
    return f"""
        steps:
          - {{id: start, command: '{START}', {start}}}
          - {{id: use, needs: start, command: '{IS_UP}; mark used', {use}}}
        {last}
    """


def test_a_service_lasts_through_the_teardown_and_no_longer(project):
    baton = project(flow())
    done = baton.run()
    assert (done.status, baton.marks, baton.survivors()) == (0, ["used", "torn"], [])
    assert 'Stopped the processes that "start" left running.' in done.err


@pytest.mark.parametrize(
    ("body", "fix"),
    [
        (flow(last=""), "give the workflow a `finally`"),
        (flow(start="workspace: new"), "give the step `workspace: checkout`"),
    ],
)
def test_otherwise_it_ends_with_its_step_whose_log_says_how_to_keep_it(project, body, fix):
    baton = project(body)
    done = baton.run()
    assert (done.steps["use"]["code"], baton.marks) == ("command_failed", [])
    assert fix in baton("logs", "last", "start").out


def test_a_driver_that_leaves_at_a_gate_stops_it_and_warns(project):
    baton = project(flow(use="approve: Go"))
    done = baton.run()
    assert (done.data["status"], baton.survivors()) == ("waiting", [])
    assert "end with this driver" in done.err


def test_a_killed_drivers_service_is_stopped_by_the_next(project):
    quiet = flow(use="timeout: 1h").replace("echo tick", "true")
    baton = project(quiet.replace("mark used", "hold use"))
    process = baton.begin(until="use")
    process.signal(signal.SIGKILL)
    process.finish()
    assert baton.survivors()
    assert baton.resume().steps["use"]["code"] == "command_failed"
    assert baton.survivors() == []


def test_only_so_many_steps_keep_theirs(project, monkeypatch):
    monkeypatch.setattr("runner.driver.steps.services.MAX_STEPS", 0)
    baton = project(flow())
    assert "which is the limit" in baton.run().err and baton.marks == []


def test_a_new_pass_replaces_the_service_of_the_last(project):
    check = f"if test $BATON_PASS = 2 && {{ {IS_UP}; }}; then exit 1; fi; "
    again = "loop: {back_to: start, max_iterations: 2, while: length(steps.use.passes) < 2}"
    baton = project(flow(use=again).replace(START, check + START))
    assert (baton.run().status, baton.marks) == (0, ["used", "used", "torn"])
