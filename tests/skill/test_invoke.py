"""What a coding agent's session may start and answer, and a workflow's alias."""

import os
import pty
import subprocess

import pytest

from runner.agents.registry import SESSION_VARIABLES, session_of
from tests.rigs.baton import COMMAND, Done, workflow
from tests.rigs.repos import write

AGENT = {"CLAUDE_CODE_SESSION_ID": "dummy"}
MARK = "steps: [{id: a, command: mark ran}]"
GATES = """
    steps:
      - {id: ship, approve: {message: Ship it, required: true}, command: mark shipped}
      - {id: tidy, needs: [], approve: Tidy up, command: mark tidied}
"""


def test_tests_run_outside_any_agents_session():
    assert session_of(os.environ) is None


def test_a_persons_terminal_in_an_editor_is_no_session():
    assert session_of({"CLAUDECODE": "1", "OPENCODE_API_KEY": "k", "CODEX_THREAD_ID": ""}) is None


@pytest.mark.parametrize("command", ["run", "start", "ci"])
def test_deny_refuses_an_agents_start_and_creates_no_run(project, command):
    baton = project(f"invoke: deny\n{MARK}")
    error = baton(command, "flow", "--json", "--confirmed", **AGENT).error
    assert error["code"] == "invoke_denied"
    assert "CLAUDE_CODE_SESSION_ID" in error["message"]
    assert baton("runs", "--json").data["runs"] == []


def test_deny_refuses_every_way_for_an_agent_to_go_on(project):
    baton = project(f"invoke: deny\n{MARK}")
    run = baton("start", "flow").data["run"]
    driver = '{"driver": {"kind": "x", "machine": "m", "workspace": "w"}}'
    for words in (
        ["resume", run, "--json"],
        ["retry", run, "--json"],
        ["next", run, "--json", driver],
    ):
        assert baton(*words, **AGENT).error["code"] == "invoke_denied"
    # Only agents take turns, so that needs no variable.
    for words in (["next", run], ["start", "flow"]):
        assert baton("turn", *words, "--json").error["code"] == "invoke_denied"
    assert baton.run("--dry-run", **AGENT).data["status"] == "succeeded"
    assert baton.marks == []
    assert baton.resume().data["status"] == "succeeded"


def test_ask_needs_a_confirmation_and_someone_to_give_it(project):
    baton = project(f"invoke: ask\n{MARK}")
    assert baton.run(**AGENT).error["code"] == "confirm_needed"
    for unattended in ({"CI": "true"}, {"TEAMAI_MODE": "unattended"}):
        assert baton.run("--confirmed", **AGENT, **unattended).error["code"] == "unattended_denied"
    assert baton.marks == []
    assert baton.run("--confirmed", **AGENT).data["status"] == "succeeded"
    assert baton.resume(**AGENT).error["code"] == "confirm_needed"
    assert baton.run(CI="true").data["status"] == "succeeded"


@pytest.mark.parametrize("header", ["", "invoke: allow\n"])
def test_a_parent_that_agents_may_start_runs_a_workflow_that_denies_them(project, header):
    steps = """steps:
      - {id: child, workflow: inner}
      - {id: nested, needs: child, command: baton run inner}
    """
    baton = project(header + steps, workflow(f"invoke: deny\n{MARK}", "inner"))
    assert baton.run(**dict.fromkeys(SESSION_VARIABLES, "1")).data["status"] == "succeeded"
    assert baton.marks == ["ran", "ran"]


def test_an_agent_answers_only_a_gate_that_is_not_required(project):
    baton = project(GATES)
    run = baton.run().data["run"]
    for variable in SESSION_VARIABLES:
        assert (
            baton("respond", run, "ship", "yes", **{variable: "1"}).error["code"] == "agent_in_path"
        )
    assert baton("respond", run, "ship", "no", **AGENT).error["code"] == "agent_in_path"
    assert baton("respond", run, "tidy", "yes", **AGENT).status == 0
    assert baton.resume("--auto-approve", **AGENT).data["status"] == "waiting"
    assert baton.marks == ["tidied"]
    assert baton("respond", run, "ship", "yes").status == 0  # a script, with no terminal
    assert baton.resume(**AGENT).data["status"] == "succeeded"


def test_a_job_that_an_agent_runs_by_hand_answers_no_required_gate(project, tmp_path):
    baton, job = project(GATES), ("ci", "--json", "--no-push", "--state", tmp_path / "state")
    run = baton(*job, "flow").data["run"]
    answer = (*job, "--run", run, "--respond", "ship=yes")
    assert baton(*answer, **AGENT).error["code"] == "agent_in_path"
    assert baton.marks == []
    baton(*answer)
    assert baton.marks == ["shipped"]


def test_an_agents_terminal_is_not_asked_a_required_question(project):
    baton = project(GATES)
    own, theirs = pty.openpty()
    with os.fdopen(own, "wb", buffering=0), os.fdopen(theirs) as terminal:
        process = subprocess.Popen(
            ["setsid", "--ctty", "--wait", *COMMAND, "run", "flow", "--json"],
            cwd=baton.repo,
            env=os.environ | baton.env | AGENT,
            stdin=terminal,
            stdout=subprocess.PIPE,
            stderr=terminal,
            text=True,
        )
        out, _ = process.communicate(timeout=60)
        shown = os.read(own, 65536).decode()
    assert (process.returncode, Done(3, out, "").steps["ship"]["status"]) == (3, "waiting")
    assert "agent_in_path" in shown
    assert "yes / no" not in shown


def test_an_alias_stands_for_its_workflow_and_is_listed(project):
    baton = project(f"alias: f\n{MARK}")
    assert baton("run", "f", "--json").data["workflow"] == "flow"
    assert baton("run", "f", "--json", "--dry-run").data["workflow"] == "flow"
    assert baton("ci", "f", "--json", "--no-push").data["workflow"] == "flow"
    assert baton("start", "f").data["name"] == "flow"
    assert baton("graph", "f", "--json").data["workflow"] == "flow"
    assert baton("check", "--json").data["aliases"] == {"flow": "f"}
    assert "flow (alias f): valid" in baton("check").out
    assert "baton run flow  # or its alias, f" in baton().out


def test_an_alias_does_not_get_around_invoke(project):
    baton = project(f"alias: f\ninvoke: deny\n{MARK}")
    for command in ("run", "ci"):
        assert baton(command, "f", "--json", **AGENT).error["code"] == "invoke_denied"


def test_an_alias_that_two_claim_starts_neither_and_a_name_wins(project):
    baton = project(f"alias: go\n{MARK}", workflow(f"alias: go\n{MARK}", "other"))
    for command in ("run", "ci", "graph"):
        assert baton(command, "go", "--json").error["code"] == "alias_conflict"
    checked = baton("check", "--json")
    found = [(d["file"], d["line"], d["severity"], d["code"]) for d in checked.data["diagnostics"]]
    files = (f".baton/workflows/{name}.yaml" for name in ("flow", "other"))
    assert found == [(file, 4, "warning", "alias_conflict") for file in files]
    assert (checked.status, checked.data.get("aliases")) == (0, None)
    write(baton.repo, workflow(MARK, "go"))
    assert baton("run", "go", "--json").data["workflow"] == "go"
    assert "is another workflow's name" in baton("check").out
