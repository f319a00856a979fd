"""Runs follow their repository when its folder is moved, and stay behind when it is copied."""

import shutil

import pytest

from tests.rigs.repos import git, seeded_repo

FLOW = """
steps:
  - id: work
    workspace: new
    workflow:
      steps:
        - {id: one, workspace: continue, command: echo 1 > one}
        - {id: ok, needs: one, approve: "Go on?"}
        - {id: two, needs: ok, workspace: continue, command: cp one two}
"""


def resumable_run(project):
    """Start a run and answer its gate, so that it is ready to resume."""
    baton = project(FLOW)
    run = baton.run().data["run"]
    assert baton("respond", run, "work.ok", "yes").status == 0
    return baton, run


@pytest.mark.parametrize("has_id", [True, False], ids=["stored by 2.0", "stored by 1.0"])
def test_a_waiting_run_finishes_in_the_moved_folder(project, tmp_path, has_id):
    baton, run = resumable_run(project)
    if not has_id:
        shutil.rmtree(baton.home / "clones")
        shutil.rmtree(baton.repo / ".git/refs/baton/clone")
    baton.repo = baton.repo.rename(tmp_path / "moved")
    done = baton("resume", "last" if has_id else run, "--json")
    assert done.status == 0, done
    assert git(baton.repo, "show", f"{done.steps['work.two']['changes']['to']}:two") == "1"


def test_runs_belong_to_neither_a_copied_repository_nor_a_new_one_at_the_old_path(
    project, tmp_path
):
    baton, run = resumable_run(project)
    old, moved = baton.repo, tmp_path / "moved"
    baton.repo = shutil.copytree(old, tmp_path / "copy")
    assert run not in baton("runs").out
    assert str(old) in baton("resume", run, "--json").error["message"]
    baton.repo = old.rename(moved)
    assert run in baton("runs").out
    baton.repo = seeded_repo(old, {"other": "project"})
    assert run not in baton("runs").out


def test_an_uncreatable_home_folder_suggests_setting_baton_home(project, tmp_path):
    (tmp_path / "file").touch()
    error = project(FLOW).run(BATON_HOME="", HOME=tmp_path / "file", XDG_DATA_HOME="").error
    assert (error["code"], "Set BATON_HOME" in error["message"]) == ("system_error", True)
