"""A job that times out or is signalled hands off all the work that it has finished."""

import os
import signal
import time

import pytest

from tests.rigs.baton import wait_until
from tests.rigs.model_script import Say, Shell
from tests.rigs.model_server import ModelServer
from tests.rigs.repos import git
from tests.rigs.tools import need

FLOW = """
steps:
  - {id: a, workspace: new, command: mark a; echo a > a}
  - {id: b, needs: a, workspace: new, command: echo half > b; hold b; mark b; cp a b}
"""
ONCE = """
steps:
  - {id: publish, once: true, command: mark publish; hold publish}
  - {id: tell, needs: publish, command: mark tell}
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signal_requeues_steps_and_saves_the_handoff_and_run_ref(pipeline, number):
    ci = pipeline(FLOW)
    process = (first := ci.job()).start("flow", until="b")
    process.signal(number)
    done = process.finish()
    assert (done.status, done.steps["b"]["status"], ci.survivors()) == (128 + number, "pending", [])
    assert first.outputs["status"] == "waiting"
    ci.release("b")
    # Either will do alone.
    if number == signal.SIGINT:
        done = ci.job("next").run()
    else:
        [run] = ci.refs("refs/baton/runs/")
        (ci.origin / "refs/baton/runs" / run).unlink()
        done = ci.job("next", given=[first]).run()
    assert (done.status, ci.marks, "Waiting" in done.err) == (0, ["a", "b"], False)


def test_signal_stops_the_job_while_origin_hangs_and_a_step_ignores_it(pipeline):
    ci = pipeline(FLOW.replace("mark a;", "hold a; mark a;").replace("half > b", "; trap '' TERM"))
    process = (first := ci.job()).start("flow", until="a")
    ci.hook(f"exec {ci.stage}/bin/hold origin")
    ci.release("a")
    ci.reach("b")
    process.signal(signal.SIGTERM)
    signalled = time.monotonic()
    assert process.finish().status == 128 + signal.SIGTERM
    print(f"The job ended after {time.monotonic() - signalled:.1f} seconds.")
    assert (first.state / "branches.bundle").exists()
    ci.hook(None)
    ci.release("b")
    assert (ci.job("next", given=[first]).run().status, ci.marks) == (0, ["a", "b"])


def test_interrupted_agents_edits_session_and_tokens_reach_the_next_job(pipeline):
    ci = pipeline("steps: [{id: a, workspace: new, prompt: Mend it}]")
    with ModelServer() as model:
        env = model.env | {"PATH": f"{need('claude').parent}{os.pathsep}{ci.env['PATH']}"}
        model.on("Mend it", Shell("echo half > work"), Shell(f"{ci.stage}/bin/hold agent"))
        process = (first := ci.job(**env)).start("flow", "--no-push", until="agent")
        process.signal(signal.SIGTERM)
        assert process.finish().data["tokens"] == model.tokens > 0
        model.on("Mend it", Say("Done."))
        done = ci.job("next", given=[first], **env).run()
    step = done.steps["a"]
    assert (done.status, done.data["tokens"], step["pass"]) == (0, model.tokens, 1), done
    assert "echo half" in model.requests[-1].text
    assert git(ci.fetched(), "show", f"{step['changes']['to']}:work") == "half"


def test_max_duration_stops_the_job_and_fails_it_without_handoff(pipeline):
    ci = pipeline(FLOW)
    assert ci.job().run("flow", "--only", "a", "--handoff").status == 0
    done = ci.job("second").run("--max-duration", "1s")
    assert (done.status, done.steps["b"]["status"], ci.survivors()) == (3, "pending", [])
    assert "--max-duration is up" in done.err and "Missing: time" in done.err
    ci.release("b")
    done = ci.job("third").run("--max-duration", "1ms", "--handoff")
    assert (done.status, done.data["status"], ci.marks) == (0, "waiting", ["a"])
    assert (ci.job("fourth").run("--max-duration", "1h").status, ci.marks) == (0, ["a", "b"])


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_interrupted_once_step_runs_again_only_when_a_retry_names_it(pipeline, number):
    ci = pipeline(ONCE)
    process = ci.job().start("flow", until="publish")
    process.signal(number)  # at once: its start was on origin before it began
    process.finish()
    ci.release("publish")
    wait_until(lambda: not ci.survivors())
    done = ci.job(attempt=2).run("flow", "--takeover")
    assert (done.status, done.steps["publish"]["code"]) == (1, "interrupted")
    assert ci.marks == ["publish"]
    if number == signal.SIGKILL:
        assert (ci.job(attempt=3).run("--retry-failed").status, ci.marks) == (1, ["publish"])
        assert ci.laptop()("retry", done.data["run"], "publish").status == 0
        assert (ci.job(attempt=4).run().status, ci.marks[1:]) == (0, ["publish", "tell"])


def test_once_step_waits_until_the_run_ref_records_its_start(pipeline):
    ci = pipeline(
        "steps: [{id: a, command: hold a}, {id: b, needs: a, once: true, command: mark b}]"
    )
    process = ci.job().start("flow", until="a")
    ci.hook(f"echo >> {ci.stage}/refused; exit 1")
    ci.release("a")
    wait_until(lambda: "[b] started" in process.printed(2))
    (ci.stage / "refused").write_text("")
    wait_until(lambda: (ci.stage / "refused").read_text())
    ci.skip_minutes(2)
    assert (process.finish().error["code"], ci.marks) == ("claim_lost", [])
