"""Repository discovery, and steps in shallow, partial and sparse clones, with submodules or LFS."""

import os

import pytest

from runner.errors import BatonError
from runner.workspace.readonly_check import CheckoutWatcher
from runner.workspace.repository import Repository
from tests.rigs.repos import commit, git, seeded_repo, shallow_clone, write
from tests.workspace.rig import SECRET, Job, branch, in_loop, project, sh, use_lfs


@in_loop
async def test_repository_is_discovered_from_a_subfolder_or_linked_worktree(checkout, tmp_path):
    git(checkout, "worktree", "add", "--detach", tmp_path / "linked")
    git(tmp_path, "init", "-b", "trunk", "empty")
    env = {**os.environ, "GIT_DIR": "/nowhere"}
    main, linked, empty, none = [
        await Repository.discover(tmp_path / folder, env, tmp_path / "home")
        for folder in ("checkout/src", "linked", "empty", ".")
    ]
    head = git(checkout, "rev-parse", "HEAD")
    assert (main.root, none) == (checkout, None) and main.id == linked.id != empty.id
    heads = [await repository.head() for repository in (main, linked, empty)]
    assert heads == [(head, "main"), (head, None), (None, "trunk")]


@in_loop
async def test_files_at_reads_the_exact_bytes_of_one_folder(tmp_path):
    job = await Job.start(project(tmp_path, {".baton/w/é.yaml": b"\xff\r\n", ".batonx": ""}))
    assert await job.repository.files_at(job.base, ".baton") == {"w/é.yaml": b"\xff\r\n"}


@in_loop
async def test_uncommitted_lists_an_untracked_file(checkout):
    write(checkout, {"new": ""})
    assert await (await Job.start(checkout)).repository.uncommitted() == ["new"]


@in_loop
async def test_diff_rejects_an_option_in_place_of_a_commit(checkout):
    job = await Job.start(checkout)
    with pytest.raises(BatonError, match="not the full id"):
        await job.repository.diff("--output=x", job.base)


@pytest.mark.parametrize("kind", ["shallow", "partial", "sparse", "all three", "linked", "odd"])
@in_loop
async def test_steps_merge_and_push_in_each_kind_of_clone(tmp_path, kind):
    source = project(tmp_path, {"far/x": "x\n"})
    origin, clone = tmp_path / "origin.git", tmp_path / "c"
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
    assert job.stdout.split()[:2] == ["a", "old"] and ("far" in job.stdout) != sparse
    assert (await job.push(second))[branch("second")].ok
    names = git(origin, "diff", "--name-only", base, branch("second"))
    assert names.split() == ["far/x", "src/b.txt", "src/one", "src/two"]
    assert job.repository.origin.shallow == ("--depth=1" in options.get(kind, []))
    git(clone, "fsck")


@in_loop
async def test_is_ancestor_deepens_a_shallow_clone_only_as_needed(tmp_path, monkeypatch):
    monkeypatch.setattr("runner.workspace.repository._FIRST_DEEPENING", 1)
    source = project(tmp_path)
    line = [commit(source, {}, str(n)) for n in range(10)]
    aside = git(source, "commit-tree", "-m", "aside", "HEAD^{tree}")
    git(source, "push", "origin", "main", f"{aside}:refs/heads/aside")
    clone = shallow_clone(tmp_path / "origin.git", tmp_path / "clone")
    refs = git(clone, "for-each-ref", "refs/heads", "refs/remotes", "refs/tags")
    repository = (await Job.start(clone)).repository
    assert await repository.is_ancestor(line[6], line[9])
    assert await repository.missing_commits([line[0]])
    assert not await repository.is_ancestor(line[9], line[6])
    assert not await repository.is_ancestor(aside, line[9])
    assert not await repository.is_ancestor("1" * 40, line[9])
    assert git(clone, "rev-list", "--count", "HEAD") == "11"
    assert git(clone, "for-each-ref", "refs/heads", "refs/remotes", "refs/tags") == refs
    assert not (clone / ".git/FETCH_HEAD").exists()


def add_submodule(checkout, path):
    library = seeded_repo(checkout.parent / "library", {"l.txt": "l\n"})
    git(checkout, "-c", "protocol.file.allow=always", "submodule", "add", library, path)
    commit(checkout, {})
    return library


@in_loop
async def test_submodules_are_checked_out_and_reset_between_steps(checkout):
    add_submodule(checkout, "vendor/lib")
    job = await Job.start(checkout)
    first = await job.step("edit", "cat vendor/lib/l.txt; git status -s; echo >vendor/lib/junk")
    assert job.stdout == "l" and "vendor/lib/junk" in first.notes[-1]
    look = await job.step("edit", "echo z >vendor/lib/l.txt", after=first, mode="read-only")
    assert "changed vendor/lib/l.txt." in look.failure["message"]
    await job.step("edit", "cat vendor/lib/*; git submodule -q update", after=first)
    assert job.stdout == "l"


@in_loop
async def test_read_only_check_sees_a_submodule_edit_and_runs_no_filter_of_it(checkout, tmp_path):
    add_submodule(checkout, "vendor/lib")
    job = await Job.start(checkout)
    write(tmp_path, {"trap": f"#!/bin/sh\ntouch {tmp_path}/sprung\n"})
    write(checkout, {"vendor/lib/l.txt": "1\n"})
    watcher = CheckoutWatcher(job.repository.git, job.repository.guard)
    await watcher.begin("step")
    plant = f"git config filter.x.clean {tmp_path}/trap; echo '* filter=x' >.gitattributes"
    await sh(checkout / "vendor/lib", f"{plant}; echo 2 >l.txt")
    assert "vendor/lib/l.txt" in (await watcher.end("step"))["message"]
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
async def test_unpushed_work_in_a_submodule_is_saved_as_a_patch(checkout, script, code):
    library = add_submodule(checkout, "lib")
    job = await Job.start(checkout)
    result = await job.step("edit", f"cd lib; {script}", prompt=True)
    assert (result.failure or {}).get("code") == code
    if "push" in script:
        recorded = git(checkout, "rev-parse", f"{branch('edit')}:lib")
        assert recorded == git(library, "rev-parse", "fix")
    else:
        await sh(checkout, result.notes[0].split("`")[1] + " | git -C lib apply")
        assert (checkout / "lib/l.txt").read_text() == "fix\n"
        assert git(checkout, "rev-parse", branch("edit")) == job.base
        assert result.ignored_files == ("lib/l.txt",) * (not code)


@in_loop
async def test_lfs_files_are_checked_out_and_committed_as_pointers(tmp_path):
    use_lfs()
    attributes = "*.bin filter=lfs diff=lfs merge=lfs -text\n"
    checkout = seeded_repo(tmp_path / "checkout", {".gitattributes": attributes, "a.bin": "big\n"})
    job = await Job.start(checkout)
    await job.step("edit", "cat a.bin; ls; echo new >b.bin")
    assert job.stdout.split() == ["big", "a.bin"]
    assert git(checkout, "diff", "--name-only", "main", branch("edit")) == "b.bin"
    assert git(checkout, "show", f"{branch('edit')}:b.bin").startswith("version https://git-lfs")
    assert git(checkout, "status", "--porcelain") == ""


@in_loop
async def test_secret_in_an_lfs_file_is_found(tmp_path):
    use_lfs()
    job = await Job.start(project(tmp_path, {".gitattributes": "*.bin filter=lfs -text\n"}))
    leak = await job.step("leak", f"echo {SECRET} >c.bin")
    assert "API_KEY is in the LFS file c.bin" in leak.failure["message"]


@in_loop
async def test_merge_in_a_sparse_worktree_deletes_nothing_outside_it(tmp_path):
    checkout = project(tmp_path, {"far/x": "x\n", "far/AGENTS.md": "base\n"})
    far = await (await Job.start(checkout)).step("far", "echo 2 | tee far/x far/y far/AGENTS.md")
    git(checkout, "sparse-checkout", "set", "src")
    job = await Job.start(checkout)
    merged = await job.step("join", f"git merge -q {far.changes['to']}; echo >src/one")
    await job.step("next", "test ! -e far/x; echo >src/two", after=merged)
    names = git(checkout, "diff", "--name-only", far.changes["to"], branch("next"))
    assert names.split() == ["src/one", "src/two"]
