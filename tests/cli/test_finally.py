"""On a laptop, `finally` runs once however the run stops, and `baton cancel` sees to it."""

import signal

import pytest

FINALLY = "finally: [{id: drop, command: mark drop}]\n"
HELD = "steps: [{id: a, command: 'mark a; hold a'}]\n"
GATED = "steps: [{id: ask, approve: Go}]\n"
# A tool that reports more tokens than the budget below has.
SPENDER = {
    ".baton/config.yaml": """
        tools: {default: spend}
        custom_tools: {spend: {command: ./spend, tokens: true}}
    """,
    "spend": "#!/bin/sh\necho '{\"tokens\": 500}' > $BATON_RESULT\n",
}
# The steps of each way to stop, the run's status and its failure's code.
ENDINGS = {
    "success": ("steps: [{id: a, command: 'true'}]\n", "succeeded", None),
    "failure": ("steps: [{id: a, command: 'false'}]\n", "failed", "command_failed"),
    "end": ("ends: {bad: failed}\nsteps: [{id: a, end: bad}]\n", "failed", "failed_end"),
    "timeout": ("timeout: 1s\nsteps: [{id: a, command: hold a}]\n", "failed", "timeout"),
    "budget": (
        "budget: {tokens: 100}\nsteps: [{id: a, prompt: Hi}]\n",
        "failed",
        "budget_exceeded",
    ),
}


def ending_of(done):
    return done.data["status"], done.data["failure"] and done.data["failure"]["code"]


@pytest.mark.parametrize("ending", ENDINGS)
def test_it_runs_once_however_the_run_ends(project, ending):
    steps, status, code = ENDINGS[ending]
    baton = project(steps + FINALLY, SPENDER)
    done = baton.run()
    assert (done.status, *ending_of(done)) == (int(status == "failed"), status, code)
    assert (baton.resume().status, baton.marks) == (done.status, ["drop"])


def test_a_live_driver_runs_it_after_a_cancel_and_a_second_cancel_stops_it(project):
    baton = project(HELD + "finally: [{id: drop, command: 'mark drop; hold drop'}]")
    process = baton.begin(until="a")
    assert "The driver that is at work runs its `finally`" in baton("cancel", "last").out
    baton.reach("drop", process)
    assert "was cancelled, and its finally steps are running" in baton("status", "last").out
    assert "baton retry" in baton("cancel", "last").out
    done = process.finish()
    assert (done.status, done.data["stopped_in_finally"]) == (1, ["finally.drop"])
    assert (baton.marks, baton.survivors()) == (["a", "drop"], [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_with_no_driver_cancel_runs_it_after_the_steps_are_gone(project, number):
    is_gone = "n=$(cat $BATON_RUN_DIR/pid) && ! grep -qs '^State:.[RS]' /proc/$n/status"
    steps = HELD.replace("mark a;", "echo $$ > $BATON_RUN_DIR/pid; mark a;")
    baton = project(steps + f'finally: [{{id: drop, command: "{is_gone} && mark drop"}}]')
    process = baton.begin(until="a")
    process.signal(number)
    process.finish()
    assert "# or end it, and run its finally" in baton("status", "last").out
    done = baton("cancel", "last", "--json")
    assert (done.status, done.data["left_in_finally"], baton.marks) == (0, [], ["a", "drop"])
    assert baton("cancel", "last").status == 0
    assert baton("status", "last", "--json").data["status"] == "cancelled"
    assert baton.marks == ["a", "drop"]


def test_cancel_says_what_it_could_not_run_and_clean_waits_for_that(project):
    baton = project(GATED + "finally: [{id: drop, command: mark drop, requires: {labels: [db]}}]")
    run = baton.run().data["run"]
    said = baton("cancel", run).out
    assert "Left to run: finally.drop. It needs the label db." in said
    assert f"Its `finally` is left. Wait for that, or run `baton resume {run}`" in (
        baton("clean", run).err
    )
    assert "waiting (cancelled, finally is left)" in baton("runs").out
    assert (baton.resume("--labels", "db").status, baton.marks) == (1, ["drop"])
    assert baton("clean", run).status == 0


def test_cancel_leaves_it_to_an_outside_driver(project):
    baton = project(HELD + FINALLY)
    run = baton("start", "flow").data["run"]
    ask = '{"driver": {"kind": "far", "machine": "m", "workspace": "w", "can": {}}}'
    assert baton("next", run, "--json", ask).data["lease"]["step"] == "a"
    assert "left for the run's outside driver" in baton("cancel", run).out
    assert baton("next", run, "--json", ask).data["lease"]["step"] == "finally.drop"
    assert baton.marks == []


@pytest.mark.parametrize("command", ["resume", "cancel"])
def test_a_killed_teardown_is_finished_by_the_next_command(project, command):
    steps = "{id: one, command: mark one}, {id: two, needs: one, command: 'hold two; mark two'}"
    baton = project(ENDINGS["failure"][0] + f"finally: [{steps}]")
    process = baton.begin(until="two")
    process.signal(signal.SIGKILL)
    process.finish()
    process = baton.fork(command, "last")
    baton.reach("two", process)
    baton.release("two")
    assert (process.finish().status, baton.marks) == (int(command == "resume"), ["one", "two"])
    assert baton("status", "last", "--json").data["status"] == "failed"
