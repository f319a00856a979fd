"""GitLab's Docker executor signals a job's steps before Baton. They are requeued, not failed."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from runner.process import sentinel
from tests.rigs.baton import wait_until
from tests.rigs.docker_stop import enter, in_container, stop_job
from tests.rigs.repos import git, write
from tests.rigs.tools import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="containers are Linux")

HANDLERS = """
  - {id: alarm, needs: a, if: "steps.a.outcome == 'failed'", command: mark alarm}
  - {id: next, needs: a, command: mark next}
"""
# As with make, the exit status does not reveal the signal.
TOOL = """
tools: {default: agent}
custom_tools:
  agent:
    command: |
      echo more >> work; hold a || exit 2
      echo '{"text": "done"}' > "$BATON_RESULT"
"""
FLOWS = {
    "command": "steps:\n  - {id: a, workspace: new, command: hold a || exit 2}",
    "agent": "steps:\n  - {id: a, workspace: new, prompt: Mend it.}",
    "setup": "setup: {command: hold a || exit 2}\nsteps:\n  - {id: a, workspace: new, command: ls}",
    "filter": "steps:\n  - {id: a, workspace: new, command: ':'}",
}
FILES = {".baton/config.yaml": TOOL, ".gitattributes": "slow filter=slow\n"}


def has_argument(process, word):
    try:
        return word in process.cmdline()
    except psutil.NoSuchProcess:
        return False


def sentinel_on_top(process):
    """Wait until a sentinel is the job's newest process, and return it."""
    found = []

    def is_on_top():
        tree = psutil.Process(process.pid).children(recursive=True)
        found.append(max(tree, key=lambda each: each.pid))
        return has_argument(found[-1], "baton-sentinel")

    wait_until(is_on_top)
    return found[-1]


def holding(ci):
    return [each for each in ci.survivors() if has_argument(each, f"{ci.stage}/bin/hold")]


def with_filter(job, way):
    for each in ("clean", "smudge"):
        git(job.repo, "config", f"filter.slow.{each}", "cat")
    git(job.repo, "config", f"filter.slow.{way}", "hold a && cat")
    git(job.repo, "config", "filter.slow.required", "true")


@pytest.mark.parametrize("victim", FLOWS)
def test_step_that_is_signalled_before_baton_is_requeued(pipeline, monkeypatch, victim):
    monkeypatch.setattr(sentinel, "SHORT_STEP_SECONDS", 0)
    monkeypatch.setattr(sentinel, "RUNNER_PAUSE", 600)
    ci = pipeline(FLOWS[victim] + HANDLERS, FILES | {"slow": "x\n"}, platform="gitlab")
    first = ci.job()
    if victim == "filter":  # a child of Baton's own git
        with_filter(first, "smudge")
    process = first.start("flow", until="a")
    stop_job(process.pid, before=holding(ci))
    done = process.finish()
    assert (done.status, done.steps["a"]["status"], ci.marks) == (143, "pending", [])
    ci.release("a")
    done = ci.job("second", given=[first]).run()
    assert (done.status, ci.marks) == (0, ["next"])
    if victim == "agent":
        tip = done.steps["a"]["changes"]["to"]
        assert git(ci.fetched(), "show", f"{tip}:work") == "more\nmore"


def test_state_is_saved_even_if_the_runner_never_signals_baton(pipeline, monkeypatch):
    """Each of these processes would take the runner 6 of its 10 seconds."""
    monkeypatch.setattr("runner.process.supervise.STOP_GRACE", 0.2)
    deaf = "(trap '' TERM; exec sleep 600) & " * 2
    ci = pipeline(f'steps:\n  - {{id: a, command: "{deaf} hold a"}}{HANDLERS}', platform="gitlab")
    process = (job := ci.job()).start("flow", until="a")
    sentinel_on_top(process)
    stop_job(process.pid)
    done = process.finish()
    assert (done.status, done.steps["a"]["status"], ci.survivors()) == (143, "pending", [])
    assert (job.outputs["status"], ci.marks) == ("waiting", [])


def test_signal_after_the_sentinels_does_not_interrupt_a_commit(pipeline):
    body = "steps:\n  - {id: a, workspace: new, command: echo x > slow}"
    ci = pipeline(body + HANDLERS, FILES, platform="gitlab")
    with_filter(job := ci.job(), "clean")
    process = job.start("flow", until="a")
    sentinel_on_top(process).terminate()
    # Baton's git is next in the runner's list, and is run again.
    [call] = [each for each in holding(ci)[0].parents() if each.ppid() == process.pid]
    call.terminate()
    ci.reach("a", process)
    with pytest.raises(psutil.TimeoutExpired):
        psutil.Process(process.pid).wait(1.1)  # an earlier one is ignored as a duplicate
    process.signal(signal.SIGTERM)
    ci.release("a")
    done = process.finish()
    assert (done.status, done.steps["a"]["status"], ci.marks) == (143, "succeeded", [])


@pytest.mark.parametrize("command", ["exit 2", "kill -TERM 0"])
def test_step_that_fails_or_kills_itself_is_not_requeued(pipeline, monkeypatch, command):
    monkeypatch.setattr(sentinel, "SHORT_STEP_SECONDS", 600)
    monkeypatch.setattr(sentinel, "RUNNER_PAUSE", 600)
    ci = pipeline(f"steps:\n  - {{id: a, command: {command}}}{HANDLERS}", platform="gitlab")
    done = ci.job().run("flow")
    assert (done.steps["a"]["code"], ci.marks) == ("command_failed", ["alarm"])


WATCHER = """
import asyncio
from runner.process import sentinel

async def main():
    sentinel.RUNNER_LIMIT = 600
    sentinels = sentinel.Sentinels(print)
    await asyncio.sleep(0.02)  # start times are in hundredths of a second
    while input("ready\\n"):
        waiting = asyncio.create_task(sentinels.wait_for_stop(0))
        await asyncio.sleep(0)
        print("failed" if waiting.done() else "waits")

asyncio.run(main())
"""


def test_short_steps_failure_waits_while_the_runner_is_in_the_container(tmp_path):
    write(tmp_path, {"watcher.py": WATCHER})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    argv = in_container(sys.executable, tmp_path / "watcher.py")
    with subprocess.Popen(argv, env=os.environ | {"PYTHONPATH": str(ROOT)}, **pipes) as container:

        def verdict():
            container.stdin.write("fail\n")
            answer, _ready = (container.stdout.readline() for _ in range(2))
            return answer.strip()

        container.stdout.readline()
        verdicts = [verdict()]
        with enter(container, "sh", "-c", "echo; read _", **pipes) as runner:
            runner.stdout.readline()
            verdicts.append(verdict())
        verdicts.append(verdict())
        container.stdin.write("\n")
    assert verdicts == ["failed", "waits", "failed"]
