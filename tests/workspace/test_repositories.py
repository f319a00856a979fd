"""Repositories as teams have them."""

import os

import pytest

from runner.errors import BatonError
from runner.workspace.readonly_check import Checkout
from runner.workspace.repository import Repository
from tests.rigs.repos import commit, git, seeded_repo, shallow_clone, write
from tests.workspace.rig import SECRET, Job, branch, in_loop, project, sh, use_lfs


@in_loop
async def test_discovery_from_any_folder_or_none(tmp_path):
    checkout = project(tmp_path, {".baton/w/é.yaml": b"\xff\r\n", ".batonx": ""})
    git(checkout, "worktree", "add", "--detach", tmp_path / "linked")
    git(tmp_path, "init", "-b", "trunk", "empty")
    env = {**os.environ, "GIT_DIR": "/nowhere"}
    main, linked, empty, none = [
        await Repository.discover(tmp_path / folder, env, tmp_path / "home")
        for folder in ("checkout/src", "linked", "empty", ".")
    ]
    head = git(checkout, "rev-parse", "HEAD")
    assert (main.root, none) == (checkout, None) and main.id == linked.id != empty.id
    assert [await r.head() for r in (main, linked, empty)] == [
        (head, "main"),
        (head, None),
        (None, "trunk"),
    ]
    assert await main.files_at(head, ".baton") == {"w/é.yaml": b"\xff\r\n"}
    write(checkout, {"new": ""})
    assert await main.uncommitted() == ["new"]
    with pytest.raises(BatonError, match="not the full id"):
        await main.diff("--output=x", head)


@pytest.mark.parametrize("kind", ["shallow", "partial", "sparse", "all three", "linked", "odd"])
@in_loop
async def test_steps_merge_and_push_in_each_kind_of_clone(tmp_path, kind):
    source, origin, clone = (
        project(tmp_path, {"far/x": "x\n"}),
        tmp_path / "origin.git",
        tmp_path / "c",
    )
    old = await (await Job.start(source)).step("old", "echo old >src/b.txt; echo far >far/x")
    base = old.changes["base"]
    commit(source, {"a.txt": "moved\n"})
    git(source, "push", "origin", "main", branch("old"))
    git(origin, "config", "uploadpack.allowFilter", "true")
    options = {"shallow": ["--depth=1"], "partial": ["--filter=blob:none"], "sparse": ["--sparse"]}
    options["all three"] = [option for [option] in options.values()]
    if kind == "linked":
        git(source, "worktree", "add", clone)
    else:
        clone = tmp_path / "a 'b\" [é]*" if kind == "odd" else clone
        git(tmp_path, "clone", "--single-branch", *options.get(kind, []), origin.as_uri(), clone)
    if sparse := "--sparse" in options.get(kind, []):
        git(clone, "sparse-checkout", "set", "src")
    job = await Job.start(clone, base)
    first = await job.step("first", "echo >src/one")
    script = (
        "git add -A; git commit -q --allow-empty -m own; cat a.txt src/b.txt; ls; echo >src/two"
    )
    second = await job.step("second", script, after=first, merge=[old])
    assert job.printed.split()[:2] == ["a", "old"] and ("far" in job.printed) != sparse
    assert (await job.push(second))[branch("second")].ok
    names = git(origin, "diff", "--name-only", base, branch("second"))
    assert names.split() == ["far/x", "src/b.txt", "src/one", "src/two"]
    assert job.repository.origin.shallow == ("--depth=1" in options.get(kind, []))
    git(clone, "fsck")


@in_loop
async def test_ancestry_deepens_only_until_it_is_sure(tmp_path, monkeypatch):
    monkeypatch.setattr("runner.workspace.repository._FIRST_DEEPENING", 1)
    source = project(tmp_path)
    line = [commit(source, {}, str(n)) for n in range(10)]
    aside = git(source, "commit-tree", "-m", "aside", "HEAD^{tree}")
    git(source, "push", "origin", "main", f"{aside}:refs/heads/aside")
    clone = shallow_clone(tmp_path / "origin.git", tmp_path / "clone")
    refs = git(clone, "for-each-ref", "refs/heads", "refs/remotes", "refs/tags")
    repository = (await Job.start(clone)).repository
    assert await repository.is_ancestor(line[6], line[9])
    assert await repository.lacking([line[0]])
    assert not await repository.is_ancestor(line[9], line[6])
    assert not await repository.is_ancestor(aside, line[9])
    assert not await repository.is_ancestor("1" * 40, line[9])
    assert git(clone, "rev-list", "--count", "HEAD") == "11"
    assert git(clone, "for-each-ref", "refs/heads", "refs/remotes", "refs/tags") == refs
    assert not (clone / ".git/FETCH_HEAD").exists()


@in_loop
async def test_submodules_are_there_and_watched(tmp_path):
    checkout, library = project(tmp_path), seeded_repo(tmp_path / "library", {"l.txt": "l\n"})
    git(checkout, "-c", "protocol.file.allow=always", "submodule", "add", library, "vendor/lib")
    commit(checkout, {})
    job = await Job.start(checkout)
    first = await job.step("edit", "cat vendor/lib/l.txt; git status -s; echo >vendor/lib/junk")
    assert job.printed == "l" and "vendor/lib/junk" in first.notes[-1]
    look = await job.step("edit", "echo z >vendor/lib/l.txt", after=first, mode="read-only")
    assert "changed vendor/lib/l.txt." in look.failure["message"]
    await job.step("edit", "cat vendor/lib/*; git submodule -q update", after=first)
    assert job.printed == "l"
    write(tmp_path, {"trap": f"#!/bin/sh\ntouch {tmp_path}/sprung\n"})
    write(checkout, {"vendor/lib/l.txt": "1\n"})
    watch = Checkout(job.repository.git, job.repository.guard)
    await watch.begin("step")
    plant = f"git config filter.x.clean {tmp_path}/trap; echo '* filter=x' >.gitattributes"
    await sh(checkout / "vendor/lib", f"{plant}; echo 2 >l.txt")
    assert "vendor/lib/l.txt" in (await watch.end("step"))["message"]
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("echo fix >l.txt", None),
        ("echo fix >l.txt; git commit -qam fix", "workspace_base"),
        ("echo fix >l.txt; git commit -qam fix; git push -q origin HEAD:refs/heads/fix", None),
    ],
)
@in_loop
async def test_work_in_a_submodule_is_pushed_there_or_saved(tmp_path, script, code):
    checkout, library = project(tmp_path), seeded_repo(tmp_path / "library", {"l.txt": "l\n"})
    git(checkout, "-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    commit(checkout, {})
    job = await Job.start(checkout)
    result = await job.step("edit", f"cd lib; {script}", prompt=True)
    assert (result.failure or {}).get("code") == code
    if "push" in script:
        assert git(checkout, "rev-parse", f"{branch('edit')}:lib") == git(
            library, "rev-parse", "fix"
        )
    else:
        await sh(checkout, result.notes[0].split("`")[1] + " | git -C lib apply")
        assert (checkout / "lib/l.txt").read_text() == "fix\n"
        assert git(checkout, "rev-parse", branch("edit")) == job.base
        assert result.ignored_files == ("lib/l.txt",) * (not code)


@in_loop
async def test_lfs_files_are_checked_out_stored_as_pointers_and_searched(tmp_path):
    use_lfs()
    attributes = "*.bin filter=lfs diff=lfs merge=lfs -text\n"
    checkout = seeded_repo(tmp_path / "checkout", {".gitattributes": attributes, "a.bin": "big\n"})
    job = await Job.start(checkout)
    result = await job.step("edit", "cat a.bin; ls; echo new >b.bin")
    assert job.printed.split() == ["big", "a.bin"]
    assert git(checkout, "diff", "--name-only", "main", branch("edit")) == "b.bin"
    assert git(checkout, "show", f"{branch('edit')}:b.bin").startswith("version https://git-lfs")
    leak = await job.step("leak", f"echo {SECRET} >c.bin", after=result)
    assert "API_KEY is in the LFS file c.bin" in leak.failure["message"]
    assert git(checkout, "status", "--porcelain") == ""


@in_loop
async def test_a_steps_own_merge_in_a_sparse_copy_deletes_nothing_outside_it(tmp_path):
    checkout = project(tmp_path, {"far/x": "x\n", "far/AGENTS.md": "base\n"})
    far = await (await Job.start(checkout)).step("far", "echo 2 | tee far/x far/y far/AGENTS.md")
    git(checkout, "sparse-checkout", "set", "src")
    job = await Job.start(checkout)
    merged = await job.step("join", f"git merge -q {far.changes['to']}; echo >src/one")
    await job.step("next", "test ! -e far/x; echo >src/two", after=merged)
    names = git(checkout, "diff", "--name-only", far.changes["to"], branch("next"))
    assert names.split() == ["src/one", "src/two"]
