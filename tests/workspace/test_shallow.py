"""Ancestry queries give the same answers in a shallow clone as in a full one."""

import random
import shutil
import subprocess

import pytest

from runner.workspace.merging import merged_tree
from tests.rigs.repos import bare_origin, commit, git, shallow_clone, url
from tests.workspace.rig import Job, branch, in_loop, project


def random_history(origin, rng, size=60):
    """Create commits that each have one or two recent parents. Return them oldest first."""
    script = []
    for n in range(1, size + 1):
        near = range(max(1, n - 4), n)
        parents = rng.sample(near, min(len(near), rng.choice([1, 1, 2])))
        script += [f"commit refs/heads/c{n}", f"mark :{n}", f"committer T <t@t> {n} +0000"]
        script += ["data 0", *map("{} :{}".format, ("from", "merge"), parents), ""]
    subprocess.run(["git", "fast-import", "--quiet"], cwd=origin, input="\n".join(script).encode())
    return git(origin, "rev-parse", *(f"c{n}" for n in range(1, size + 1))).split()


@pytest.mark.parametrize("seed", range(4))
@in_loop
async def test_shallow_clone_ancestry_matches_a_full_clone(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("runner.workspace.repository._FIRST_DEEPENING", 1)
    rng, origin = random.Random(seed), bare_origin(tmp_path / "origin.git")
    history = random_history(origin, rng)
    clone = shallow_clone(origin, tmp_path / "clone", "c60")
    repository = (await Job.start(clone)).repository
    for _ in range(5):
        one, other = rng.sample(history[35:], 2)
        # This moves the shallow boundary, even to commits whose parents are present.
        git(clone, "fetch", f"--depth={rng.randint(1, 3)}", "origin", one, other)
        expected = set(git(origin, "rev-list", one, f"^{other}").split())
        if rng.random() < 0.3:
            assert await repository.is_ancestor(one, other) == (not expected)
        assert set(await repository.commits([one], [other])) == expected


@in_loop
async def test_work_at_the_shallow_boundary_is_merged_and_pushed(tmp_path):
    source, origin = project(tmp_path), tmp_path / "origin.git"
    first = await Job.start(source)
    landed, other = [await first.step(name, f"echo >{name}") for name in ("landed", "other")]
    await first.push(landed, other)
    git(origin, "update-ref", "refs/heads/main", landed.changes["to"])
    job = await Job.start(shallow_clone(origin, tmp_path / "job"), first.base)
    both = await job.step("both", "echo >both", after=landed, merge=[other])
    assert (await job.push(both))[branch("both")].ok
    added = git(origin, "diff", "--name-only", first.base, branch("both"))
    assert added.split() == ["both", "landed", "other"]


@in_loop
async def test_merged_tree_fetches_the_merge_base_in_a_shallow_clone(tmp_path):
    source, origin = project(tmp_path), tmp_path / "origin.git"
    side = commit(source, {"a.txt": None})
    git(source, "push", "origin", "HEAD:refs/heads/side")
    git(source, "reset", "--hard", "HEAD~")
    tip = commit(source, {"new": ""})
    git(source, "push")
    git(tmp_path, "clone", "--depth=1", "--no-single-branch", url(origin), "job")
    tree = await merged_tree((await Job.start(tmp_path / "job")).repository, tip, side)
    files = git(tmp_path / "job", "ls-tree", "--name-only", tree).split()
    assert files == [".gitignore", "new", "src"]


@in_loop
async def test_merging_a_runs_own_commits_does_not_contact_origin(tmp_path):
    commit(source := project(tmp_path), {"more": ""})
    git(source, "push")
    job = await Job.start(shallow_clone(tmp_path / "origin.git", tmp_path / "job"))
    shutil.rmtree(tmp_path / "origin.git")
    one, two = [await job.step(name, f"echo >{name}") for name in ("one", "two")]
    both = await job.step("both", "echo >both", after=one, merge=[two])
    assert len(await job.repository.commits([both.changes["to"]], [job.base])) == 4
