"""Bundles: kept refs, and reuse of an earlier bundle's pack."""

import random

import pytest

from runner.store.handoff import read_handoff
from runner.store.handoff_writer import HandoffWriter
from runner.workspace.bundle import read_bundle
from runner.workspace.kept_refs import KEPT, keep, kept_refs
from tests.rigs.repos import bare_origin, commit, git, seeded_repo, shallow_clone, write
from tests.store.handoffs import KEY, RUN, job
from tests.workspace.rig import SECRET, Job, branch, in_loop, project, use_lfs

SIZE = 200_000


def detached_commit(checkout, files, start="main"):
    """Create a commit that is on no branch."""
    git(checkout, "switch", "--quiet", "--detach", start)
    write(checkout, files)
    made = commit(checkout, {})
    git(checkout, "switch", "--quiet", "main")
    return made


def random_bytes(seed):
    return random.Random(seed).randbytes(SIZE)


@in_loop
async def test_bundle_restores_kept_refs_except_those_with_a_secret(tmp_path):
    checkout, bundle = project(tmp_path), tmp_path / "bundle"
    first = await Job.start(checkout)
    hidden = detached_commit(checkout, {"conf": None}, detached_commit(checkout, {"conf": SECRET}))
    safe = {
        f"{KEPT}a1": detached_commit(checkout, {"draft": "x"}),
        f"{KEPT}a2-orphan": git(checkout, "commit-tree", "-m", "Anew", "main^{tree}"),
    }
    unsafe = {f"{KEPT}a3": hidden, f"{KEPT}a4-{SECRET}": safe[f"{KEPT}a1"]}
    assert await first.bundler.write(bundle, {}, safe | unsafe)

    clone = shallow_clone(tmp_path / "origin.git", tmp_path / "clone")
    second = await Job.start(clone)
    await read_bundle(second.repository, bundle, "r1", second.base)
    assert await kept_refs(second.repository, "r1") == safe
    assert await kept_refs(second.repository, "r2") == {}
    assert await second.repository.missing_commits([hidden])
    git(clone, "fsck")


@in_loop
async def test_keep_uses_a_second_ref_when_two_jobs_ran_the_same_attempt(checkout):
    repository = (await Job.start(checkout)).repository
    one, other = detached_commit(checkout, {"f": "1"}), detached_commit(checkout, {"f": "2"})
    names = [await keep(repository, "r1", f"{KEPT}a1", each) for each in (one, other, one, other)]
    assert names[:2] == names[2:] == [f"{KEPT}a1", f"{KEPT}a1-{other[:12]}"]
    assert await kept_refs(repository, "r1") == {names[0]: one, names[1]: other}


@pytest.mark.parametrize("kind", ["plain", "encrypted", "lfs", "sha256"])
@in_loop
async def test_successive_bundles_store_each_file_only_once(tmp_path, monkeypatch, kind):
    files = {"a": "a"}
    if kind == "lfs":
        use_lfs()
        files[".gitattributes"] = "*.bin filter=lfs -text\n"
    if kind == "sha256":
        monkeypatch.setenv("GIT_DEFAULT_HASH", "sha256")
    origin = bare_origin(tmp_path / "origin.git")
    checkout = seeded_repo(tmp_path / "checkout", files, origin)
    first, key = await Job.start(checkout), KEY if kind == "encrypted" else None
    a1 = detached_commit(checkout, {"1.bin": random_bytes(1)})
    a2 = detached_commit(checkout, {"note": "x"}, a1)
    b1 = detached_commit(checkout, {"2.bin": random_bytes(2)})
    b2 = detached_commit(checkout, {"copy.bin": random_bytes(1)}, b1)
    a, b = branch("a"), branch("b")
    rounds = [{a: a1}, {a: a2}, {a: a2, b: b1}, {b: b2}]
    stored, earlier, folder = {}, None, tmp_path / "ref"
    for number, tips in enumerate(rounds):
        assert await first.bundler.write(tmp_path / "new", tips, earlier=earlier)
        writer = HandoffWriter(folder, RUN, job(str(number)), None, key)
        writer.update(["{}"], bundle=tmp_path / "new")
        stored |= {each["sha256"]: each["size"] for each in writer.manifest["bundle"]}
        earlier = tmp_path / "earlier"
        assert read_handoff(folder, key).write_bundle(earlier)
    assert sum(stored.values()) < 2.1 * SIZE * (4 / 3 if key else 1)

    second = await Job.start(shallow_clone(origin, tmp_path / "clone"))
    await read_bundle(second.repository, earlier, "r1", second.base)
    git(second.repository.root, "fsck", "--strict")
    git(second.repository.root, "switch", "--quiet", "--detach", b2)
    assert (second.repository.root / "copy.bin").read_bytes() == random_bytes(1)

    other = {branch("c"): detached_commit(checkout, {"small": "other"})}
    await first.bundler.write(tmp_path / "new", other, earlier=earlier)
    assert (tmp_path / "new").stat().st_size < 2000, "objects that are no longer needed are dropped"
