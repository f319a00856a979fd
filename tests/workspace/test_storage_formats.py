"""Steps in repositories that use reftable, SHA-256, a split index or git-crypt."""

import os
import subprocess
from pathlib import Path

import pytest

from runner.workspace.clean import clean_pool, clean_run
from tests.rigs.repos import commit, git, seeded_repo
from tests.rigs.tools import need
from tests.workspace.rig import Job, branch, in_loop, project, sh


def use_newer_git(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(need("newer-git").resolve())
    os.environ["PATH"] = f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"


@pytest.mark.parametrize(
    "settings",
    [
        {"init.defaultRefFormat": "reftable"},
        {"init.defaultObjectFormat": "sha256"},
        {"core.splitIndex": "true", "core.untrackedCache": "true"},
    ],
    ids=["reftable", "sha256", "split index"],
)
@in_loop
async def test_steps_commit_merge_and_push_in_each_storage_format(tmp_path, settings):
    use_newer_git(tmp_path)
    for key, value in settings.items():
        git(Path.home(), "config", "--global", key, value)
    checkout, library = project(tmp_path), seeded_repo(tmp_path / "library", {"l.txt": "l\n"})
    git(checkout, "-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    commit(checkout, {})
    await sh(checkout, "git tag v1; git push -q; git remote set-head origin main")
    theirs = git(checkout, "for-each-ref")
    job = await Job.start(checkout)
    one = await job.step("one", "git tag mine; echo 1 >a.txt; git commit -qam one; echo >one")
    two = await job.step("two", "git switch -qc fix; echo 2 >a.txt; git add a.txt")
    await sh(checkout, "git reflog expire --all --expire=now; git gc -q --prune=now")
    script = """git describe --tags --match=v1 origin/HEAD; git tag -l mine; cat lib/l.txt
        git status --porcelain; echo 3 >a.txt; git commit -qam settle; git branch --show-current"""
    both = await job.step("one", script, after=one, merge=[two], prompt=True)
    assert job.stdout.split() == ["v1", "mine", "l", "UU", "a.txt", branch("one")]
    assert not (await job.step(None, "git log", after=both, mode="read-only")).failure
    assert (await job.push(both))[branch("one")].ok
    assert git(tmp_path / "origin.git", "show", f"{branch('one')}:a.txt") == "3"
    await clean_run(job.repository, "r1", {"ref": "main", "commit": job.base}, force=True)
    await clean_pool(job.repository)
    assert git(checkout, "for-each-ref", "refs/heads", "refs/remotes", "refs/tags") == theirs
    git(checkout, "fsck")


@in_loop
async def test_git_crypt_files_are_plain_for_a_step_and_encrypted_in_its_commits(checkout):
    await sh(checkout, f"{need('git-crypt')} init")
    commit(checkout, {".gitattributes": "*.key filter=git-crypt diff=git-crypt\n", "a.key": "a\n"})
    job = await Job.start(checkout)
    script = (
        "cat a.key; git status -s; echo b >b.key; git add b.key; git commit -qm b; echo c >c.key"
    )
    first = await job.step("edit", script)
    assert job.stdout == "a"
    for name in ("b.key", "c.key"):
        blob = subprocess.check_output(["git", "show", f"{branch('edit')}:{name}"], cwd=checkout)
        assert blob.startswith(b"\0GITCRYPT\0")
    await job.step(
        "next", f"cat b.key c.key; {need('git-crypt')} lock", after=first, mode="read-only"
    )
    assert job.stdout.split() == ["b", "c"]
    assert (checkout / ".git/git-crypt/keys/default").exists()
