"""`baton apply` with LFS, other versions and formats of git, runs of 1.0, and runs that waited."""

import os
import shutil
from pathlib import Path

import pytest

from tests.apply.rig import LINES, applied, editing, read, refused
from tests.delivery.watching import Watching
from tests.formats.opening import Opened
from tests.rigs.jobs import Ci
from tests.rigs.repos import commit, git, write
from tests.workspace.rig import use_lfs
from tests.workspace.test_storage_formats import use_newer_git


def test_lfs_files_of_a_ci_run_arrive_with_their_content(pipeline):
    use_lfs()
    ci = pipeline(editing("echo large > new.bin"), {".gitattributes": "*.bin filter=lfs -text\n"})
    job, laptop = ci.job(), ci.laptop()
    for clone in (job, laptop):
        git(clone.repo, "lfs", "install", "--local")
    run = job.run("flow", "--park").data["run"]
    assert laptop("apply", run, "--json").data["files"] == ["new.bin"]
    assert read(laptop, "new.bin") == "large\n"


@pytest.mark.parametrize("kind", ["reftable and SHA-256", "no merge-tree"])
def test_the_round_trip_with_another_git(project, tmp_path, kind):
    if kind == "no merge-tree":  # as before git 2.38
        script = f'#!/bin/sh\ntest "$1" = merge-tree && exit 129\nexec {shutil.which("git")} "$@"\n'
        write(tmp_path, {"bin/git": script})
        os.environ["PATH"] = f"{tmp_path}/bin{os.pathsep}{os.environ['PATH']}"
    else:
        use_newer_git(tmp_path)
        git(Path.home(), "config", "--global", "init.defaultRefFormat", "reftable")
        git(Path.home(), "config", "--global", "init.defaultObjectFormat", "sha256")
    baton = project(editing("sed -i s/mine/better/ a", "echo b > b"), {"a": LINES})
    commit(baton.repo, {"c": "c\n"})
    write(baton.repo, {"a": LINES + "mine\n"})
    baton.run("--dirty")
    git(baton.repo, "revert", "--no-commit", "HEAD")
    assert "`git revert` is in progress" in refused(baton)["message"]
    git(baton.repo, "revert", "--abort")
    assert applied(baton, "s1")["result"] == "copied"
    assert applied(baton)["result"] == "uncommitted"
    assert read(baton, "a") == LINES + "better\n"
    assert git(baton.repo, "status", "--short") == " M a"
    assert git(baton.repo, "show", "baton/before-apply:a") == LINES + "mine"


@pytest.mark.parametrize("name", ["store", "run-ref"])
def test_a_run_that_1_0_stored(tmp_path, name):
    with Ci(tmp_path, None, platform="generic") as ci:
        fixture = Opened(ci, Path(__file__).parents[1] / f"formats/1/{name}.tar.gz")
        result = fixture.baton("apply", fixture.run, "--json").data
        assert (result["result"], result["left_out"]) == ("merged", [])
        assert "title.txt" in result["files"] and git(fixture.repo, "status", "--short") == ""


def test_after_a_wait_what_people_rewrote_stays_rewritten(pipeline):
    project = Watching(pipeline)
    project.begin(project.forge.add_issue(), "echo > mistake")
    project.rewrite("origin/main", {"theirs": "x"})
    project.ask()
    project.round("echo > second")
    laptop = project.ci.laptop()
    assert laptop("apply", project.run, "--json").data["files"] == ["second", "theirs"]
