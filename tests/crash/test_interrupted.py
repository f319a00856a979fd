"""Regression tests: what an interrupted Baton or git leaves must not harm the next driver."""

import asyncio
import errno
import os
import shutil
import signal
import time
from contextlib import closing
from unittest.mock import Mock

import pytest

from runner.ci.checkpoints import HandoffCheckpoint
from runner.errors import BatonError
from runner.git.crash_cleanup import clean_up_orphaned_calls, registry_for_call
from runner.process.tree import REGISTRY_FORMAT
from runner.store.home import RunFolder
from tests.crash.checks import repository_errors
from tests.rigs.forked import Forked
from tests.rigs.repos import commit, git, shallow_clone, write
from tests.rigs.tools import need
from tests.workspace.rig import Job, in_loop, project, reported


@pytest.fixture
def checking_out(tmp_path):
    """Yield a Baton and its driver, whose `git checkout` is blocked in a smudge filter."""
    body = "steps: [{id: a, workspace: new, command: echo a >> slow}]"
    files = {".gitattributes": "slow filter=slow\n", "slow": "0\n"}
    with closing(Forked.with_workflow(tmp_path / "in", body, files)) as baton:
        git(baton.repo, "config", "filter.slow.smudge", "hold ${WAIT_AT:-never}; cat")
        baton.release("never")
        yield baton, baton.begin(until="checkout", WAIT_AT="checkout")


def kill(driver):
    driver.signal(signal.SIGKILL)
    driver.finish()


def test_git_call_is_stopped_only_after_its_driver_has_died(checking_out):
    baton, driver = checking_out
    at_work = baton.survivors()
    assert "git" in [process.name() for process in at_work]
    assert baton("runs").status == 0
    assert baton.survivors() == at_work
    kill(driver)
    assert baton.resume().status == 0
    assert baton.survivors() == []


def test_resume_after_a_killed_checkout_keeps_the_users_locks(checking_out):
    baton, driver = checking_out
    kill(driver)
    theirs = ["index.lock", "packed-refs.lock", "refs/heads/main.lock", "shallow.lock"]
    folder = baton.repo / ".git"
    write(folder, dict.fromkeys(theirs, ""))
    assert baton.resume().status == 0
    assert sorted(str(path.relative_to(folder)) for path in folder.rglob("*.lock")) == theirs


@pytest.mark.parametrize("shallow_lock", ["ours", "old", "open"])
@in_loop
async def test_cleanup_removes_a_killed_fetchs_locks_and_keeps_the_users(tmp_path, shallow_lock):
    folder = tmp_path / "git"
    write(registry_for_call(tmp_path / "calls", "fetch"), {f"{REGISTRY_FORMAT}-{2**40}": ""})
    theirs = ["index.lock", "objects/maintenance.lock", "packed-refs.lock", "refs/heads/main.lock"]
    write(folder, dict.fromkeys([*theirs, "shallow.lock", "refs/baton/fetched/0.lock"], ""))
    if shallow_lock == "old":
        os.utime(folder / "shallow.lock", (time.time() - 3600,) * 2)
    with (folder / ("shallow.lock" if shallow_lock == "open" else "index.lock")).open():
        await clean_up_orphaned_calls(tmp_path / "calls", folder)
    left = sorted(str(path.relative_to(folder)) for path in folder.rglob("*.lock"))
    assert left == theirs + ["shallow.lock"] * (shallow_lock != "ours")


@in_loop
async def test_interrupted_fetch_leaves_no_commit_without_its_files(tmp_path):
    author = project(tmp_path)
    clone = shallow_clone(tmp_path / "origin.git", tmp_path / "clone")
    tip = commit(author, {"large": os.urandom(50_000)})
    git(author, "push", "--quiet")
    limited = f'#!/bin/sh\nexec {need("prlimit")} --core=0 --fsize=20000 {need("git")} "$@"\n'
    write(tmp_path, {"bin/git": limited})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
        job = await Job.start(clone)
        with pytest.raises(BatonError, match="could not be fetched"):
            await job.repository.fetch_missing(tip)
    await (await Job.start(clone)).repository.fetch_missing(tip)
    assert git(clone, "cat-file", "-s", f"{tip}:large") == "50000"


@in_loop
async def test_bundle_is_written_correctly_while_a_push_is_being_planned(tmp_path, monkeypatch):
    first = await Job.start(project(tmp_path))
    job = await Job.start(shallow_clone(tmp_path / "origin.git", tmp_path / "clone"))
    theirs, ours = await first.step("a", "echo a > a"), await job.step("b", "echo b > b")
    await first.push(theirs)
    commits = job.repository.commits

    async def with_a_plan_meanwhile(*arguments):
        await job.publisher.plan(reported(theirs))
        return await commits(*arguments)

    monkeypatch.setattr(job.repository, "commits", with_a_plan_meanwhile)
    assert await job.bundler.write(tmp_path / "bundle", reported(ours))
    assert ours.changes["to"] in git(tmp_path, "bundle", "list-heads", "bundle")


@in_loop
async def test_partly_copied_index_does_not_break_the_users_git(tmp_path, monkeypatch):
    repo = project(tmp_path)
    job = await Job.start(repo)

    def cut_short(source, target):
        target.write_bytes(source.read_bytes()[:20])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copy2", cut_short)
    with pytest.raises(OSError, match="No space"):
        await job.step("a", "true")
    assert repository_errors(repo) == ""


@in_loop
async def test_handoff_never_has_a_report_without_its_artifacts(tmp_path):
    store, workspace, writer = Mock(), Mock(has_commits=False), Mock(left_out=[])
    store.run.revision, store.run.branch_nodes, store.run.base = 1, {}, {"commit": None}
    checkpoint = HandoffCheckpoint(store, workspace, RunFolder(tmp_path), writer, tmp_path)
    task = Mock(lease={"step": "a", "pass": 1}, result={"artifacts": [{"sha256": "built"}]})

    def just_stored(_):  # the checkpoint learns of the files in the next loop iteration
        asyncio.get_running_loop().call_soon(checkpoint.after_report, task)
        return ["the report"]

    store.lines = just_stored
    await checkpoint.save()
    assert writer.update.call_args.args == (["the report"],)
    assert RunFolder(tmp_path).artifacts / "built" in writer.update.call_args.kwargs["changed"]


def test_resume_removes_locks_from_worktrees_that_it_does_not_reuse(checking_out):
    baton, driver = checking_out
    kill(driver)
    for name in ("0" * 12, "f" * 12):  # the next step takes only one
        write(next(baton.home.glob("worktrees/*")), {f"{name}/index.lock": ""})
    assert baton.resume().status == 0
    assert list(baton.home.glob("worktrees/*/*/index.lock")) == []


def test_cancel_after_a_killed_driver_stops_its_step_and_keeps_the_users_lock(tmp_path):
    body = "steps: [{id: a, workspace: new, command: hold a}]"
    with closing(Forked.with_workflow(tmp_path / "in", body)) as baton:
        kill(baton.begin(until="a"))
        write(baton.repo, {".git/objects/maintenance.lock": ""})
        assert baton("cancel", "last").status == 0
        assert baton.survivors() == []
        assert (baton.repo / ".git/objects/maintenance.lock").exists()
