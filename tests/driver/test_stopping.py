"""Every cause of a stop, in every phase: no process survives, no step starts, the code is right."""

import json
import signal
import time
from itertools import product

import pytest

from runner.driver import lease_loop
from runner.driver.steps import environment
from runner.process import supervise
from tests.rigs.baton import wait_until, workflow
from tests.rigs.repos import bare_origin, git, write

DEADLINES = ("own deadline", "enclosing deadline", "child file's deadline", "fan-out's deadline")
SIGNALS = ("SIGINT", "SIGTERM")
CAUSES = (*DEADLINES, "budget", "end", "cancel", *SIGNALS)
PHASES = ("waiting", "worktree", "setup", "running", "pushing")
# A step's timeout starts when it is leased, so it cannot expire while the step waits.
CASES = [cell for cell in product(CAUSES, PHASES) if cell != ("own deadline", "waiting")]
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
EXTERNAL_DRIVER = {"kind": "script", "machine": "m", "workspace": "w"}
EXTERNAL_DRIVER["can"] = {"labels": ["outside"], "only": ["trigger"], "tokens": True}


def busy(name):
    """Return a command that starts a daemon, then waits until the test releases it."""
    return f"set -m; (sleep 600 &); hold {name}"


def inner_steps(cause, phase, workers):
    is_running = phase in ("running", "pushing")
    victim = {"id": "victim", "needs": [], "workspace": "new"}
    victim["command"] = "mark victim; " + (busy("running") if is_running else ":")
    if cause == "own deadline":
        victim["timeout"] = "1h"
    steps = [victim, {"id": "after", "needs": "victim", "command": "mark after"}]
    if phase == "waiting":  # for the only worker, or for a need
        steps.insert(0, {"id": "blocker", "command": busy("waiting")})
        victim["needs"] = ["blocker"] * (workers > 1)
    return steps


def trigger_step(cause, workers):
    """Return the step that causes the stop. With one worker, it must not need that worker."""
    step = {"id": "trigger", "needs": []}
    if cause == "end":
        action = {"command": "hold trigger"} if workers > 1 else {"approve": "Stop?"}
        return step | action | {"end": "enough"}
    return step | {"prompt": "Spend.", "requires": {"labels": ["outside"] * (workers == 1)}}


def flow_and_files(cause, phase, workers):
    inner = {"steps": inner_steps(cause, phase, workers)}
    outer = {"id": "outer", "needs": [], "workflow": inner}
    flow = {"inputs": {"items": ["number"]}, "steps": [outer]}
    files = {".baton/config.yaml": SPENDER, ".gitattributes": "slow filter=slow\n", "slow": "x\n"}
    if cause == "child file's deadline":
        files |= workflow(as_yaml(inner | {"timeout": "1h"}), "child")
        outer["workflow"] = "child"
    elif cause == "fan-out's deadline":
        outer |= {"timeout": "1h", "for_each": {"items": "inputs.items", "max_parallel": 1}}
    elif cause == "enclosing deadline":
        outer["timeout"] = "1h"
    elif cause in ("budget", "end"):
        flow |= (
            {"budget": {"tokens": 100}} if cause == "budget" else {"ends": {"enough": "succeeded"}}
        )
        flow["steps"].append(trigger_step(cause, workers))
    if phase == "setup":
        flow["setup"] = {"command": busy("setup")}
    if phase == "pushing":
        flow["steps"].insert(0, {"id": "first", "workspace": "new", "command": "touch made"})
        outer["needs"] = ["first"]
    later = {"id": "later", "needs": "outer", "workspace": "checkout", "command": "mark later"}
    flow["steps"].append(later)
    return as_yaml(flow), files


def as_yaml(mapping):
    return "".join(f"{key}: {json.dumps(value)}\n" for key, value in mapping.items())


def trigger_stop(baton, driver, cause, workers):
    if cause in DEADLINES:
        baton.skip_minutes(61)
    elif cause in SIGNALS:
        driver.signal(getattr(signal, cause))
    elif cause == "cancel":
        assert baton("cancel", "last").status == 0
    elif workers > 1:
        baton.release("trigger")
    elif cause == "end":
        assert baton("respond", "last", "trigger", "yes").status == 0
    else:
        lease = baton("next", "last", "--json", json.dumps({"driver": EXTERNAL_DRIVER})).data[
            "lease"
        ]
        report = {"driver": EXTERNAL_DRIVER, "outcome": "success", "tokens": 101}
        report |= {"attempt": lease["attempt"], "revision": lease["revision"]}
        assert baton("report", "last", "--json", json.dumps(report)).status == 0


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize(("cause", "phase"), CASES)
def test_stop_takes_effect_in_every_phase_of_a_step(project, tmp_path, cause, phase, workers):
    origin = bare_origin(tmp_path / "origin") if phase == "pushing" else None
    baton = project(*flow_and_files(cause, phase, workers), origin)
    if phase == "worktree":
        git(baton.repo, "config", "filter.slow.smudge", "hold worktree; cat")
    if origin:
        write(origin, {"hooks/pre-receive": "#!/bin/sh\nhold pushing\n"})
    options = (f"--max-parallel={workers}", "--push" if origin else "--no-push")
    driver = baton.begin("--inputs", '{"items": [1, 2]}', *options, until=phase)
    if origin:
        baton.reach("running", driver)
    marks_before = baton.marks
    assert marks_before == ["victim"] * (phase in ("running", "pushing"))

    assert not marks_before or baton.survivors(within=baton.home), "it is running in its worktree"
    trigger_stop(baton, driver, cause, workers)
    if origin and cause not in SIGNALS:
        # Only a signal stops a push of finished work. The step must not wait for it.
        wait_until(lambda: not baton.survivors(within=baton.home))
        baton.release("pushing")
    done = driver.finish()

    assert (baton.survivors(), baton.marks) == ([], marks_before)
    exit_status, status, code = EXPECTED[cause]
    scope = "outer[0]" if cause == "fan-out's deadline" else "outer"
    started = done.steps[f"{scope}.{'blocker' if phase == 'waiting' else 'victim'}"]
    assert (done.status, started["status"], started["code"]) == (exit_status, status, code)
    if phase == "waiting":
        not_started = "pending" if cause in SIGNALS else "skipped"
        assert done.steps[f"{scope}.victim"]["status"] == not_started
    if cause in DEADLINES[1:]:
        assert (done.steps["outer"]["outcome"], done.steps["outer"]["code"]) == ("timeout",) * 2
    if cause == "budget":
        assert (done.data["failure"]["code"], done.data["tokens"]) == ("budget_exceeded", 101)
    if origin:
        pushed = git(origin, "for-each-ref", "refs/heads/baton/*/first/*")
        assert (bool(pushed), bool(done.data["unpushed"])) == (
            cause not in SIGNALS,
            cause in SIGNALS,
        )
    if cause == "SIGINT":
        for name in (phase, "running"):
            baton.release(name)
        resumed = baton.resume(*options)
        assert (resumed.status, resumed.data["unpushed"]) == (0, [])
        assert baton.marks == [*marks_before, "victim", "after", "later"]


def test_waiting_for_a_worker_does_not_count_toward_a_steps_timeout(project):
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
    monkeypatch.setattr(supervise, "STOP_GRACE", 600 if second_signal else 0.2)
    monkeypatch.setattr(lease_loop, "DRAIN_SECONDS", 600)
    baton = project("""steps: [{id: a, command: "trap '' TERM; hold a"}]""")
    driver = baton.begin(until="a")
    driver.signal(signal.SIGINT)
    while second_signal and not driver.has_ended():
        driver.signal(signal.SIGINT)
        time.sleep(0.2)  # signals in quick succession count as one
    assert (driver.finish().status, baton.survivors()) == (130, [])


@pytest.mark.parametrize(("cause", "status"), [("own deadline", 1), ("SIGTERM", 143)])
def test_hung_commit_of_a_stopped_step_is_abandoned(project, monkeypatch, cause, status):
    monkeypatch.setattr(lease_loop, "DRAIN_SECONDS", 0.2)
    body = "steps: [{id: a, workspace: new, timeout: 1h, command: echo x > slow}]"
    baton = project(body, {".gitattributes": "slow filter=slow\n"})
    git(baton.repo, "config", "filter.slow.clean", "hold commit; cat")
    driver = baton.begin(until="commit")
    trigger_stop(baton, driver, cause, 1)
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


def test_step_signalled_just_before_baton_stays_pending(project, monkeypatch):
    monkeypatch.setattr(environment, "_OWN_SIGNAL_GRACE", 600)
    baton = project("steps: [{id: a, command: exec hold a}]")
    driver = baton.begin(until="a")
    for step in baton.survivors():
        step.terminate()
    wait_until(lambda: not baton.survivors())
    driver.signal(signal.SIGTERM)
    assert driver.finish().steps["a"]["status"] == "pending"


@pytest.mark.parametrize("cause", SIGNALS)
def test_signal_before_the_run_exists_leaves_no_git_process(project, cause):
    baton = project("steps: [{id: a, command: mark}]")
    write(baton.stage, {"bin/git": "#!/bin/sh\nhold git\n"})
    driver = baton.begin(until="git")
    trigger_stop(baton, driver, cause, 1)
    assert (driver.finish().status, baton.survivors()) == (EXPECTED[cause][0], [])
