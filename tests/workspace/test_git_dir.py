"""Each worktree's own git directory: what a step sees of the user's, and what it cannot change."""

import shutil

import pytest

from runner.workspace.clean import clean_pool, clean_run
from tests.rigs.repos import commit, git, shallow_clone, write
from tests.rigs.tools import need
from tests.workspace.rig import (
    MASKER,
    Job,
    branch,
    contents,
    in_loop,
    project,
    saved_ref,
    sh,
    use_lfs,
)

GIT_COMMANDS = """
    git status; git log --all; git describe --tags; git blame a.txt; git diff side; git show v1
    echo 1 >a.txt; git stash; git stash pop; git commit -qam own; git commit -q --amend -m again
    git stash clear; git tag -f v1; git tag -a -m note v2; git tag -d old; git notes add -m n
    git branch -D side; git branch -f main; git branch new; git branch -m new newer
    git config user.email bot@example.invalid; git config --global user.name Bot
    git config core.hooksPath .hooks; git remote add other ../other; git remote set-head origin main
    git fetch --prune --tags --force origin; git pull -q --rebase origin main
    git cherry-pick --allow-empty --keep-redundant-commits v2; git revert --no-edit v2
    git merge -q origin/main; git rebase -q origin/main; git reset -q --hard v2
    git bisect start; git bisect reset; git worktree add -q --detach "$PWD/build/tree"
    git worktree remove build/tree; git replace HEAD HEAD~; git replace -d HEAD
    git sparse-checkout set src; git sparse-checkout disable; git clean -fdxq; git lfs install
    git remote set-url origin /nowhere; git remote remove origin; git update-ref refs/x HEAD
    git reflog expire --all --expire=now; git pack-refs --all; git gc -q --prune=now
    git commit-graph write --reachable; git maintenance run --quiet; git fsck
"""


def user_git_state(checkout):
    """Return the user's config, and their git directory without objects or Baton's refs."""
    found = contents(checkout / ".git", skip=("objects",))
    found = {path: facts for path, facts in found.items() if "/baton" not in path}
    return found, git(checkout, "config", "--list")


@in_loop
async def test_git_commands_in_a_step_do_not_change_the_users_git_directory(tmp_path):
    use_lfs()
    checkout = project(tmp_path)
    await sh(checkout, "git tag v1; git tag old; git branch side; git lfs install")
    write(checkout, {"a.txt": "private\n"})
    git(checkout, "stash")
    before, objects = user_git_state(checkout), contents(checkout / ".git/objects")
    job = await Job.start(checkout)
    result = await job.step("edit", GIT_COMMANDS)
    assert result.failure is None
    assert git(checkout, "show", f"{branch('edit')}:a.txt") == "1"
    assert user_git_state(checkout) == before
    assert objects.items() <= contents(checkout / ".git/objects").items()
    git(checkout, "fsck")


@in_loop
async def test_step_sees_history_but_not_the_users_stash_hooks_or_credentials(checkout, tmp_path):
    write(tmp_path, {"hooks/pre-commit": "#!/bin/sh\nexit 1\n"})
    write(tmp_path, {"logins": "https://me:pw-4711@forge.invalid\n"})
    script = f"""git tag -a -m one v1; git branch side; git remote set-head origin main
        echo private >a.txt; git stash -q
        git remote set-url origin https://me:pw-4711@forge.invalid/r.git
        git config http.extraHeader 'Authorization: pw-4711'
        git config --global url.https://pw-4711@forge.invalid/.insteadOf https://forge.invalid/
        git config --global core.hooksPath {tmp_path}/hooks
        git config --global credential.https://forge.invalid.helper 'store --file {tmp_path}/logins'
        """
    await sh(checkout, script, {"EMAIL": "me@example.invalid", "GIT_COMMITTER_NAME": "Me"})
    job = await Job.start(checkout)
    script = """git describe; git rev-parse --abbrev-ref side origin/HEAD; git stash list
        git remote get-url origin; git commit -q --allow-empty -m own
        echo url=https://me@forge.invalid | GIT_TERMINAL_PROMPT=0 git credential fill || true
        git config --list | grep pw-4711 || true"""
    await job.step("look", script)
    assert job.stdout.split() == ["v1", "side", "origin/main", "https://forge.invalid/r.git"]


@in_loop
async def test_step_can_reach_an_origin_whose_url_is_rewritten(checkout, tmp_path):
    git(checkout, "config", f"url.{tmp_path}/.insteadOf", "mirror:")
    git(checkout, "remote", "set-url", "origin", "mirror:origin.git")
    job = await Job.start(checkout)
    await job.step("look", "git ls-remote origin main")
    assert job.stdout.split() == [job.base, "refs/heads/main"]


@in_loop
async def test_tags_and_safe_settings_carry_over_to_the_next_step_but_hooks_do_not(checkout):
    job = await Job.start(checkout)
    script = """git tag v1; git config user.name Bot; git config --global user.email bot@b.invalid
        git remote add up https://me:pw@forge.invalid/r; git config alias.st status; git gc -q
        mkdir .hooks; printf '#!/bin/sh\\nexit 1' >.hooks/pre-commit; chmod +x .hooks/*
        git config core.hooksPath .hooks"""
    first = await job.step("work", script)
    await job.step("other", "git tag; git remote; echo >other")
    assert job.stdout == "origin"
    second = await job.step("work", "true", after=first, mode="continue")
    script = f"""git tag; git commit -q --allow-empty -m x; git log -1 --format='%an %ae'
        git remote get-url up; git ls-tree --name-only {branch("other")} other; ! git st"""
    await job.step("work", script, after=second, mode="continue")
    assert job.stdout.split() == ["v1", "Bot", "bot@b.invalid", "https://forge.invalid/r", "other"]


@in_loop
async def test_commits_on_a_branch_that_the_step_created_count_as_its_work(checkout):
    job = await Job.start(checkout)
    result = await job.step(
        "edit", "git switch -qc fix; echo >one; git add .; git commit -qm 1; >two"
    )
    assert (result.failure, result.notes, len(result.changes["commits"])) == (None, (), 2)
    assert git(checkout, "diff", "--name-only", "main", branch("edit")).split() == ["one", "two"]
    assert git(job.worktree.path, "status", "-sb") == f"## {branch('edit')}"


@in_loop
async def test_commits_on_a_side_branch_or_in_the_stash_are_saved(checkout):
    job = await Job.start(checkout)
    script = """git switch -qc idea; echo idea >a.txt; git commit -qam idea; git switch -q -
        echo stashed >a.txt; git stash -q; git branch same"""
    result = await job.step("edit", script)
    assert result.changes["commits"] == []
    saved = [git(checkout, "show", f"{saved_ref(note)}:a.txt") for note in result.notes]
    assert saved == ["idea", "stashed"]
    assert (await job.step("edit", "git rev-parse idea", after=result, mode="continue")).notes == ()


@in_loop
async def test_sparse_checkout_in_a_step_commits_no_deletions(tmp_path):
    checkout = project(tmp_path, {"far/x": "x\n"})
    job = await Job.start(checkout)
    first = await job.step("edit", "git sparse-checkout set src; test ! -e far; echo >src/one")
    assert git(checkout, "diff", "--name-only", "main", branch("edit")) == "src/one"
    await job.step("edit", "cat far/x", after=first, mode="continue")


@in_loop
async def test_gc_in_the_users_clone_does_not_break_a_running_step(checkout):
    job = await Job.start(checkout)
    one, two = await job.step("one", "echo >one"), await job.step("two", "echo >two")
    gc = f"git -C {checkout} reflog expire --all --expire=now; git -C {checkout} gc -q --prune=now"
    look = f"{gc}; git fsck; git log -p"
    assert not (await job.step(None, look, after=one, merge=[two], mode="read-only")).failure
    script = f"echo >a; git add a; git commit -qm a; echo >b; git add b; {look}"
    result = await job.step("both", script, after=one, merge=[two])
    await sh(checkout, look)
    names = git(checkout, "diff", "--name-only", job.base, result.changes["to"])
    assert names.split() == ["a", "b", "one", "two"]
    await job.manager.release(branch("both"))
    await clean_pool(job.repository)
    assert git(checkout, "for-each-ref", "refs/baton/worktrees") == ""


@pytest.mark.parametrize("fetch", ["--unshallow", "--deepen=2"])
@in_loop
async def test_step_can_fetch_and_merge_history_in_a_shallow_clone(tmp_path, fetch):
    source = project(tmp_path)
    line = [commit(source, {"a.txt": f"{n}\n"}) for n in range(5)]
    git(source, "switch", "-c", "old", line[2])
    commit(source, {"old": ""})
    git(source, "push", "origin", "main", "old")
    clone = shallow_clone(tmp_path / "origin.git", tmp_path / "clone")
    job = await Job.start(clone)
    script = f"git fetch -q {fetch}; git fetch -q origin old; git merge -q --no-edit FETCH_HEAD"
    first = await job.step("edit", script)
    assert first.failure is None
    await job.step("edit", f"git merge-base --is-ancestor {line[2]} main", after=first)
    git(clone, "fsck")
    assert (await job.push(first))[branch("edit")].ok


@in_loop
async def test_lfs_file_committed_by_a_step_reaches_the_users_store(tmp_path):
    use_lfs()
    checkout = project(tmp_path, {".gitattributes": "*.bin filter=lfs -text\n"})
    job = await Job.start(checkout)
    first = await job.step("edit", "echo big >a.bin; git add .; git commit -qm own")
    await job.manager.release(branch("edit"))
    await job.step("next", "rm a.bin; git checkout a.bin; cat a.bin", after=first)
    assert job.stdout == "big"


@in_loop
async def test_manual_commit_in_a_worktree_survives_clean_and_the_next_step(checkout):
    job = await Job.start(checkout)
    first = await job.step("work", "true")
    mine = commit(job.worktree.path, {"fix": "mine\n"})
    cleaned = await clean_run(job.repository, "r1", {"ref": "main", "commit": job.base})
    assert list(cleaned.kept) == [f"refs/heads/{branch('work')}"]
    job = await Job.start(checkout)
    await job.step("work", "true", after=first, mode="continue")
    assert mine in [git(checkout, "rev-parse", saved_ref(n)) for n in job.worktree.notes]


@pytest.mark.parametrize("script", ["true", "git commit -q --allow-empty -m mine; git switch -q -"])
@in_loop
async def test_branch_that_the_user_checks_out_during_a_step_is_not_moved(checkout, script):
    job = await Job.start(checkout)
    async with job.open("edit") as worktree:
        await sh(checkout, f"git switch -q {branch('edit')}; {script}", worktree.environment)
        theirs = git(checkout, "rev-parse", branch("edit"))
        await sh(worktree.path, "echo >one")
        result = await worktree.finish(MASKER)
    assert git(checkout, "rev-parse", branch("edit")) == theirs
    assert git(checkout, "status", "--porcelain") == ""
    assert git(checkout, "rev-parse", saved_ref(result.notes[0])) == result.changes["to"]


@in_loop
async def test_worktree_still_works_after_the_repository_has_moved(checkout, tmp_path):
    job = await Job.start(checkout)
    async with job.open("work") as worktree:
        await sh(worktree.path, "echo >one; echo >deps.log")
        first = await worktree.finish(MASKER)
    moved = await Job.start(checkout.rename(tmp_path / "moved"))
    if moved.repository.home != job.repository.home:
        shutil.move(job.repository.home, moved.repository.home)
    await moved.step("work", "cat deps.log; git log -p; git status", after=first, mode="continue")
    alternates = moved.worktree.path.with_name("git") / "objects/info/alternates"
    assert str(tmp_path / "moved") in alternates.read_text()


@in_loop
async def test_husky_in_setup_neither_changes_the_users_clone_nor_blocks_commits(tmp_path):
    checkout = project(tmp_path, {".husky/pre-commit": "exit 1\n"})
    before = user_git_state(checkout)
    job = await Job.start(checkout)
    setup = {"command": str(need("husky")), "env": [], "watch": []}
    async with job.open("edit", setup=setup) as worktree:
        await sh(worktree.path, f"{setup['command']}; ! git commit --allow-empty -m x")
        await worktree.end_setup(True, None)
        await sh(worktree.path, "git commit -q --allow-empty -m own", worktree.environment)
        assert len((await worktree.finish(MASKER)).changes["commits"]) == 1
    assert user_git_state(checkout) == before
