"""The commands that validate workflows and inspect runs: their output and exit statuses."""

import json
import os
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from runner import __version__
from tests.rigs import repos
from tests.rigs.baton import COMMAND, workflow
from tests.rigs.jobs import Ci
from tests.rigs.repos import git

EDIT = """
    steps:
      - { id: one, workspace: new, command: "echo said; printf 'a\\\\r\\\\n' > a.txt" }
      - { id: two, needs: one, workspace: new, command: echo b > b.txt }
"""
HOSTILE = 'x"; $(touch pwned) ${{ github.token }}'


def test_python_m_runner_and_the_baton_script_print_the_same_version(tmp_path):
    script = Path(sys.executable).with_name("baton")
    for command in (COMMAND, [script]):
        done = subprocess.run([*command, "--version"], capture_output=True, text=True, check=True)
        assert done.stdout == f"baton {__version__}\n"


def test_check_stores_nothing_and_pull_keeps_a_version_for_last_valid(project):
    baton = project("steps: [{id: a, command: mark first}]")
    broken = workflow("steps: [{id: a, command: mark second, needs: b}]")
    assert baton("check").status == 0
    repos.write(baton.repo, broken)
    assert baton("check", "--json").data["workflows"] == {"flow": "none"}
    git(baton.repo, "restore", ".")
    assert baton("pull").out == "flow: valid\n"
    repos.write(baton.repo, broken)
    for command in ("check", "pull"):
        done = baton(command, "--json")
        [found] = done.data["diagnostics"]
        assert (done.status, done.data["workflows"]) == (1, {"flow": "kept"})
        assert list(found) == ["file", "line", "field", "severity", "code", "message"]
        assert (found["line"], found["code"]) == (4, "invalid_need")
    assert baton.run().error["code"] == "workflow_invalid"
    assert (baton.run("--last-valid").status, baton.marks) == (0, ["first"])


def test_schema_accepts_a_workflow_and_refuses_a_misspelt_key(baton):
    validator = jsonschema.Draft202012Validator(json.loads(baton("schema").out))
    [document] = map(yaml.safe_load, workflow(EDIT).values())
    assert validator.is_valid(document)
    assert not validator.is_valid(document | {"step": []})


def test_runs_are_listed_newest_first_and_found_by_a_prefix_or_last_from_any_folder(project):
    baton = project(
        "inputs: {code: number}\nsteps: [{id: a, env: {C: '{{ inputs.code }}'}, command: exit $C}]"
    )
    assert baton("status", "last", "--json").error["code"] == "run_not_found"
    assert "baton run NAME" in baton("runs").out
    baton.repo = baton.repo / ".baton/workflows"
    first, second = (baton.run("--input", f"code={code}") for code in (0, 5))
    assert (first.status, second.status, second.data["failure"]["code"]) == (0, 1, "command_failed")
    listed = [(run["run"], run["status"]) for run in baton("runs", "--json").data["runs"]]
    assert listed == [(second.data["run"], "failed"), (first.data["run"], "succeeded")]
    assert baton("runs").out.split()[:5] == ["RUN", "WORKFLOW", "STATUS", "STARTED", listed[0][0]]
    last = baton("status", "last", "--json")
    assert (last.status, last.data) == (0, second.data)
    assert baton("status", first.data["run"][:9], "--json").data == first.data
    assert "Give more of the id" in baton("status", "r", "--json").error["message"]


def test_run_prints_the_documented_json_fields_and_plain_step_output(project):
    baton = project(EDIT)
    done = baton.run()
    fields = (
        "run workflow status end failure outputs tokens cost_usd cost_complete base dirty "
        "rerun_of held unpushed kept gates parked steps stopped_in_finally left_in_finally "
        "pending_outcome changes worktree undelivered needs_new_run torn_down"
    )
    assert list(done.data) == fields.split()
    assert "[one] said\n" in done.err
    assert "\x1b" not in done.err
    assert baton("logs", "last", "one").out == "said\n"


def test_diff_prints_one_steps_changes_or_a_patch_that_applies(project):
    baton = project(EDIT)
    baton.run()
    [row] = baton("diff", "last", "two", "--json").data["diffs"]
    assert (row["step"], "a.txt" in row["diff"]) == ("two", False)
    patch = baton("diff", "last").out.encode()
    subprocess.run(["git", "apply"], input=patch, cwd=baton.repo, check=True, capture_output=True)
    assert [(baton.repo / name).read_bytes() for name in ("a.txt", "b.txt")] == [b"a\r\n", b"b\n"]


def test_a_waiting_run_exits_3_and_prints_the_commands_that_finish_it(project):
    baton = project("steps: [{id: ship, approve: Ship it, command: mark shipped}]")
    waiting = baton("run", "flow")
    assert waiting.status == 3
    assert baton("runs", "--json").data["runs"][0]["status"] == "waiting"
    assert baton("clean", "last", "--json").error["code"] == "invalid_state"
    for line in waiting.out.partition("Next:\n")[2].splitlines():
        assert baton(*line.partition("#")[0].split()[1:]).status == 0
    assert baton.marks == ["shipped"]


def test_graph_draws_a_ci_run_that_this_machine_has_never_seen(isolated, tmp_path):
    with Ci(tmp_path, "steps: [{id: a, command: 'true'}]", platform="generic") as ci:
        run = ci.job("work").run("flow").data["run"]
        drawn = ci.laptop()("graph", run, "--json").data
    assert (drawn["run"], "succeeded" in drawn["mermaid"]) == (run, True)


def test_dir_option_selects_the_workflow_folder_and_resume_remembers_it(project):
    [other] = workflow("steps: [{id: a, approve: Go, command: mark ci}]").values()
    baton = project("steps: [{id: a, command: mark default}]", {"ci/workflows/flow.yaml": other})
    assert baton.run("--dir", "ci").status == 3
    assert (baton.resume("--auto-approve").status, baton.marks) == (0, ["ci"])
    assert "in gone/workflows" in baton("check", "--dir", "gone").out


@pytest.mark.parametrize("way", ["pair", "json", "file"])
def test_an_input_with_shell_syntax_reaches_a_command_as_literal_text(project, tmp_path, way):
    baton = project("""
        inputs: { text: string }
        steps: [{ id: a, env: { TEXT: "{{ inputs.text }}" }, command: 'mark "$TEXT"' }]
    """)
    (tmp_path / "in.yaml").write_text("\ufeff" + yaml.safe_dump({"text": HOSTILE}) + "\r\n")
    given = {
        "pair": f"--input=text={HOSTILE}",
        "json": f"--inputs={json.dumps({'text': HOSTILE})}",
        "file": f"--inputs=@{tmp_path}/in.yaml",
    }
    assert (baton.run(given[way]).status, baton.marks) == (0, [HOSTILE])
    assert not list(tmp_path.rglob("pwned"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("stauts last", "did you mean stats or status"),
        ("--dir x run flow", "Options follow the command"),
        ("run", "`baton run --help`"),
        ("run flow --max-parallel 0", "a whole number from 1"),
        ("run flow --tools claude", "NAME=TOOL"),
        ("run flow --dry", "unrecognized arguments"),
    ],
)
def test_invalid_usage_exits_2_with_a_one_line_or_json_error(baton, arguments, words):
    done = baton(*arguments.split())
    assert (done.status, done.out, done.err.count("\n")) == (2, "", 1)
    assert done.err.startswith("baton: invalid_usage: ")
    assert words in done.err
    assert baton(*arguments.split(), "--json").error["code"] == "invalid_usage"


def test_without_baton_home_runs_go_to_the_users_data_folder(project, tmp_path):
    baton = project("steps: [{id: a, command: 'true'}]")
    home = tmp_path / "home"
    assert baton.run(BATON_HOME="", HOME=home, XDG_DATA_HOME="").status == 0
    [database] = home.rglob("run.db")
    assert database.parents[4].name == "baton"
    assert not database.parents[4].stat().st_mode & 0o077
    assert not Path(os.environ["BATON_HOME"], "repos").exists()
