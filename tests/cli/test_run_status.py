"""Every view of a run agrees on whether it is running."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from runner.project.list_runs import list_runs
from runner.project.open_run import open_run
from runner.project.project import Project
from runner.project.runs import Purpose
from runner.store.database import Database
from runner.views.markdown import summary_markdown
from tests.ci.conftest import pipeline  # noqa: F401
from tests.protocol.terminal import DRIVER, success
from tests.rigs.baton import COMMAND
from tests.rigs.repos import git, write
from tests.views.scenes import MASKER
from tests.views.test_markdown import job

HOLDING = "steps: [{id: a, command: hold a}, {id: b, needs: a, command: 'true'}]"
GATED = "steps: [{id: a, command: hold a, approve: Ship it}]"


async def open_project(baton):
    env = {name: str(value) for name, value in baton.env.items()}
    return await Project.open(baton.repo, os.environ | env, None)


async def markdown_of(baton, run):
    async with open_run(await open_project(baton), run, Purpose.READ) as found:
        return summary_markdown(found.run, MASKER, job(), driver_at_work=found.driver_at_work)


def assert_all_views_show(baton, status, *, step):
    """`status` is the run's, and `step` is that of step `a`. A graph shows only the steps'."""
    [listed] = baton("runs", "--json").data["runs"]
    run, headline = listed["run"], r"of flow is (\w+)"
    summary = baton("status", run, "--json")
    shown = {
        "runs": listed["status"],
        "status --json": summary.data["status"],
        "status": re.search(headline, baton("status", run).out)[1],
        "page": re.search(r'<h1>.*?class="pill (\w+)', baton("page", run).out)[1],
        "markdown": re.search(headline, asyncio.run(markdown_of(baton, run)))[1],
    }
    assert shown == dict.fromkeys(shown, status)
    drawn = re.search(r"class s_0\S* (\w+)", baton("graph", run).out)[1]
    assert (summary.steps["a"]["status"].replace("leased", "running"), drawn) == (step, step)
    assert baton("clean", run, "--remote", "--json").error["code"] == "invalid_state"


def test_a_run_is_running_only_while_an_outside_driver_has_a_lease(project):
    baton = project(HOLDING)
    run = baton("start", "flow").data["run"]
    assert_all_views_show(baton, "waiting", step="pending")
    lease = baton("next", run, "--json", json.dumps({"driver": DRIVER})).data["lease"]
    assert_all_views_show(baton, "running", step="running")
    baton("report", run, "--json", json.dumps(success(lease)))
    assert_all_views_show(baton, "waiting", step="succeeded")


def test_a_run_is_running_while_the_built_in_driver_runs_a_step(project):
    baton = project(HOLDING)
    baton.begin(until="a")
    assert_all_views_show(baton, "running", step="running")


def test_a_run_is_waiting_after_its_driver_crashed_with_a_lease_open(project):
    baton = project(HOLDING)
    driver = baton.begin(until="a")
    driver.signal(signal.SIGKILL)
    driver.finish()
    assert_all_views_show(baton, "waiting", step="running")


def test_a_run_is_running_while_its_driver_asks_at_a_gate_with_no_lease(project):
    baton = project(GATED)
    screen, terminal = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with subprocess.Popen(["setsid", "-c", *COMMAND, "run", "flow"], cwd=baton.repo, **streams):
        os.close(terminal)
        try:
            shown = b""
            while b"Ctrl-D" not in shown:
                shown += os.read(screen, 4096)
            assert_all_views_show(baton, "running", step="waiting")
        finally:
            os.close(screen)  # the hangup ends the driver
    assert_all_views_show(baton, "waiting", step="waiting")


@pytest.fixture
def parked(pipeline):  # noqa: F811
    """A CI run that waits at a gate, and a laptop that has it in its store too."""
    ci = pipeline(GATED)
    (first := ci.job()).run("flow", "--park")
    run, laptop = first.outputs["run"], ci.laptop()
    assert laptop("resume", run, "--json").data["status"] == "waiting"
    return ci, laptop, run


def test_a_run_is_running_on_a_laptop_while_a_ci_job_claims_it(parked):
    ci, laptop, run = parked
    assert_all_views_show(laptop, "waiting", step="waiting")
    laptop("respond", run, "a", "yes")
    process = ci.job(pipeline=8).start("--run", run, until="a")
    # A step reaches the run ref only at a checkpoint.
    step = laptop("status", run, "--json").steps["a"]["status"].replace("leased", "running")
    assert_all_views_show(laptop, "running", step=step)
    ci.release("a")
    process.finish()
    assert laptop("runs", "--json").data["runs"][0]["status"] == "succeeded"


def test_runs_lists_a_ci_run_as_last_seen_when_origin_is_gone(parked, tmp_path):
    _, laptop, _ = parked
    git(laptop.repo, "remote", "set-url", "origin", str(tmp_path / "gone.git"))
    assert laptop("runs", "--json").data["runs"][0]["status"] == "waiting"


def list_with_origin_at(laptop, port, **env):
    """Return the status that `baton runs` shows, and how often it contacted origin."""
    git(laptop.repo, "remote", "set-url", "origin", f"http://127.0.0.1:{port}/app.git")
    done = laptop("runs", "--json", "--verbose", **env)
    return done.data["runs"][0]["status"], len(re.findall("git (ls-remote|fetch)", done.err))


def test_runs_gives_up_within_seconds_on_an_origin_that_never_answers(parked):
    began = time.monotonic()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert list_with_origin_at(parked[1], silent.getsockname()[1]) == ("waiting", 1)
    assert time.monotonic() - began < 30  # generous, for a busy machine


@pytest.mark.parametrize("http_status", [401, 503])
def test_runs_neither_prompts_nor_retries_when_origin_fails(parked, tmp_path, http_status):
    class Failing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(http_status)

    write(tmp_path, {"askpass": f"#!/bin/sh\ntouch {tmp_path}/asked\n"})
    with HTTPServer(("127.0.0.1", 0), Failing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        listed = list_with_origin_at(
            parked[1], server.server_port, GIT_ASKPASS=tmp_path / "askpass"
        )
        server.shutdown()
    assert listed == ("waiting", 1)
    assert not (tmp_path / "asked").exists()


def test_runs_makes_one_call_to_learn_that_no_ci_run_has_a_run_ref(parked):
    ci, laptop, first = parked
    (later := ci.job(pipeline=8)).run("flow", "--park")
    laptop("resume", second := later.outputs["run"])
    git(laptop.repo, "push", "origin", *(f":refs/baton/runs/{run}" for run in (first, second)))
    done = laptop("runs", "--json", "--verbose")
    assert [run["status"] for run in done.data["runs"]] == ["waiting", "waiting"]
    assert done.err.count("git ls-remote") == 1


def test_runs_loads_no_history_of_a_finished_or_driven_run(project, monkeypatch):
    baton = project(HOLDING)
    baton("cancel", baton("start", "flow").data["run"])
    baton.begin(until="a")
    waiting = baton("start", "flow").data["run"]
    loaded, real_open = [], Database.open

    def recording_open(path, clock):
        loaded.append(path.parent.name)
        return real_open(path, clock)

    monkeypatch.setattr(Database, "open", recording_open)
    runs = asyncio.run(list_runs(asyncio.run(open_project(baton))))
    assert [each.about.status for each in runs] == ["waiting", "running", "cancelled"]
    assert loaded == [waiting]
