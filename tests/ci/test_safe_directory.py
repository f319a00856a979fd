"""In a container job, another user owns the checkout."""

import os
import shutil

import pytest

from runner.ci.safe_directory import trust_checkout
from runner.git.client import Git
from tests.ci.forges import on_both_forges
from tests.rigs.repos import git, seeded_repo, write
from tests.workspace.rig import in_loop

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")

FLOW = """
steps:
  - {id: look, command: git status --short && git log -1 && mark look}
  - {id: fix, needs: look, workspace: new, command: git log -1 && echo a > a, deliver: push}
"""
WORKSPACE = {"github": "GITHUB_WORKSPACE", "gitlab": "CI_PROJECT_DIR"}


def change_owner(folder):
    for path in (folder, *folder.rglob("*")):
        os.lchown(path, 1001, 1001)


@on_both_forges
def test_job_and_steps_can_use_a_checkout_owned_by_another_user(pipeline, platform):
    ci = pipeline(FLOW, platform=platform)
    job = ci.job()
    change_owner(job.repo)
    done = job.run("flow", **{WORKSPACE[platform]: job.repo})
    assert (done.status, ci.marks, git(ci.origin, "show", "main:a")) == (0, ["look"], "a")
    assert "REDACTED" not in done.out + done.err
    assert not (job.home / ".gitconfig").exists()


def test_checkout_outside_the_workspace_fails_with_the_safe_directory_hint(pipeline):
    ci = pipeline(FLOW)
    laptop, job = ci.laptop(), ci.job()
    change_owner(laptop.repo)
    change_owner(job.repo)
    for done in (laptop("run", "flow", "--json"), job.run("flow", GITHUB_WORKSPACE=job.home)):
        assert "git config --global --add safe.directory" in done.error["message"]


@pytest.mark.parametrize("old_git", [False, True])
@in_loop
async def test_trust_checkout_covers_submodules_but_nothing_outside(tmp_path, isolated, old_git):
    outside, root = seeded_repo(tmp_path / "outside"), seeded_repo(tmp_path / "workspace/repo")
    inner = seeded_repo(root / "lib")
    modules = '[submodule "a"]\npath = lib\n[submodule "b"]\npath = ../../outside\n'
    write(root, {".gitmodules": modules})
    change_owner(outside)
    change_owner(root)
    env = dict(os.environ)
    if old_git:  # which takes no safe.directory from the environment
        script = f'#!/bin/sh\nunset GIT_CONFIG_COUNT\nexec {shutil.which("git")} "$@"\n'
        write(tmp_path, {"bin/git": script})
        env["PATH"] = f"{tmp_path}/bin:{env['PATH']}"
    env |= await trust_checkout(root, root.parent, env)
    calls = [await Git(folder, env).attempt("log") for folder in (root, inner, outside)]
    assert [done.returncode for done in calls] == [0, 0, 128]
