"""Merging without a worktree, with and without `git merge-tree --write-tree`."""

import os
import shutil

import pytest

from runner.workspace.merging import ConflictError, merged_tree
from tests.rigs.repos import commit, git, shallow_clone, write
from tests.workspace.rig import Job, contents, in_loop, project

LINES = "".join(f"{n}\n" for n in range(20))


@pytest.mark.parametrize("is_old", [False, True])
@in_loop
async def test_merged_tree_handles_renames_and_conflicts_without_touching_the_checkout(
    tmp_path, monkeypatch, is_old
):
    checkout = project(tmp_path, {"list": LINES})
    if is_old:
        script = f'#!/bin/sh\ntest "$1" = merge-tree && exit 129\nexec {shutil.which("git")} "$@"\n'
        write(tmp_path, {"bin/git": script})
        monkeypatch.setenv("PATH", f"{tmp_path}/bin{os.pathsep}{os.environ['PATH']}")

    def on(start, files):
        git(checkout, "switch", "--quiet", "--detach", start)
        return commit(checkout, files)

    shared = on("main", {"old": "work"})
    ours = on(shared, {"list": None, "moved": LINES, "a b.txt": "ours"})
    theirs, rival = on("main", {"list": f"{LINES}more\n"}), on("main", {"a b.txt": "theirs"})
    repository = (await Job.start(checkout)).repository
    before = contents(checkout), (checkout / ".git/index").read_bytes()
    tree = await merged_tree(repository, ours, theirs, shared)
    assert git(checkout, "diff", "--name-status", ours, tree).split() == ["M", "moved", "D", "old"]
    with pytest.raises(ConflictError) as caught:
        await merged_tree(repository, ours, rival)
    assert caught.value.paths == ["a b.txt"]
    assert (contents(checkout), (checkout / ".git/index").read_bytes()) == before


@in_loop
async def test_shallow_clone_is_deepened_only_as_far_as_the_merge_base(tmp_path):
    source = project(tmp_path)
    history = "".join(
        "commit refs/heads/main\ncommitter A <a@example.invalid> 1 +0000\ndata 0\n"
        + "from refs/heads/main^0\n" * (n == 0)
        for n in range(400)
    )
    await (await Job.start(source)).repository.git.run("fast-import", stdin=history.encode())
    git(source, "switch", "--quiet", "--create", "side", "main~40")
    fork, side = git(source, "rev-parse", "HEAD"), commit(source, {"side": ""})
    git(source, "push", "--quiet", "origin", "main", "side")
    job = await Job.start(clone := shallow_clone(tmp_path / "origin.git", tmp_path / "job"))
    await job.repository.fetch_missing(side)
    await job.repository.deepen_to_merge_base(job.base, side)
    assert git(clone, "merge-base", job.base, side) == fork
    assert int(git(clone, "rev-list", "--count", "HEAD")) < 300
