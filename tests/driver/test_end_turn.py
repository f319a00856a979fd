"""`on_limit: end_turn` in the real driver: the agent stops, and its work is committed and used."""

import signal
import sys

import pytest

from runner.store.database import read_lines
from tests.rigs import mcp_server
from tests.rigs.baton import wait_until
from tests.rigs.repos import git

# Runs the first line of its prompt.
TOOL = """#!/bin/sh
    echo '{"tokens": 1}' > "$BATON_RESULT"; mark started
    trap 'echo late > late; hold stopping; exit 1' TERM
    read -r line; eval "$line" 2> /dev/null & wait $! 2> /dev/null
"""
FILES = {
    ".baton/config.yaml": "{tools: {default: t}, custom_tools: {t: {command: ./t, tokens: true}}}",
    "t": TOOL,
}
SLOW = """
    steps:
      - id: slow
        workspace: new
        timeout: 1h
        budget: {tokens: 100}
        on_limit: end_turn
        output: {n: number}
        artifacts: [built]
        commit: As far as it got
        prompt: touch early built; hold slow
      - id: after
        needs: slow
        workspace: read-only
        env: {SAW: "{{ steps.slow.limit }} [{{ steps.slow.outputs.n }}]"}
        command: mark $SAW $(ls early late) $(ls $BATON_ARTIFACTS/slow)
"""


@pytest.mark.parametrize("hands_off", [False, True])
def test_at_its_timeout_its_edits_and_artifacts_reach_later_steps(project, hands_off):
    baton = project(SLOW, FILES)
    process = baton.begin(until="slow")
    baton.skip_minutes(61)
    baton.reach("stopping", process)
    if hands_off:
        process.signal(signal.SIGTERM)
        assert process.finish().steps["slow"]["status"] == "pending"
        done = baton.resume()
    else:
        baton.release("stopping")
        done = process.finish()

    step = done.steps["slow"]
    assert (done.status, step["limit"], step["outputs"]) == (0, "timeout", None)
    assert baton.marks == ["started", "timeout [] early late built"]
    assert git(baton.repo, "log", "-1", "--format=%s", step["changes"]["to"]) == "As far as it got"


def test_a_timeout_that_passes_in_setup_fails_it(project):
    baton = project("    setup: {command: hold setup}" + SLOW, FILES)
    process = baton.begin(until="setup")
    baton.skip_minutes(61)
    step = process.finish().steps["slow"]
    assert (step["code"], step["limit"], baton.marks) == ("timeout", None, [])
    assert "before its agent could start" in step["message"]


def test_so_does_one_that_passes_while_a_server_starts(project):
    server = f"{{command: 'hold server; exec {sys.executable} {mcp_server.__file__}'}}"
    config = FILES[".baton/config.yaml"].replace("{tools:", f"{{mcp: {{docs: {server}}}, tools:")
    baton = project("    defaults: {mcp: [docs]}" + SLOW, FILES | {".baton/config.yaml": config})
    process = baton.begin(until="server")
    baton.skip_minutes(61)
    wait_until(lambda: any('"ending"' in line for line in read_lines(database(baton))))
    baton.release("server")
    step = process.finish().steps["slow"]
    assert (step["code"], step["limit"], baton.marks) == ("timeout", None, [])


def database(baton):
    return next(baton.home.rglob("run.db"))
