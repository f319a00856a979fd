"""A branch reaches origin with its LFS objects, or not at all."""

import shutil

import pytest

from tests.rigs.repos import bare_origin, commit, git, seeded_repo, shallow_clone
from tests.workspace.rig import Job, branch, in_loop, use_lfs

FILES = {".gitattributes": "*.bin filter=lfs -text\n"}


@pytest.fixture(params=["path", "file URL", "server"])
def source(request, tmp_path):
    """Return a checkout and its origin."""
    use_lfs()
    if request.param == "server":
        gitea = request.getfixturevalue("gitea")
        origin = gitea.with_token(gitea.new_repo())
    else:
        origin = bare_origin(tmp_path / "an origin.git")
    checkout = seeded_repo(tmp_path / "checkout", FILES, origin)
    if request.param == "path":
        git(checkout, "remote", "set-url", "origin", "../an origin.git")
    return checkout, origin


@in_loop
async def test_branch_is_pushed_only_together_with_its_lfs_objects(tmp_path, source):
    checkout, origin = source
    job = await Job.start(checkout)
    made = await job.step("made", "echo large >new.bin")
    assert (await job.push(made))[branch("made")].ok
    tips = {}
    for name, content in (("known", "large\n"), ("lost", "only here")):
        git(checkout, "reset", "--hard", job.base)
        tips[branch(name)] = commit(checkout, {f"{name}.bin": content})
    pointer = git(checkout, "show", "HEAD:lost.bin") + "\n"
    git(checkout, "reset", "--hard", job.base)
    tips[branch("text")] = commit(checkout, {"looks-like-one.txt": pointer})
    shutil.rmtree(checkout / ".git/lfs/objects")
    results = await job.publisher.push(tips)
    assert [name for name in tips if not results[name].ok] == [branch("lost")]
    assert "LFS object of lost.bin" in results[branch("lost")].reason
    assert not git(checkout, "ls-remote", "origin", branch("lost"))
    later = await Job.start(shallow_clone(origin, tmp_path / "later"))
    await later.step("look", "cat new.bin", after=made)
    assert later.stdout == "large"
