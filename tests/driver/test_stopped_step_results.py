"""Later steps see the commits, the session and the log of a step that was stopped."""

import json
import signal

import pytest

from tests.rigs.baton import wait_until

# Runs the first line of its prompt, and prints "last words" only on SIGTERM.
TOOL = """#!/bin/sh
    echo '{"tokens": 1}' > "$BATON_RESULT"; echo "$BATON_STEP" >> "$BATON_SESSION_DIR/steps"
    trap 'echo last words; echo late > late; mark gone; exit 1' TERM
    read -r line; eval "$line" 2> /dev/null & wait $! 2> /dev/null
"""
FILES = {
    ".baton/config.yaml": "{tools: {default: t}, custom_tools: {t: {command: ./t, tokens: true}}}",
    "t": TOOL,
}
SLOW = "prompt: touch early; hold slow"


def stop(baton, process, how, step):
    if how == "timeout":
        baton.skip_minutes(61)
    else:
        assert baton(how, "last", step).status == 0
    return process.finish().steps


@pytest.mark.parametrize("how", ["timeout", "cancel"])
def test_dependent_of_a_stopped_step_gets_its_work_session_and_log(project, how):
    body = f"""
        steps:
          - {{id: slow, workspace: new, timeout: 1h, {SLOW}}}
          - id: mend
            needs: slow
            if: steps.slow.outcome != 'success' && steps.slow.log && steps.slow.changes
            workspace: new
            session: {{from: slow}}
            prompt: mark $(ls early late) {{{{ steps.slow.log }}}}
    """
    baton = project(body, FILES)
    steps = stop(baton, baton.begin(until="slow"), how, "slow")
    assert baton.marks == ["gone", "early late last words"]
    assert steps["mend"]["session"]["how"] == "resumed"


def test_timed_out_fan_out_passes_on_the_work_and_logs_of_its_items(project):
    body = f"""
        steps:
          - {{id: list, command: "echo [1]"}}
          - id: each
            needs: list
            for_each: steps.list.outputs
            workspace: new
            timeout: 1h
            allow_failure: true
            workflow: {{steps: [{{id: slow, {SLOW}}}]}}
          - id: look
            needs: each
            workspace: read-only
            env: {{LOG: "{{{{ steps.each.log }}}}", N: "{{{{ length(steps.each.branches) }}}}"}}
            command: mark $(ls early late) $LOG $N
    """
    baton = project(body, FILES)
    stop(baton, baton.begin(until="slow"), "timeout", "each")
    assert baton.marks == ["gone", "early late last words 1"]


def test_next_loop_pass_continues_the_work_and_session_of_a_timed_out_pass(project):
    body = """
        loop: {max_iterations: 2, while: steps.slow.outcome == 'timeout'}
        steps:
          - id: slow
            workspace: new
            timeout: 1h
            session: continue
            prompt: test -e late || hold slow
    """
    baton = project(body, FILES)
    slow = stop(baton, baton.begin(until="slow"), "timeout", "slow")["slow"]
    assert (slow["pass"], slow["status"], slow["session"]["how"]) == (2, "succeeded", "resumed")


def test_retry_of_a_running_prompt_resumes_its_session(project):
    prompt = "prompt: test $BATON_PASS = 2 || hold slow"
    baton = project(f"steps: [{{id: slow, workspace: new, session: continue, {prompt}}}]", FILES)
    slow = stop(baton, baton.begin(until="slow"), "retry", "slow")["slow"]
    assert (slow["pass"], slow["session"]["how"]) == (2, "resumed")


@pytest.mark.parametrize("successor", ["resume", "next"])
def test_run_continues_after_a_driver_is_killed_while_stopping_a_step(project, successor):
    baton = project("""
        steps:
          - {id: slow, command: hold slow}
          - {id: after, needs: slow, if: always(), command: mark after}
    """)
    process = baton.begin(until="slow")
    process.signal(signal.SIGSTOP)
    assert baton("cancel", "last", "slow").status == 0
    process.signal(signal.SIGKILL)
    wait_until(process.has_ended)
    if successor == "resume":
        assert baton.resume().steps["after"]["status"] == "succeeded"
    else:
        driver = {"kind": "script", "machine": "m", "workspace": "/"}
        answer = baton("next", "last", "--json", json.dumps({"driver": driver})).data
        assert answer["lease"]["step"] == "after"
