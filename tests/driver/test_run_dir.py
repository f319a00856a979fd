"""The run folder on one machine. tests/ci/test_run_dir.py has it travel."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from runner.secrets.masker import Masker
from runner.store.run_dir import files
from tests.rigs.baton import COMMAND
from tests.rigs.container import CONTAINER, need_back_end
from tests.rigs.repos import git

SECRET = "canary-8f3k2m9x7q1w"
TOOL = """
custom_tools:
  toy: {command: 'cat > "$TEAMAI_RUN_DIR/prompt"; echo {} > "$BATON_RESULT"'}
tools: {default: toy}
"""


def run_dir(baton):
    (run,) = baton.home.glob("repos/*/runs/*")
    return run / "run-dir"


def stored(baton):
    return b"".join(path.read_bytes() for path in run_dir(baton).parent.glob("artifacts/*"))


def test_every_kind_of_process_shares_the_folder_until_the_run_succeeds(project):
    body = """
        setup: {command: 'echo setup >> "$BATON_RUN_DIR/log"'}
        steps:
          - {id: a, command: 'echo a >> "$TEAMAI_RUN_DIR/log"'}
          - {id: b, needs: a, workspace: new, prompt: Write to $BATON_RUN_DIR/notes.}
        finally:
          - {id: last, command: 'mark $(cat "$BATON_RUN_DIR"/log "$BATON_RUN_DIR"/prompt)'}
    """
    baton = project(body, {".baton/config.yaml": TOOL})
    done = baton.run()

    assert done.status == 0, done.err
    (line,) = baton.marks
    assert line.startswith("a setup Write to $BATON_RUN_DIR/notes.")
    assert git(baton.repo, "status", "--porcelain") == ""
    assert not run_dir(baton).exists()
    assert b"setup" in stored(baton)  # for a rerun
    baton("clean")
    assert stored(baton) == b""


@pytest.mark.parametrize(
    ("env", "mode"),
    [
        ({"CI": ""}, "attended"),
        ({"CI": "true"}, "unattended"),
        ({"CI": "true", "TEAMAI_MODE": "attended"}, "attended"),
        ({"CI": "", "TEAMAI_MODE": "unattended"}, "unattended"),
        ({"CI": "", "TEAMAI_MODE": "unattended", "BATON_RUN": "r000000000000"}, "attended"),
    ],
)
def test_steps_get_teamais_variables_and_none_of_an_outer_run(project, env, mode):
    names = "$TEAMAI_MODE $TEAMAI_WORKFLOW_ATTEMPT $BATON_RUN/$BATON_ATTEMPT $TEAMAI_RUN_DIR"
    baton = project(f"steps: [{{id: a, command: 'mark {names} $(printenv $OTHER)'}}]")
    outer = dict.fromkeys(("BATON_RUN_DIR", "TEAMAI_RUN_DIR", "TEAMAI_WORKFLOW_DIR"), "/outer")
    assert baton.run(**outer, **env, OTHER="TEAMAI_WORKFLOW_DIR").status == 0

    seen, attempt, expected, folder = baton.marks[0].split()
    assert (seen, attempt, folder) == (mode, expected, str(run_dir(baton)))


def test_a_run_that_never_uses_the_folder_records_nothing(project):
    baton = project("steps: [{id: a, command: 'true'}, {id: b, needs: a, command: 'false'}]")
    assert baton.run().status == 1
    left = {path.name for path in run_dir(baton).parent.iterdir()}
    assert left.isdisjoint({"artifacts", "run-dir.state"})
    assert b"run_files" not in (run_dir(baton).parent / "run.db").read_bytes()


RETRIED = """
steps:
  - {id: a, command: 'mark a; echo made > "$BATON_RUN_DIR/f"'}
  - {id: b, needs: a, command: 'mark $(cat "$BATON_RUN_DIR"/*); test -n "$GO"'}
"""


def test_a_retry_keeps_the_files_and_what_a_person_has_added(project):
    baton = project(RETRIED)
    assert baton.run().status == 1
    (run_dir(baton) / "g").write_text("mine")
    baton("retry", "last", "--json")
    assert baton.resume(GO="1").status == 0
    assert baton.marks == ["a", "made", "made mine"]


def test_clean_removes_the_folder_and_a_retry_then_names_the_writer(project):
    baton = project(RETRIED)
    run = baton.run().data["run"]
    assert f"the run folder of {run}" in baton("clean", "--dry-run").out
    assert run_dir(baton).exists()
    baton("clean")
    assert (run_dir(baton).exists(), stored(baton)) == (False, b"")

    baton("retry", run, "--json")
    failure = baton.resume(GO="1").steps["b"]
    assert failure["code"] == "missing_artifact"
    assert f"`baton retry {run} 'a'`" in failure["message"]
    baton("retry", run, "a", "--json")
    assert baton.resume(GO="1").status == 0
    assert baton.marks == ["a", "made", "a", "made"]


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_command_that_was_cut_off_starts_again_from_the_recorded_files(project, stop):
    baton = project("""
        steps:
          - id: a
            command: cd "$BATON_RUN_DIR"; echo 1 > log; echo in >in; ln -s in link; git init -q repo
          - id: b
            needs: a
            command: cd "$BATON_RUN_DIR"; mv in out; mkdir new; echo 2 >> log; hold b
          - {id: c, needs: b, command: 'cd "$BATON_RUN_DIR"; mark $(cat log out) * repo/.git/HEAD*'}
    """)
    process = baton.begin(until="b")
    process.signal(stop)
    process.finish()
    baton.release("b")
    done = baton.resume()

    assert done.status == 0, done.err
    assert baton.marks == ["1 2 in link log new out repo repo/.git/HEAD"]


def test_finally_sees_what_a_step_wrote_before_its_timeout(project):
    baton = project("""
        steps: [{id: a, timeout: 5m, command: 'echo 42 > "$BATON_RUN_DIR/pid"; hold a'}]
        finally: [{id: stop, command: 'mark $(cat "$BATON_RUN_DIR/pid")'}]
    """)
    process = baton.begin(until="a")
    baton.skip_minutes(6)
    assert (process.finish().status, baton.marks) == (1, ["42"])


@pytest.mark.parametrize("write", ['echo "$KEY" >> notes', 'touch "$KEY"', "ln -s notes $KEY"])
def test_a_secret_fails_its_step_and_is_undone(project, write):
    baton = project(
        f"""
        steps:
          - {{id: a, command: 'echo safe > "$BATON_RUN_DIR/notes"'}}
          - id: b
            needs: a
            requires: {{env: [KEY]}}
            command: cd "$BATON_RUN_DIR"; echo also > other; {write}
          - {{id: c, needs: b, if: always(), command: 'cd "$BATON_RUN_DIR"; mark * $(cat *)'}}
    """,
        {".baton/env/secrets.yaml": "secrets: [{key: KEY}]"},
    )
    done = baton.run(KEY=SECRET)

    assert done.steps["b"]["code"] == "secret_in_commit"
    assert baton.marks == ["notes other safe also"]
    history = (run_dir(baton).parent / "run.db").read_bytes()
    assert SECRET.encode() not in stored(baton) + history + (done.out + done.err).encode()


def test_a_step_may_keep_a_secret_there_while_it_runs(project):
    baton = project("""
        steps:
          - id: login
            requires: {env: [API_TOKEN]}
            command: cd "$BATON_RUN_DIR"; echo $API_TOKEN > key; hold login; test -s key; rm key
          - {id: beside, needs: [], command: hold beside}
          - {id: after, needs: beside, command: hold after}
    """)
    process = baton.begin(until="login", API_TOKEN=SECRET)
    baton.release("beside")
    baton.reach("after", process)
    assert stored(baton) == b""
    baton.release("login")
    baton.release("after")
    assert process.finish().status == 0


def test_a_secret_that_setup_leaves_never_reaches_the_step(project):
    baton = project("""
        setup: {command: 'echo $API_TOKEN > "$BATON_RUN_DIR/rc"', requires: {env: [API_TOKEN]}}
        steps: [{id: a, workspace: new, command: mark ran}]
    """)
    done = baton.run(API_TOKEN=SECRET)
    assert (done.steps["a"]["code"], baton.marks) == ("secret_in_commit", [])


def test_a_step_may_remove_the_folder_or_put_a_link_in_its_place(project):
    baton = project(
        """
        steps:
          - {id: a, command: 'touch "$BATON_RUN_DIR/f"'}
          - {id: b, needs: a, command: 'rm -r "$BATON_RUN_DIR"; ln -s "$PWD" "$BATON_RUN_DIR"'}
          - {id: c, needs: b, command: 'mark "[$(ls -A "$BATON_RUN_DIR/")]"; false'}
    """,
        {"mine": "private"},
    )
    assert baton.run().steps["b"]["status"] == "succeeded"
    assert (baton.marks, stored(baton)) == (["[]"], b"")


@pytest.mark.parametrize("back_end", ["bubblewrap", "Landlock"])
def test_a_sandboxed_step_writes_to_the_folder_and_sees_nothing_beside_it(
    project, isolated, back_end
):
    need_back_end(back_end)
    baton = project("""
        defaults: {requires: {isolation: sandbox}}
        steps:
          - {id: a, command: 'mkdir "$BATON_RUN_DIR/d"; echo 7 > "$BATON_RUN_DIR/d/f"'}
          - id: b
            needs: a
            workspace: new
            command: cd "$BATON_RUN_DIR"; mv d/f g; if cat ../run.db; then exit 1; fi; cat g
    """)
    prefix = CONTAINER if back_end == "Landlock" else ()
    argv = [*prefix, *COMMAND, "run", "flow", "--json"]
    done = subprocess.run(argv, cwd=baton.repo, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "[b] 7" in done.stderr


def test_the_example_driver_and_batons_own_share_the_folder(project):
    baton = project("""
        steps:
          - {id: a, command: 'echo $TEAMAI_WORKFLOW_ATTEMPT > "$TEAMAI_RUN_DIR/f"'}
          - {id: b, needs: a, requires: {labels: [own]}, command: 'mark $(cat "$BATON_RUN_DIR/f")'}
    """)
    run = baton("start", "flow", "--json").data["run"]
    example = Path(__file__).parents[2] / "examples/driver/driver.py"
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run([sys.executable, example, run], cwd=baton.repo, env=env, stdout=-1)
    assert "wait" in json.loads(done.stdout)["data"]
    assert baton.resume("--labels", "own").status == 0
    assert baton.marks[0].startswith(f"{run}/a")


def test_the_largest_entries_are_left_out_until_the_rest_fits(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "FILE_LIMIT", 6)
    monkeypatch.setattr(files, "SIZE_LIMIT", 100)
    (tmp_path / "many").mkdir()
    for name in ("notes", *(f"many/{number}" for number in range(20))):
        (tmp_path / name).write_text("x")
    (tmp_path / "big").write_text("x" * 100)
    kinds = {path: found.kind for path, found in files.scan(tmp_path).items()}
    assert kinds == {"notes": "file", "many": "large", "big": "large"}


def test_a_folder_that_becomes_a_link_after_the_scan_is_not_followed(tmp_path):
    root, outside, store = tmp_path / "root", tmp_path / "outside", tmp_path / "run/store"
    for folder in (root / "d", outside):
        folder.mkdir(parents=True)
        (folder / "f").write_text(folder.name)
    found = files.scan(root)
    (root / "d").rename(root / "old")
    (root / "d").symlink_to(outside)

    entries, _ = files.store_files(root, found, store, Masker([]))
    files.remove_entry(root, "d/f")
    assert (entries["d/f"]["kind"], list(store.iterdir())) == ("special", [])
    assert (outside / "f").exists()
