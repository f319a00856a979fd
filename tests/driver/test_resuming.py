"""Timeouts, token budgets and `once` across a signal, a crash and a retry."""

import signal

import pytest

from tests.rigs.repos import git

TOOLS = {
    ".baton/config.yaml": """
        tools: {default: counted, silent: silent, uncounted: uncounted}
        custom_tools:
          counted:
            command: |
              echo '{"tokens": 60, "outputs": {"done": true}}' > "$BATON_RESULT"
              echo $BATON_ATTEMPT >> notes; hold $(cat)
            tokens: true
          silent: {command: 'echo {} > "$BATON_RESULT"', tokens: true}
          uncounted: {command: mark}
    """
}


def stop(driver, number=signal.SIGTERM):
    driver.signal(number)
    return driver.finish()


def resume_until(baton, hold):
    driver = baton.fork("resume", "last", "--json")
    baton.reach(hold, driver)
    return driver


@pytest.mark.parametrize("limit", ["timeout: 1h\nsteps: [{", "steps: [{timeout: 1h, "])
def test_timeout_counts_only_driven_time_and_retry_resets_it(project, limit):
    baton = project(limit + "id: a, command: hold a}]")
    driver = baton.begin(until="a")
    baton.skip_minutes(40)
    assert stop(driver).status == 143
    baton.skip_minutes(600)
    driver = resume_until(baton, "a")
    baton.skip_minutes(21)
    assert driver.finish().steps["a"]["code"] == "timeout"

    baton("retry", "last")
    driver = resume_until(baton, "a")
    baton.skip_minutes(50)
    baton.release("a")
    assert driver.finish().status == 0


def test_budget_counts_an_interrupted_attempt_and_retry_resets_it(project):
    body = "steps: [{id: a, workspace: new, prompt: a, budget: {tokens: 100}}]"
    baton = project(body, TOOLS)
    assert stop(baton.begin(until="a")).data["tokens"] == 60
    baton.release("a")
    done = baton.resume()
    assert (done.status, done.steps["a"]["code"]) == (1, "budget_exceeded")
    notes = git(baton.repo, "show", f"{done.steps['a']['changes']['to']}:notes")
    assert len(notes.split()) == 2, "the second attempt goes on from the first one's edits"

    baton("retry", "last")
    done = baton.resume()
    assert (done.status, done.data["tokens"]) == (0, 180)


def test_step_that_exhausts_a_shared_budget_as_it_finishes_keeps_its_result(project):
    body = """
        budget: {tokens: 50}
        steps: [{id: a, workspace: new, prompt: a}, {id: b, needs: a, prompt: a}]
    """
    baton = project(body, TOOLS)
    baton.release("a")
    done = baton.run()
    assert (done.data["failure"]["code"], done.data["tokens"]) == ("budget_exceeded", 60)
    assert (done.steps["a"]["outputs"], done.steps["a"]["status"]) == ({"done": True}, "succeeded")
    assert done.steps["b"]["status"] == "skipped"


def test_budget_fails_or_holds_prompts_whose_tokens_are_not_counted(project):
    body = """
        budget: {tokens: 50}
        steps: [{id: a, prompt: a, agent: silent}, {id: b, needs: [], prompt: b, agent: uncounted}]
    """
    done = project(body, TOOLS).run()
    assert (done.status, done.steps["a"]["code"]) == (3, "budget_unmeasured")
    assert [held["missing"] for held in done.data["held"]] == [["tokens"]]


def test_resume_after_a_kill_stops_orphans_and_reruns_only_unreported_steps(project):
    baton = project("""
        timeout: 1h
        steps:
          - {id: a, workspace: new, command: mark a; touch a}
          - id: b
            needs: a
            workspace: new
            command: test ! -e b; mark b; touch b; set -m; (sleep 600 &); hold b
    """)
    driver = baton.begin(until="b")
    assert baton.resume().error["code"] == "driver_running"
    assert baton("status", "last", "--json").data["status"] == "running"
    stop(driver, signal.SIGKILL)
    orphans = set(baton.survivors())
    assert orphans
    baton.skip_minutes(600)
    assert baton("status", "last", "--json").data["status"] == "waiting"

    driver = resume_until(baton, "b")
    assert orphans.isdisjoint(baton.survivors())
    baton.release("b")
    done = driver.finish()
    assert (done.status, baton.marks, baton.survivors()) == (0, ["a", "b", "b"], [])
    changes = done.steps["b"]["changes"]
    assert git(baton.repo, "diff", "--name-only", changes["from"], changes["to"]) == "b"


def test_cancel_stops_the_orphans_of_a_killed_driver(project):
    baton = project("steps: [{id: a, command: hold a}]")
    stop(baton.begin(until="a"), signal.SIGKILL)
    assert baton.survivors()
    assert (baton("cancel", "last").status, baton.survivors()) == (0, [])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_interrupted_once_step_reruns_only_when_retry_names_it(project, number):
    baton = project("steps: [{id: a, once: true, command: mark a; hold a}]")
    stop(baton.begin(until="a"), number)
    done = baton.resume()
    assert (done.status, done.steps["a"]["code"]) == (1, "interrupted")
    baton.release("a")
    baton("retry", "last")
    assert (baton.resume().status, baton.marks) == (1, ["a"])
    baton("retry", "last", "a")
    assert (baton.resume().status, baton.marks) == (0, ["a", "a"])


def test_once_step_interrupted_during_setup_runs_on_resume(project):
    baton = project("""
        setup: {command: hold setup}
        steps: [{id: a, once: true, workspace: new, command: mark a}]
    """)
    stop(baton.begin(until="setup"))
    baton.release("setup")
    assert (baton.resume().status, baton.marks) == (0, ["a"])


def test_retry_of_a_running_step_waits_for_the_previous_pass_to_exit(project):
    baton = project("""
        steps:
          - id: a
            command: |
              mark $BATON_PASS; test $BATON_PASS = 1 || exit 0
              trap 'sleep 0.3; mark gone' TERM; hold a
    """)
    driver = baton.begin(until="a")
    baton("retry", "last", "a")
    assert (driver.finish().status, baton.marks, baton.survivors()) == (0, ["1", "gone", "2"], [])
