"""Each way to stop, at each moment: nothing survives, nothing starts, and the code is right."""

import json
import signal
import time
from itertools import product

import pytest

from runner.driver import lease_loop
from runner.driver.steps import step_context
from runner.process import spawn
from tests.rigs.baton import wait_until, workflow
from tests.rigs.repos import bare_origin, git, write

DEADLINES = ("own deadline", "enclosing deadline", "child file's deadline", "fan-out's deadline")
SIGNALS = ("SIGINT", "SIGTERM")
WAYS = (*DEADLINES, "budget", "end", "cancel", *SIGNALS)
MOMENTS = ("waiting", "worktree", "setup", "running", "pushing")
# A step's own clock starts when it is leased, so it cannot run out while the step waits.
CELLS = [cell for cell in product(WAYS, MOMENTS) if cell != ("own deadline", "waiting")]
# The exit status, and the status and code of a step that had begun.
EXPECTED = {
    **dict.fromkeys(DEADLINES, (1, "failed", "timeout")),
    "budget": (1, "cancelled", "budget_exceeded"),
    "end": (0, "cancelled", "cancelled"),
    "cancel": (1, "cancelled", "cancelled"),
    "SIGINT": (130, "pending", None),
    "SIGTERM": (143, "pending", None),
}
SPENDER = """
tools: {default: spender}
custom_tools:
  spender:
    command: |
      hold trigger; echo '{"tokens": 101}' > "$BATON_RESULT"
    tokens: true
"""
OUTSIDER = {"kind": "script", "machine": "m", "workspace": "w"}
OUTSIDER["can"] = {"labels": ["outside"], "only": ["trigger"], "tokens": True}


def busy(name):
    """A command that waits for the test, beside a daemon of its own."""
    return f"set -m; (sleep 600 &); hold {name}"


def inner_steps(way, moment, workers):
    at_work = moment in ("running", "pushing")
    victim = {"id": "victim", "needs": [], "workspace": "new"}
    victim["command"] = "mark victim; " + (busy("running") if at_work else ":")
    if way == "own deadline":
        victim["timeout"] = "1h"
    steps = [victim, {"id": "after", "needs": "victim", "command": "mark after"}]
    if moment == "waiting":  # for the only worker, or for a need
        steps.insert(0, {"id": "blocker", "command": busy("waiting")})
        victim["needs"] = ["blocker"] * (workers > 1)
    return steps


def trigger_step(way, workers):
    """With one worker the victim has it, so the trigger is a gate, or an outside driver's."""
    step = {"id": "trigger", "needs": []}
    if way == "end":
        action = {"command": "hold trigger"} if workers > 1 else {"approve": "Stop?"}
        return step | action | {"end": "enough"}
    return step | {"prompt": "Spend.", "requires": {"labels": ["outside"] * (workers == 1)}}


def flow_and_files(way, moment, workers):
    inner = {"steps": inner_steps(way, moment, workers)}
    outer = {"id": "outer", "needs": [], "workflow": inner}
    flow = {"inputs": {"items": ["number"]}, "steps": [outer]}
    files = {".baton/config.yaml": SPENDER, ".gitattributes": "slow filter=slow\n", "slow": "x\n"}
    if way == "child file's deadline":
        files |= workflow(as_yaml(inner | {"timeout": "1h"}), "child")
        outer["workflow"] = "child"
    elif way == "fan-out's deadline":
        outer |= {"timeout": "1h", "for_each": {"items": "inputs.items", "max_parallel": 1}}
    elif way == "enclosing deadline":
        outer["timeout"] = "1h"
    elif way in ("budget", "end"):
        flow |= (
            {"budget": {"tokens": 100}} if way == "budget" else {"ends": {"enough": "succeeded"}}
        )
        flow["steps"].append(trigger_step(way, workers))
    if moment == "setup":
        flow["setup"] = {"command": busy("setup")}
    if moment == "pushing":
        flow["steps"].insert(0, {"id": "first", "workspace": "new", "command": "touch made"})
        outer["needs"] = ["first"]
    later = {"id": "later", "needs": "outer", "workspace": "checkout", "command": "mark later"}
    flow["steps"].append(later)
    return as_yaml(flow), files


def as_yaml(mapping):
    return "".join(f"{key}: {json.dumps(value)}\n" for key, value in mapping.items())


def pull_the_trigger(baton, driver, way, workers):
    if way in DEADLINES:
        baton.skip_minutes(61)
    elif way in SIGNALS:
        driver.signal(getattr(signal, way))
    elif way == "cancel":
        assert baton("cancel", "last").status == 0
    elif workers > 1:
        baton.release("trigger")
    elif way == "end":
        assert baton("respond", "last", "trigger", "yes").status == 0
    else:
        lease = baton("next", "last", "--json", json.dumps({"driver": OUTSIDER})).data["lease"]
        report = {"driver": OUTSIDER, "outcome": "success", "tokens": 101}
        report |= {"attempt": lease["attempt"], "revision": lease["revision"]}
        assert baton("report", "last", "--json", json.dumps(report)).status == 0


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize(("way", "moment"), CELLS)
def test_a_stop_takes_effect_whatever_the_driver_is_doing(project, tmp_path, way, moment, workers):
    origin = bare_origin(tmp_path / "origin") if moment == "pushing" else None
    baton = project(*flow_and_files(way, moment, workers), origin)
    if moment == "worktree":
        git(baton.repo, "config", "filter.slow.smudge", "hold worktree; cat")
    if origin:
        write(origin, {"hooks/pre-receive": "#!/bin/sh\nhold pushing\n"})
    options = (f"--max-parallel={workers}", "--push" if origin else "--no-push")
    driver = baton.begin("--inputs", '{"items": [1, 2]}', *options, until=moment)
    if origin:
        baton.reach("running", driver)
    began = baton.marks
    assert began == ["victim"] * (moment in ("running", "pushing"))

    assert not began or baton.survivors(within=baton.home), "it is at work in its copy"
    pull_the_trigger(baton, driver, way, workers)
    if origin and way not in SIGNALS:
        # Only a signal stops a push of finished work. The step must not wait for it.
        wait_until(lambda: not baton.survivors(within=baton.home))
        baton.release("pushing")
    done = driver.finish()

    assert (baton.survivors(), baton.marks) == ([], began)
    exit_status, status, code = EXPECTED[way]
    scope = "outer[0]" if way == "fan-out's deadline" else "outer"
    begun = done.steps[f"{scope}.{'blocker' if moment == 'waiting' else 'victim'}"]
    assert (done.status, begun["status"], begun["code"]) == (exit_status, status, code)
    if moment == "waiting":
        unbegun = "pending" if way in SIGNALS else "skipped"
        assert done.steps[f"{scope}.victim"]["status"] == unbegun
    if way in DEADLINES[1:]:
        assert (done.steps["outer"]["outcome"], done.steps["outer"]["code"]) == ("timeout",) * 2
    if way == "budget":
        assert (done.data["failure"]["code"], done.data["tokens"]) == ("budget_exceeded", 101)
    if origin:
        pushed = git(origin, "for-each-ref", "refs/heads/baton/*/first/*")
        assert (bool(pushed), bool(done.data["unpushed"])) == (way not in SIGNALS, way in SIGNALS)
    if way == "SIGINT":
        for name in (moment, "running"):
            baton.release(name)
        resumed = baton.resume(*options)
        assert (resumed.status, resumed.data["unpushed"]) == (0, [])
        assert baton.marks == [*began, "victim", "after", "later"]


def test_waiting_for_a_worker_uses_none_of_a_steps_own_time(project):
    baton = project("""
        steps:
          - {id: blocker, command: hold blocker}
          - {id: patient, needs: [], timeout: 1h, command: "true"}
    """)
    driver = baton.begin("--max-parallel=1", until="blocker")
    baton.skip_minutes(61)
    baton.release("blocker")
    assert driver.finish().status == 0


def test_a_deadline_fires_by_the_real_clock_while_another_step_is_in_setup(project):
    baton = project("""
        setup: {command: hold setup}
        steps:
          - {id: slow, workspace: new, command: "true"}
          - {id: brief, needs: [], timeout: 300ms, command: sleep 600}
    """)
    driver = baton.begin(until="setup")
    wait_until(lambda: "[brief] failed: timeout" in driver.printed(2))
    baton.release("setup")
    steps = driver.finish().steps
    assert (steps["slow"]["outcome"], steps["brief"]["outcome"]) == ("success", "timeout")


def test_a_step_that_was_cancelled_during_setup_never_starts(project, monkeypatch):
    monkeypatch.setattr(lease_loop, "POLL_SECONDS", 600)
    baton = project("setup: {command: hold setup}\nsteps: [{id: a, workspace: new, command: mark}]")
    driver = baton.begin(until="setup")
    baton("cancel", "last")
    baton.release("setup")
    assert (driver.finish().status, baton.marks) == (1, [])


def test_cancelling_one_step_leaves_the_others_and_keeps_its_work(project):
    baton = project("""
        steps:
          - {id: a, workspace: new, command: echo half > work; hold a}
          - {id: b, needs: [], command: hold b}
    """)
    driver = baton.begin(until="a")
    baton("cancel", "last", "a")
    baton.release("b")
    steps = driver.finish().steps
    assert (steps["a"]["status"], steps["b"]["status"]) == ("cancelled", "succeeded")
    assert git(baton.repo, "show", f"{steps['a']['changes']['to']}:work") == "half"
    assert git(steps["a"]["worktree"], "show", "HEAD:work") == "half"


@pytest.mark.parametrize("second_signal", [False, True])
def test_a_step_that_ignores_sigterm_is_killed_after_its_grace_or_a_second_signal(
    project, monkeypatch, second_signal
):
    monkeypatch.setattr(spawn, "STOP_GRACE", 600 if second_signal else 0.2)
    monkeypatch.setattr(lease_loop, "DRAIN_SECONDS", 600)
    baton = project("""steps: [{id: a, command: "trap '' TERM; hold a"}]""")
    driver = baton.begin(until="a")
    driver.signal(signal.SIGINT)
    while second_signal and not driver.has_ended():
        driver.signal(signal.SIGINT)
        time.sleep(0.2)  # one that follows at once counts as the same signal
    assert (driver.finish().status, baton.survivors()) == (130, [])


@pytest.mark.parametrize(("way", "status"), [("own deadline", 1), ("SIGTERM", 143)])
def test_git_that_hangs_on_a_stopped_steps_work_is_given_up(project, monkeypatch, way, status):
    monkeypatch.setattr(lease_loop, "DRAIN_SECONDS", 0.2)
    body = "steps: [{id: a, workspace: new, timeout: 1h, command: echo x > slow}]"
    baton = project(body, {".gitattributes": "slow filter=slow\n"})
    git(baton.repo, "config", "filter.slow.clean", "hold commit; cat")
    driver = baton.begin(until="commit")
    pull_the_trigger(baton, driver, way, 1)
    assert (driver.finish().status, baton.survivors()) == (status, [])


def test_a_step_that_finished_before_a_signal_keeps_its_result(project):
    body = "steps: [{id: a, workspace: new, command: echo x > slow}, {id: b, needs: a, command: x}]"
    baton = project(body, {".gitattributes": "slow filter=slow\n"})
    git(baton.repo, "config", "filter.slow.clean", "hold commit; cat")
    driver = baton.begin(until="commit")
    driver.signal(signal.SIGHUP)
    baton.release("commit")
    done = driver.finish()
    assert (done.status, done.steps["a"]["status"]) == (129, "succeeded")
    assert done.steps["b"]["status"] == "pending"


def test_a_step_that_is_signalled_just_before_baton_is_put_back_not_failed(project, monkeypatch):
    monkeypatch.setattr(step_context, "_OWN_SIGNAL_GRACE", 600)
    baton = project("steps: [{id: a, command: exec hold a}]")
    driver = baton.begin(until="a")
    for step in baton.survivors():
        step.terminate()
    wait_until(lambda: not baton.survivors())
    driver.signal(signal.SIGTERM)
    assert driver.finish().steps["a"]["status"] == "pending"


@pytest.mark.parametrize("way", SIGNALS)
def test_a_signal_before_the_run_exists_leaves_no_git_behind(project, way):
    baton = project("steps: [{id: a, command: mark}]")
    write(baton.stage, {"bin/git": "#!/bin/sh\nhold git\n"})
    driver = baton.begin(until="git")
    pull_the_trigger(baton, driver, way, 1)
    assert (driver.finish().status, baton.survivors()) == (EXPECTED[way][0], [])
