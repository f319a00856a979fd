"""Preflight checks find certain failures before any step runs, as `baton doctor` does."""

import os
import shutil

import pytest

from runner.project import doctor
from runner.project.preflight import problems_here
from runner.project.project import Project
from runner.workspace.repository import Repository
from tests.rigs.repos import git
from tests.rigs.tools import need
from tests.workspace.rig import in_loop, project

FLOW = """
steps:
  - {id: plan, command: mark plan}
  - {id: fix, needs: plan, workspace: new, command: mark fix; echo a > a, deliver: push}
"""
LFS = {"art/.gitattributes": "*.psd filter=lfs -text\n"}
LFS_FILTER = {"filter.lfs.process": "git-lfs filter-process"}
CRYPT = {"filter.c.clean": '"/no where/git-crypt" clean', "filter.c.required": "true"}


def path_with(folder, *programs):
    """Git in a folder of its own, so that nothing else is found beside it."""
    (folder / "bin").mkdir()
    (folder / "bin/git").write_text(f'#!/bin/sh\nexec {shutil.which("git")} "$@"\n')
    (folder / "bin/git").chmod(0o755)
    for name in programs:
        (folder / "bin" / name).symlink_to(need(name))
    return str(folder / "bin")


@pytest.mark.parametrize(
    ("files", "settings", "programs", "hint"),
    [
        (LFS, {}, [], "Install git-lfs"),
        (LFS, LFS_FILTER, [], "Install git-lfs"),
        (LFS, {}, ["git-lfs"], "Run `git lfs install`"),
        (LFS, LFS_FILTER, ["git-lfs"], None),
        ({".gitattributes": "# *.psd filter=lfs\n*.sh filter=optional\n"}, CRYPT, [], None),
        ({".gitattributes": "*.key filter=c\n"}, CRYPT, [], "put it on PATH"),
        ({}, {"commit.gpgsign": "true", "gpg.format": "ssh"}, [], "commit.gpgsign false"),
        ({}, {"commit.gpgsign": "true", "gpg.program": "/bin/sh"}, [], None),
    ],
)
@in_loop
async def test_preflight_reports_a_missing_program(tmp_path, files, settings, programs, hint):
    checkout = project(tmp_path, files)
    for setting in settings.items():
        git(checkout, "config", *setting)
    env = {**os.environ, "PATH": path_with(tmp_path, *programs)}
    problems = await problems_here(await Repository.discover(checkout, env, tmp_path / "home"))
    assert [hint in each.hint for each in problems] == ([True] if hint else [])


@pytest.mark.parametrize(
    ("branch", "count"), [("baton", 1), ("baton/r1", 1), ("baton/r1/a/p1", 0), ("batons", 0)]
)
@in_loop
async def test_preflight_reports_only_blocking_branches(tmp_path, branch, count):
    git(checkout := project(tmp_path), "branch", branch)
    repository = await Repository.discover(checkout, os.environ, tmp_path / "home")
    assert len(await problems_here(repository, "r1")) == count


@in_loop
async def test_doctor_reports_local_and_origin_problems(tmp_path, isolated):
    checkout = project(tmp_path, LFS)
    git(checkout, "push", "--quiet", "origin", "HEAD:refs/heads/baton")
    check = await doctor._branches(await Project.open(checkout, os.environ, None))
    assert check["status"] == "missing"
    assert "git lfs install" in check["cure"] and "--delete baton" in check["cure"]


def test_no_push_job_reports_a_blocking_branch_on_origin(pipeline):
    ci = pipeline(FLOW)
    git(ci.origin, "branch", "baton", "main")
    error = ci.job().run("flow", "--no-push", "--handoff").error
    assert ("Origin has a branch named baton" in error["message"], ci.marks) == (True, [])
    git(ci.origin, "branch", "-m", "baton", "other")
    assert (ci.job(attempt=2).run("flow").status, ci.marks) == (0, ["plan", "fix"])


def test_job_that_commits_nothing_does_not_need_lfs(pipeline):
    ci = pipeline(FLOW, LFS)
    assert ci.job().run("flow", "--only", "plan", "--handoff").status == 0
    assert "git lfs install" in ci.job("fix").run().error["message"]
    assert ci.marks == ["plan"]
