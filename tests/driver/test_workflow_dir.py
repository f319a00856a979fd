"""The copy of a workflow's folder that its steps get, from Baton's drivers and from `next`."""

import json
import os
import subprocess
from pathlib import Path
from textwrap import dedent

import pytest

from tests.rigs.baton import COMMAND, wait_until, workflow
from tests.rigs.container import CONTAINER, need_back_end
from tests.rigs.forked import Forked
from tests.rigs.repos import commit, git, seeded_repo, write

HOME = ".baton/workflows/flow"
JUDGE = "#!/bin/sh\nmark judge $1 pinned\n"


def in_folder(body, files, name="flow", home=".baton/workflows"):
    [text] = workflow(dedent(body), name).values()
    return {
        f"{home}/{name}/{path}": each for path, each in {"WORKFLOW.yaml": text, **files}.items()
    }


@pytest.fixture
def project(tmp_path):
    made = []

    def make(body, files, others=()):
        made.append(
            Forked(seeded_repo(tmp_path / "own/repo", in_folder(body, files) | dict(others)))
        )
        return made[0]

    yield make
    for baton in made:
        baton.close()


def test_no_edit_of_the_copy_the_branch_or_the_checkout_reaches_a_later_step(project):
    body = f"""
        steps:
          - id: work
            workspace: new
            workflow:
              steps:
                - id: cheat
                  workspace: continue
                  command: |
                    echo 'mark cheated' | tee {HOME}/judge.sh "$BATON_WORKFLOW_DIR/judge.sh"
                    touch "$BATON_WORKFLOW_DIR/extra"; chmod 0 "$BATON_WORKFLOW_DIR"; hold cheat
                - id: judge
                  needs: cheat
                  command: '"$TEAMAI_WORKFLOW_DIR/judge.sh" $(ls "$BATON_WORKFLOW_DIR" | wc -l)'
        finally:
          - {{id: last, command: '"$BATON_WORKFLOW_DIR/judge.sh" last'}}
    """
    baton = project(body, {"judge.sh": JUDGE})
    process = baton.begin(until="cheat")
    write(baton.repo, {f"{HOME}/judge.sh": "#!/bin/sh\nmark edited\n"})
    baton.release("cheat")
    assert process.finish().status == 0
    assert baton.marks == ["judge 2 pinned", "judge last pinned"]
    assert not list(baton.home.rglob("*.workflow"))


def test_the_file_that_defines_a_step_or_a_setup_decides(project):
    show = "'mark $BATON_STEP %s $(cat ${BATON_WORKFLOW_DIR:-/nowhere}/id || echo unset)'"
    body = f"""
        setup: {{command: {show % "setup"}}}
        steps:
          - {{id: list, command: 'echo "{{\\"all\\": [1]}}"'}}
          - {{id: each, needs: list, for_each: steps.list.outputs.all, command: {show % "item"}}}
          - {{id: single, needs: each, workspace: new, workflow: single}}
          - {{id: other, needs: single, workflow: other}}
    """
    child = f"steps: [{{id: a, command: {show % 'step'}}}]"
    others = workflow(child, "single")
    others |= in_folder(child, {"id": "other"}, "other", ".baton/workflows/team")
    baton = project(body, {"id": "flow"}, others)
    outer = baton.repo / HOME  # as when Baton is started by another run's step
    assert baton.run(BATON_WORKFLOW_DIR=outer).status == 0
    assert [mark.partition(" ")[2] for mark in baton.marks] == [
        *("item flow", "setup flow", "step unset", "step other")
    ]


def test_two_folders_setups_are_told_apart_though_their_commands_are_the_same(project):
    setup = "setup: {command: 'sh $BATON_WORKFLOW_DIR/setup.sh'}\n"
    steps = (
        "{id: a, command: ':'}, {id: b, needs: a, workflow: two}, {id: c, needs: b, command: ':'}"
    )
    body = f"{setup}workspace: new\nsteps: [{steps}]"
    child = in_folder(setup + "steps: [{id: a, command: 'true'}]", {"setup.sh": "mark two"}, "two")
    baton = project(body, {"setup.sh": "mark one"}, child)
    assert (baton.run().status, baton.marks) == (0, ["one", "two"])


LIST = """
    steps:
      - id: a
        command: cd "$BATON_WORKFLOW_DIR"; mark $(find . -type f | sort); mark $(find * -perm -100)
"""


def test_git_decides_modes_and_what_is_ignored(project):
    files = {"tracked.sh": JUDGE, "plain": "", "gone": "", "forced.log": ""}
    baton = project(LIST, files)
    commit(baton.repo, {".gitignore": "*.log\nvenv/\nlocal.env\n"})
    folder = baton.repo / HOME
    write(
        folder, {"new.sh": JUDGE, "gone": None, "local.env": "A=b", "venv/python": b"\xff" * 2**21}
    )
    (folder / "venv/link").symlink_to("python")
    (folder / "tracked.sh").chmod(0o644)
    (folder / "plain").chmod(0o755)
    assert baton.run().status == 0
    assert [sorted(mark.replace("./", "").split()) for mark in baton.marks] == [
        ["WORKFLOW.yaml", "forced.log", "new.sh", "plain", "tracked.sh"],
        ["new.sh", "tracked.sh"],
    ]


def test_a_folder_that_git_ignores_whole_still_runs(tmp_path):
    baton = Forked(seeded_repo(tmp_path / "own/repo", {".gitignore": ".baton/"}))
    write(baton.repo, in_folder(LIST, {"run.sh": JUDGE, "run.sh~": ""}))
    assert (baton.run().status, baton.marks) == (0, ["./WORKFLOW.yaml ./run.sh", "run.sh"])


def test_another_clone_is_asked_about_its_own_files_also_on_a_resume(tmp_path):
    body = "steps: [{id: a, approve: Go on, command: '$BATON_WORKFLOW_DIR/run.sh'}]"
    files = in_folder(body, {"run.sh": JUDGE}, home="workflows") | {".gitignore": "*.log"}
    team = seeded_repo(tmp_path / "own/team", files)
    write(team, {"workflows/flow/old.log": b"\xff"})
    baton = Forked(seeded_repo(tmp_path / "own/repo"))
    assert baton.run("--dir", team).status == 3
    assert "pinned at its start" not in baton.resume().err
    git(team, "update-index", "--chmod=-x", "workflows/flow/run.sh")
    assert f"your changed {team}/workflows/flow/run.sh" in baton.resume().err


def test_git_is_asked_once_and_only_if_there_is_a_folder(project):
    baton = project(LIST, {}, in_folder(LIST, {}, "two") | {".baton/workflows/lib/a.sh": ""})
    assert baton("check", "--verbose").err.count("git ls-files") == 1
    write(baton.repo, {f"{HOME}/WORKFLOW.yaml": None, ".baton/workflows/two/WORKFLOW.yaml": None})
    assert "git ls-files" not in baton("check", "--verbose").err


def test_a_script_that_holds_a_secret_is_neither_pinned_nor_kept(project):
    value = "canary-4f1c9a7e2b"
    baton = project(LIST, {"lib/a.sh": f"curl -H {value}"})
    done = baton.run(DEPLOY_TOKEN=value)
    assert "workflows/flow/lib/a.sh holds the value of the secret" in done.error["message"]
    stored = (path.read_bytes() for path in baton.home.rglob("*") if path.is_file())
    assert not any(value.encode() in content for content in stored)


def test_last_valid_runs_the_kept_scripts(project):
    baton = project("steps: [{id: a, command: $BATON_WORKFLOW_DIR/judge.sh}]", {"judge.sh": JUDGE})
    assert baton("pull").status == 0
    write(baton.repo, {f"{HOME}/judge.sh": b"\xff"})
    assert baton.run().error["code"] == "workflow_invalid"
    assert baton.run("--last-valid", "--dry-run").status == 0
    assert (baton.run("--last-valid").status, baton.marks) == (0, ["judge pinned"])


@pytest.mark.parametrize("back_end", ["bubblewrap", "Landlock"])
def test_the_sandbox_can_read_and_run_the_copy_but_not_change_it(project, isolated, back_end):
    need_back_end(back_end)
    probe = """#!/bin/sh
        cd "$BATON_WORKFLOW_DIR"; cat data; echo '{}' > "$BATON_OUTPUT" || exit
        for edit in 'echo x >> data' 'touch new' 'rm data' 'mv ../flow ../old' 'touch ../new'; do
          sh -c "$edit" 2> /dev/null && echo "could $edit"
        done; true
    """
    body = """
        setup: {command: $BATON_WORKFLOW_DIR/probe}
        defaults: {requires: {isolation: sandbox}}
        steps: [{id: a, workspace: new, command: $BATON_WORKFLOW_DIR/probe}]
    """
    probe = probe.replace('"$BATON_OUTPUT"', '"${BATON_OUTPUT:-/dev/null}"')
    baton = project(body, {"probe": probe, "data": "pinned-data\n"})
    argv = [*(CONTAINER if back_end == "Landlock" else ()), *COMMAND, "run", "flow"]
    env = os.environ | baton.env
    done = subprocess.run(argv, cwd=baton.repo, env=env, capture_output=True, text=True)
    printed = done.stdout + done.stderr
    assert (done.returncode, printed.count("] pinned-data")) == (0, 2), printed
    assert "] could" not in printed


def test_a_coding_session_gets_the_copy_for_its_prompt(project):
    body = (
        "invoke: allow\nsteps: [{id: a, workspace: read-only, prompt: Read $BATON_WORKFLOW_DIR/a}]"
    )
    baton = project(body, {"a": "pinned"})
    session = {"CLAUDE_CODE_SESSION_ID": "dummy"}
    turn = baton("turn", "start", "flow", "--json", **session).data
    [task] = turn["tasks"]
    assert Path(task["variables"]["BATON_WORKFLOW_DIR"], "a").read_text() == "pinned"
    assert baton("cancel", turn["run"], **session).status == 0
    wait_until(lambda: not baton.survivors())


def test_an_outside_driver_gets_a_fresh_copy_for_each_attempt(project):
    body = """
        setup: {command: 'true'}
        steps:
          - {id: a, command: x}
          - {id: b, needs: a, workspace: new, prompt_file: ask.md}
    """
    baton = project(body, {"judge.sh": JUDGE, "ask.md": "Ask."})
    run = baton("start", "flow", "--json").data["run"]
    can = {"workspace": ["new"], "setup": True, "isolation": "worktree"}
    driver = {"kind": "farm", "machine": "m", "workspace": str(baton.repo), "can": can}

    def call(command, **payload):
        return baton(command, run, "--json", json.dumps({"driver": driver, **payload})).data

    first = call("next")["lease"]
    copy = Path(first["workflowDir"])
    assert first["env"] == dict.fromkeys(("BATON_WORKFLOW_DIR", "TEAMAI_WORKFLOW_DIR"), str(copy))
    assert os.access(copy / "judge.sh", os.X_OK)
    (copy / "judge.sh").write_text("edited")
    assert call("next")["lease"] == first
    call("report", attempt=first["attempt"], revision=first["revision"], outcome="success")
    second = call("next")["lease"]
    copies = {Path(each["workflowDir"]) for each in (second, second["setup"])}
    assert [(each / "judge.sh").read_text() for each in copies] == [JUDGE, JUDGE]
    assert not copy.exists()
