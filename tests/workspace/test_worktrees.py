"""Steps in worktrees: merging earlier work, committing changes, and recovering from crashes."""

import asyncio
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from runner.errors import BatonError
from runner.secrets.masker import Masker
from tests.rigs.repos import git, write
from tests.rigs.tools import ROOT, need
from tests.workspace.rig import (
    MASKER,
    SECRET,
    Job,
    branch,
    changed_files,
    contents,
    in_loop,
    project,
    saved_ref,
    sh,
    work,
)


@in_loop
async def test_steps_commits_are_kept_and_remaining_changes_are_committed_as_baton(checkout):
    job = await Job.start(checkout)
    script = "echo 1 >one; git add one; git commit -qm own; echo 2 >two; rm a.txt; echo >x.log"
    result = await job.step("edit", script)
    assert result.failure is None
    assert result.changes["from"] == result.changes["base"] == job.base
    assert changed_files(checkout, result) == ["a.txt", "one", "two"]
    listed = git(checkout, "rev-list", "--reverse", f"main..{branch('edit')}").split()
    assert result.changes["commits"] == listed and len(listed) == 2
    trailers = git(checkout, "log", "-1", "--format=%an%n%(trailers)", branch("edit"))
    assert trailers == "Baton\nBaton-Run: r1\nBaton-Step: edit\nBaton-Pass: 1\n"
    assert git(job.manager.path(branch("edit")), "status", "--porcelain") == ""


@pytest.mark.parametrize("script", ["true", "touch a.txt x.log", "echo >n; git add n; rm n"])
@in_loop
async def test_step_that_changes_nothing_makes_no_commit(checkout, script):
    job = await Job.start(checkout)
    changes = (await job.step("idle", script)).changes
    assert (changes["from"], changes["to"], changes["commits"]) == (job.base, job.base, [])


@pytest.mark.parametrize(
    ("script", "paths"),
    [
        ("rm -r src; ln -s a.txt src", ["src", "src/b.txt"]),
        ("rm a.txt; mkdir a.txt; echo >a.txt/in", ["a.txt", "a.txt/in"]),
        ("chmod +x a.txt", ["a.txt"]),
        ("echo >x.log; git add -f x.log", ["x.log"]),
        ("git update-index --assume-unchanged a.txt; echo z >a.txt", ["a.txt"]),
        ("rm .git; echo z >a.txt", ["a.txt"]),
        (
            r"""touch -- -rf ':(top)*' $'new\nline' '文 "件'""",
            ["-rf", ":(top)*", "new\nline", '文 "件'],
        ),
    ],
)
@in_loop
async def test_every_kind_of_change_is_committed(checkout, script, paths):
    assert changed_files(checkout, await (await Job.start(checkout)).step("修@1", script)) == paths


@in_loop
async def test_commits_use_the_users_identity_and_signing_key(checkout, tmp_path):
    await sh(tmp_path, f"{need('ssh-keygen')} -q -t ed25519 -N '' -f key")
    settings = {"user.name": "Own", "user.email": "own@example.invalid", "gpg.format": "ssh"}
    settings |= {"user.signingkey": tmp_path / "key", "commit.gpgsign": "true"}
    for key, value in settings.items():
        git(checkout, "config", "--global", key, value)
    result = await (await Job.start(checkout)).step("edit", "echo >new")
    raw = git(checkout, "cat-file", "commit", result.changes["to"])
    assert "author Own <own@example.invalid>" in raw and "BEGIN SSH SIGNATURE" in raw


@pytest.mark.parametrize(
    "script",
    ["git checkout -q main", "git checkout -q --detach", "git commit -q --amend -m rewritten"],
)
@in_loop
async def test_leaving_or_rewriting_the_branch_fails_and_saves_the_work(checkout, script):
    job = await Job.start(checkout)
    result = await job.step("edit", f"{script}; echo work >new")
    assert (result.changes, result.failure["code"]) == (None, "workspace_base")
    assert git(checkout, "rev-parse", branch("edit")) == job.base
    assert git(checkout, "show", f"refs/baton/kept/{job.attempt}:new") == "work"


@pytest.mark.parametrize(
    ("script", "where"),
    [
        ("echo $S >conf", "the file conf"),
        ("(head -c 300000 /dev/zero; echo $S) >bin", "the file bin"),
        ("echo >f-$S", "the name of the file f-<REDACTED:API_KEY>"),
        ("git commit -q --allow-empty -m $S", "the message"),
        ("echo $S >gone; git add gone; git commit -qm x; rm gone", "the file gone"),
        ("echo again $S >>had", "the file had"),
    ],
)
@in_loop
async def test_commit_with_a_secret_fails_and_stays_off_the_branch(tmp_path, script, where):
    checkout = project(tmp_path, {"had": f"{SECRET}\n"})
    job = await Job.start(checkout)
    result = await job.step("edit", f"S={SECRET}; {script}")
    assert (result.changes, result.failure["code"]) == (None, "secret_in_commit")
    assert f"API_KEY is in {where}" in result.failure["message"]
    assert SECRET not in result.failure["message"]
    assert git(checkout, "rev-parse", branch("edit")) == job.base


@in_loop
async def test_file_that_already_held_a_secret_can_be_edited(tmp_path):
    job = await Job.start(project(tmp_path, {"had": f"{SECRET}\n"}))
    assert (await job.step("edit", "echo more >>had")).failure is None


@in_loop
async def test_merges_use_the_reported_commit_and_are_not_the_steps_changes(checkout):
    git(checkout, "config", "merge.ff", "only")
    job = await Job.start(checkout)
    left, right = await job.step("left", "echo >l"), await job.step("right", "echo >r")
    await job.step("right", "echo >later", after=right, mode="continue")
    both = await job.step("both", "ls; echo >own", after=left, merge=[left, right])
    assert job.stdout.split() == ["a.txt", "l", "r", "src"]
    assert changed_files(checkout, both) == ["own"]


async def conflicting_steps(tmp_path):
    job = await Job.start(project(tmp_path))
    scripts = {"one": "echo 1 >a.txt", "two": "echo 2 >a.txt", "three": "echo >c"}
    return job, *[await job.step(name, script) for name, script in scripts.items()]


@in_loop
async def test_merge_conflict_fails_a_command_step(tmp_path):
    job, one, two, _ = await conflicting_steps(tmp_path)
    with pytest.raises(BatonError, match=r"r1/two/p1 gave a conflict in a\.txt") as caught:
        await job.step("join", "true", after=one, merge=[two])
    assert caught.value.code == "merge_conflict"


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ("echo 3 >a.txt; git commit -qam fix; git merge -q --no-edit $REST", None),
        ("echo 3 >a.txt", "left baton/r1/three/p1 unmerged"),
        ("true", "conflict in a.txt"),
        ("git commit -qam markers", "conflict in a.txt"),
        ("git merge --abort", "left baton/r1/two/p1, baton/r1/three/p1 unmerged"),
    ],
)
@in_loop
async def test_prompt_gets_a_merge_conflict_and_must_resolve_it(tmp_path, script, error):
    job, one, two, three = await conflicting_steps(tmp_path)
    script = f"grep -q '^<<<<<<<' a.txt; REST={three.changes['to']}; {script}"
    result = await job.step("join", script, after=one, merge=[two, three], prompt=True)
    assert job.worktree.conflict == (branch("two"), ["a.txt"], [work(three)])
    if error:
        assert result.failure["code"] == "merge_conflict"
        assert error in result.failure["message"]
    else:
        assert result.failure is None


@pytest.mark.parametrize("rest", [False, True])
@in_loop
async def test_reported_changes_of_a_merging_prompt_exclude_the_merged_work(tmp_path, rest):
    job, one, two, three = await conflicting_steps(tmp_path)
    two = await job.step("two", "echo >theirs", after=two)
    merging = f"git commit -qam fix; git merge -q --no-edit {three.changes['to']};" * rest
    script, merge = f"echo 3 >a.txt; {merging} echo >own", [two, three][: 1 + rest]
    result = await job.step("join", script, after=one, merge=merge, prompt=True)
    assert changed_files(job.repository.root, result) == ["own"]
    assert result.changes["commits"] == [result.changes["to"]]
    assert git(job.repository.root, "show", f"{result.changes['from']}:a.txt") == "3"


@in_loop
async def test_conflict_already_resolved_by_later_work_is_skipped(tmp_path):
    job, one, two, three = await conflicting_steps(tmp_path)
    resolved = await job.step("settle", "echo 3 >a.txt", after=one, merge=[two], prompt=True)
    result = await job.step("join", "cat a.txt; ls c", after=one, merge=[two, three, resolved])
    assert (result.failure, job.stdout) == (None, "3\nc")


@in_loop
async def test_batons_own_commit_text_is_not_reported_as_a_secret(checkout):
    job = await Job.start(checkout)
    masker = Masker([("A", "localhost"), ("B", "Baton-Step"), ("C", "Apply step")])
    for name, script, code in (
        ("plain", "echo >new", None),
        ("told", "git commit --allow-empty -qm 'Apply step localhost'", "secret_in_commit"),
    ):
        async with job.open(name) as worktree:
            await sh(worktree.path, script, worktree.environment)
            assert ((await worktree.finish(masker)).failure or {}).get("code") == code


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("echo z >a.txt", "a.txt"),
        ("mkdir d; echo >d/new", "d/new"),
        ("git rm -q --cached a.txt", "a.txt"),
        ("git commit -q --allow-empty -m x", "HEAD"),
    ],
)
@in_loop
async def test_change_by_a_read_only_step_is_saved_and_undone(checkout, script, named):
    job = await Job.start(checkout)
    first = await job.step("work", "echo >one; echo >kept.log")
    before = contents(job.worktree.path)
    result = await job.step("work", script, after=first, mode="read-only")
    assert result.failure["code"] == "read_only_dirty"
    assert f"changed {named}." in result.failure["message"]
    assert git(checkout, "rev-parse", f"refs/baton/kept/{job.attempt}")
    assert contents(job.worktree.path) == before
    assert git(checkout, "rev-parse", branch("work")) == first.changes["to"]


@in_loop
async def test_temporary_worktree_has_the_earlier_work_and_its_diff(checkout, tmp_path):
    job = await Job.start(checkout)
    first = await job.step("edit", "echo hello >one")
    await job.manager.release(branch("edit"))
    async with job.open(None, after=first, mode="read-only") as worktree:
        await sh(worktree.path, "test -f one; echo >x.log; git status")
        assert await worktree.write_diff(tmp_path / "diff")
        assert not any(await worktree.finish(MASKER))
    assert "+hello" in (tmp_path / "diff").read_text()
    assert len(git(checkout, "worktree", "list").splitlines()) == 1


@in_loop
async def test_next_process_starts_from_the_reported_commit_and_saves_unreported_work(checkout):
    job = await Job.start(checkout)
    first = await job.step("work", "echo >one; echo >deps.log")
    async with job.open("work", after=first, mode="continue") as worktree:
        script = "echo >two; git add two; git commit -qm two; echo >three"
        await sh(worktree.path, script, worktree.environment)
    job = await Job.start(checkout)
    await job.step("work", "ls", after=first, mode="continue")
    assert job.stdout.split() == ["a.txt", "deps.log", "one", "src"]
    commits, files = map(saved_ref, job.worktree.notes)
    git(checkout, "show", f"{files}:three", f"{commits}:two")


@in_loop
async def test_an_abandoned_command_leaves_nothing_on_its_branch(checkout):
    job = await Job.start(checkout)
    async with job.open("edit") as worktree:
        await sh(worktree.path, "git commit -q --allow-empty -m x; echo >n", worktree.environment)
        await worktree.abandon()
    assert git(checkout, "rev-parse", branch("edit")) == job.base
    assert not (worktree.path / "n").exists()


@pytest.mark.parametrize("attributes", ["", "echo '*.txt eol=crlf' >.gitattributes"])
@in_loop
async def test_a_reused_worktree_is_the_same_as_a_new_one(tmp_path, attributes):
    checkout = project(tmp_path, {"lib/c.txt": "c\n", "keep/d.txt": "d\n"})
    job = await Job.start(checkout)
    start = await job.step("start", attributes or "true")
    mess = """mkdir -p build/x empty; echo >build/x/y; chmod 500 build/x; chmod 600 a.txt
        chmod 700 lib; git init -q src; mv keep moved; git bisect start; echo >x.log"""
    await job.step("mess", mess)
    used = job.worktree.path
    await job.manager.release(branch("mess"))
    git(checkout, "worktree", "add", "--detach", tmp_path / "new", start.changes["to"])
    await job.step("next", "! git bisect log", after=start)
    assert job.worktree.path == used
    assert contents(used) == contents(tmp_path / "new")


@in_loop
async def test_twenty_concurrent_steps_from_two_managers_do_not_interfere(checkout):
    jobs = [await Job.start(checkout), await Job.start(checkout)]

    async def item(n):
        script = f"echo >f{n}; git add .; git commit -qm x; git branch; git worktree list; echo >g"
        result = await jobs[n % 2].step(f"item.{n}", script)
        await jobs[n % 2].manager.release(branch(f"item.{n}"))
        assert changed_files(checkout, result) == [f"f{n}", "g"]

    await asyncio.gather(*map(item, range(20)))
    git(checkout, "fsck", "--strict")


@in_loop
async def test_steps_on_the_same_branch_run_one_at_a_time(checkout, tmp_path):
    one, other = await Job.start(checkout), await Job.start(checkout)
    script = f"mkdir {tmp_path}/busy; sleep 0.1; rmdir {tmp_path}/busy"
    results = await asyncio.gather(*(job.step("work", script) for job in (one, one, other)))
    assert [result.failure for result in results] == [None] * 3


@pytest.mark.parametrize("damage", ["locks", "tree", "entry", "record"])
@in_loop
async def test_worktree_damaged_by_a_killed_process_is_repaired(checkout, damage):
    job = await Job.start(checkout)
    first = await job.step("work", "echo >one")
    tree = job.worktree.path
    entry = tree.with_name("git")
    if damage == "locks":
        write(entry, {"HEAD.lock": "", "index.lock": "", "commondir": ""})
        write(tree.parent, {"index.lock": ""})
        write(entry / "refs/heads", {f"{branch('work')}.lock": ""})
    elif damage == "record":
        write(tree.parent, {"slot.json": '{"for'})
    else:
        shutil.rmtree(tree if damage == "tree" else entry)
    result = await (await Job.start(checkout)).step("work", "test -f one; echo >two", after=first)
    assert changed_files(checkout, result) == ["two"]


@in_loop
async def test_branch_lock_is_released_when_its_holder_is_killed(checkout):
    program = f"""import asyncio, pathlib
from tests.workspace.rig import changed_files, saved_ref, Job
async def main():
    job = await Job.start(pathlib.Path({str(checkout)!r}))
    await job.step("work", "echo >half; kill -9 $PPID")
asyncio.run(main())"""
    holder = await asyncio.create_subprocess_exec(sys.executable, "-c", program, cwd=ROOT)
    assert await holder.wait() == -signal.SIGKILL
    assert changed_files(checkout, await (await Job.start(checkout)).step("work", "echo >n")) == [
        "n"
    ]


@in_loop
async def test_worktree_is_usable_after_a_cancel_at_any_moment(checkout):
    job = await Job.start(checkout)
    for n in range(8):
        task = asyncio.create_task(job.step(f"s{n}", "echo >half"))
        await asyncio.sleep(n * 0.008)
        task.cancel()
        await asyncio.wait([task])
        assert changed_files(checkout, await job.step(f"s{n}", "echo >whole")) == ["whole"]
        await job.manager.release(branch(f"s{n}"))


@in_loop
async def test_a_branch_that_the_user_has_checked_out_is_not_moved(checkout):
    job = await Job.start(checkout)
    await job.step("edit", "echo >one")
    await job.manager.release(branch("edit"))
    git(checkout, "checkout", "-q", branch("edit"))
    with pytest.raises(BatonError, match="You have baton/r1/edit/p1 checked out"):
        await job.step("edit", "true")


@in_loop
async def test_checkout_at_provides_the_base_after_the_users_checkout_has_moved(checkout):
    job = await Job.start(checkout)
    git(checkout, "commit", "--allow-empty", "-m", "moved")
    async with job.manager.checkout_at(job.base) as stand_in:
        assert Path(os.environ["BATON_HOME"]) in stand_in.path.parents
        await stand_in.begin("step")
        assert await sh(stand_in.path, "git rev-parse HEAD; echo >new") == job.base
        assert "ran: new." in (await stand_in.end("step"))["message"]


@in_loop
async def test_a_secret_in_a_conflicts_resolution_is_found(tmp_path):
    job, one, two, _ = await conflicting_steps(tmp_path)
    result = await job.step("join", f"echo {SECRET} >a.txt", after=one, merge=[two], prompt=True)
    assert "API_KEY is in the file a.txt" in result.failure["message"]


@pytest.mark.parametrize(
    ("script", "resolved"), [("true", False), ("git add a.txt", True), ("rm a.txt", True)]
)
@in_loop
async def test_conflict_without_markers_must_be_resolved_explicitly(checkout, script, resolved):
    job = await Job.start(checkout)
    one, two = await job.step("one", "echo 1 >a.txt"), await job.step("two", "rm a.txt")
    result = await job.step("join", script, after=one, merge=[two], prompt=True)
    assert (result.failure is None) == resolved
