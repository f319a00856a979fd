"""Baton cannot stop a session, so a task that ends without it keeps its directory for good."""

import os
import signal
import textwrap
import time
from pathlib import Path

import pytest

from runner.skill.worker import IDLE_SECONDS
from tests.rigs.baton import wait_until
from tests.rigs.repos import git, write
from tests.skill.test_turns import (
    AGENT,
    WRITE,
    await_exit,
    files_of,
    follow,
    run_folder,
    start,
    steps,
    turn,
)

TOOL = """
tools: {default: toy}
custom_tools: {toy: {command: 'mark "$PWD"; hold toy; echo {} > "$BATON_RESULT"'}}
"""
OTHER = """
schemaVersion: v1alpha1
name: other
description: Another run.
steps:
  - {id: a, workspace: new, command: 'mark "$PWD"; hold a'}
  - {id: b, needs: [], workspace: new, command: 'mark "$PWD"; hold b'}
"""
FILES = {".baton/config.yaml": TOOL, ".baton/workflows/other.yaml": OTHER}
LATE = {"LATE.txt": "late"}


def kill_worker(baton):
    (worker,) = baton.survivors(baton.repo)
    worker.kill()
    await_exit(baton)


def let_worker_give_up(baton):
    long_ago = time.time() - IDLE_SECONDS - 1
    os.utime(run_folder(baton) / "turns/called", (long_ago, long_ago))
    await_exit(baton)


def directories_of_another_run(baton):
    """Its two steps run at once, so they would take two idle worktrees."""
    other = baton.fork("run", "other")
    for name in "ab":
        baton.reach(name, other)
    for name in "ab":
        baton.release(name)
    assert other.finish().status == 0
    return baton.marks[-2:]


def assert_told(text, task):
    assert text.count("your result was not used") == 1, text
    assert f"not used. They stay in {task['directory']}," in text


@pytest.mark.parametrize("before", [None, kill_worker, let_worker_give_up])
def test_after_a_takeover_nothing_uses_the_directory_until_it_is_cleaned(project, before):
    baton = project(WRITE, FILES)
    first = start(baton)
    (task,), run = first["tasks"], first["run"]
    directory = Path(task["directory"])
    write(directory, {"a.txt": "half"})
    if before:
        before(baton)
    resume = baton.fork("resume", run, "--json")
    baton.reach("toy", resume)
    write(directory, LATE)
    refused = follow(baton, task["done"]).error
    assert refused["code"] == "driver_running"
    assert_told(refused["message"], task)
    baton.release("toy")
    done = resume.finish()
    files = files_of(baton, done.steps["write"])
    assert ("LATE.txt" in files, "a.txt" in files) == (False, before is not kill_worker)
    if before is kill_worker:
        (kept,) = done.data["kept"]
        assert git(baton.repo, "show", f"{kept['ref']}:a.txt") == "half"
    assert_told(follow(baton, task["done"]).data["notice"], task)
    if before:
        return

    assert task["directory"] not in [*baton.marks, *directories_of_another_run(baton)]
    assert git(directory, "status", "--porcelain") == "?? LATE.txt"
    assert task["directory"] in [each["name"] for each in baton("clean", "--json").data["kept"]]
    assert (directory / "LATE.txt").exists()
    assert task["directory"] in baton("clean", run, "--force", "--json").data["removed"]
    assert "has been removed" in follow(baton, task["done"]).data["notice"]
    write(directory, LATE)  # which makes the folder again
    assert baton("run", "other").status == 0
    assert task["directory"] not in baton.marks
    assert (directory / "LATE.txt").exists()


def test_later_steps_of_the_branch_move_on_and_any_next_call_says_so_once(project):
    body = """
        workspace: new
        steps:
          - {id: first, workspace: continue, prompt: Go.}
          - {id: slow, needs: first, workspace: continue, prompt: Go., timeout: 1s,
             allow_failure: true}
          - {id: after, needs: slow, workspace: continue, command: 'mark "$PWD"; hold after'}
    """
    baton = project(body)
    (first,) = start(baton)["tasks"]
    (slow,) = follow(baton, first["done"]).data["tasks"]
    assert slow["directory"] == first["directory"]  # the session itself finished that one
    wait_until(lambda: baton.marks)
    write(Path(slow["directory"]), LATE)
    told = turn(baton, "next", "last", "--wait=100ms").data
    assert_told(told["notice"], slow)
    assert "timeout" in told["notice"]
    baton.release("after")
    last = follow(baton, told["next"]).data
    assert (last["summary"]["status"], last["notice"]) == ("succeeded", None)
    assert baton.marks != [slow["directory"]]
    assert "LATE.txt" not in files_of(baton, steps(last)["after"])
    assert Path(slow["directory"], "LATE.txt").exists()


def test_a_retry_and_throw_away_worktrees_leave_a_cancelled_session_alone(project):
    body = """
        workspace: new
        steps:
          - {id: write, workspace: continue, prompt: Write.}
    """
    read_only = """
        steps:
          - {id: make, workspace: new, command: echo 1 > a.txt}
          - {id: review, needs: make, workspace: read-only, prompt: Review.}
          - {id: look, needs: [], requires: {isolation: worktree}, prompt: Look.}
          - {id: beside, needs: [], requires: {isolation: worktree}, command: 'mark "$PWD"'}
    """
    header = "schemaVersion: v1alpha1\nname: reads\ndescription: Reads.\n"
    baton = project(
        body, FILES | {".baton/workflows/reads.yaml": header + textwrap.dedent(read_only)}
    )
    (old,) = start(baton)["tasks"]
    baton("cancel", "last")
    await_exit(baton)
    baton("retry", "last")
    write(Path(old["directory"]), LATE)
    again = turn(baton, "next", "last").data
    assert_told(again["notice"], old)
    (new,) = again["tasks"]
    assert new["directory"] != old["directory"]
    assert "LATE.txt" not in files_of(baton, steps(follow(baton, new["done"]).data)["write"])

    tasks = turn(baton, "start", "reads").data["tasks"]
    while len(tasks) < 2 or not baton.marks:
        tasks = turn(baton, "next", "last").data["tasks"]
    baton("cancel", "last")
    notice = turn(baton, "next", "last").data["notice"]
    for task in tasks:
        assert f"They stay in {task['directory']}," in notice
        write(Path(task["directory"]), LATE)
    directories_of_another_run(baton)
    for task in (old, *tasks):
        assert task["directory"] not in baton.marks
        assert Path(task["directory"], "LATE.txt").exists()


def test_a_read_only_task_that_goes_on_elsewhere_says_what_became_of_its_directory(project):
    baton = project("steps: [{id: look, requires: {isolation: worktree}, prompt: Look.}]")
    (old,) = start(baton)["tasks"]
    kill_worker(baton)
    again = turn(baton, "next", "last").data
    (new,) = again["tasks"]
    assert (new["id"], new["directory"] == old["directory"]) == (old["id"], False)
    assert f"They stay in {old['directory']}," in again["notice"]
    last = follow(baton, new["done"]).data
    assert (last["summary"]["status"], last["notice"]) == ("succeeded", None)
    assert old["directory"] in baton("clean", "--json").data["removed"]  # it has no edits


def test_a_result_from_before_a_takeover_does_not_finish_the_step_that_came_back(project):
    baton = project(WRITE, FILES)
    (old,) = start(baton)["tasks"]
    resume = baton.fork("resume", "last")
    baton.reach("toy", resume)
    os.kill(resume.pid, signal.SIGTERM)
    resume.finish()
    (new,) = turn(baton, "next", "last").data["tasks"]
    assert new["directory"] != old["directory"]
    late = follow(baton, old["done"]).data
    assert_told(late["notice"], old)
    assert late["tasks"] == [new]
    assert follow(baton, new["done"]).data["summary"]["status"] == "succeeded"


def test_a_task_that_another_session_finishes_stays_with_the_first(project):
    baton = project(WRITE, FILES)
    first = start(baton)
    (task,), run, other = first["tasks"], first["run"], {"CLAUDE_CODE_SESSION_ID": "second"}
    assert turn(baton, "next", run, **other).data["tasks"] == [task]
    done = turn(baton, "done", run, task["id"], "--result=Done.", **other).data
    assert (done["summary"]["status"], done["notice"]) == ("succeeded", None)
    write(Path(task["directory"]), LATE)
    assert task["directory"] not in directories_of_another_run(baton)
    notice = follow(baton, task["done"]).data["notice"]
    assert_told(notice, task)
    assert "Another session finished it." in notice


def test_status_says_that_resume_runs_what_a_session_was_not_given(project):
    body = """
        steps:
          - {id: secret, command: 'true', requires: {env: [DEPLOY_KEY]}}
          - {id: budget, needs: [], prompt: Go., budget: {tokens: 1000}}
          - {id: second, needs: [], prompt: Go., tool: codex}
    """
    baton = project(body)
    run = baton("turn", "start", "flow", "--json", **AGENT).data["run"]
    text = baton("status", run).out
    assert f"baton resume {run}  # runs what a coding session is not given" in text
    assert not any(word in text for word in ("--strict", "--tools", "install")), text
