"""Steps in worktrees: where they start, and what they leave."""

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
from tests.workspace.rig import MASKER, SECRET, Job, branch, contents, in_loop, project, sh, work


def changed(checkout, result):
    names = git(checkout, "diff", "-z", "--name-only", result.changes["from"], result.changes["to"])
    return names.split("\0")[:-1]


@in_loop
async def test_own_commits_are_kept_and_the_rest_is_committed_with_no_identity(tmp_path):
    checkout = project(tmp_path)
    job = await Job.start(checkout)
    script = "echo 1 >one; git add one; git commit -qm own; echo 2 >two; rm a.txt; echo >x.log"
    result = await job.step("edit", script)
    assert result.failure is None
    assert result.changes["from"] == result.changes["base"] == job.base
    assert changed(checkout, result) == ["a.txt", "one", "two"]
    listed = git(checkout, "rev-list", "--reverse", f"main..{branch('edit')}").split()
    assert result.changes["commits"] == listed and len(listed) == 2
    trailers = git(checkout, "log", "-1", "--format=%an%n%(trailers)", branch("edit"))
    assert trailers == "Baton\nBaton-Run: r1\nBaton-Step: edit\nBaton-Pass: 1\n"
    assert git(job.copies.path(branch("edit")), "status", "--porcelain") == ""


@pytest.mark.parametrize("script", ["true", "touch a.txt x.log", "echo >n; git add n; rm n"])
@in_loop
async def test_no_change_makes_no_commit(tmp_path, script):
    job = await Job.start(project(tmp_path))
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
async def test_every_kind_of_change_is_committed(tmp_path, script, paths):
    checkout = project(tmp_path)
    assert changed(checkout, await (await Job.start(checkout)).step("修@1", script)) == paths


@in_loop
async def test_the_users_identity_and_signing_are_used(tmp_path):
    checkout = project(tmp_path)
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
async def test_leaving_the_branch_or_rewriting_it_fails_and_loses_nothing(tmp_path, script):
    checkout = project(tmp_path)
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
async def test_a_secret_never_stays_on_the_branch(tmp_path, script, where):
    checkout = project(tmp_path, {"had": f"{SECRET}\n"})
    job = await Job.start(checkout)
    result = await job.step("edit", f"S={SECRET}; {script}")
    assert (result.changes, result.failure["code"]) == (None, "secret_in_commit")
    assert f"API_KEY is in {where}" in result.failure["message"]
    assert SECRET not in result.failure["message"]
    assert git(checkout, "rev-parse", branch("edit")) == job.base


@in_loop
async def test_a_file_that_held_the_value_at_the_base_can_be_edited(tmp_path):
    job = await Job.start(project(tmp_path, {"had": f"{SECRET}\n"}))
    assert (await job.step("edit", "echo more >>had")).failure is None


@in_loop
async def test_merges_go_by_reported_commit_and_are_not_the_steps_work(tmp_path):
    checkout = project(tmp_path)
    git(checkout, "config", "merge.ff", "only")
    job = await Job.start(checkout)
    left, right = await job.step("left", "echo >l"), await job.step("right", "echo >r")
    await job.step("right", "echo >later", after=right, mode="continue")
    both = await job.step("both", "ls; echo >own", after=left, merge=[left, right])
    assert job.printed.split() == ["a.txt", "l", "r", "src"]
    assert changed(checkout, both) == ["own"]


async def conflicting(tmp_path):
    job = await Job.start(project(tmp_path))
    scripts = {"one": "echo 1 >a.txt", "two": "echo 2 >a.txt", "three": "echo >c"}
    return job, *[await job.step(name, script) for name, script in scripts.items()]


@in_loop
async def test_a_conflict_fails_a_command(tmp_path):
    job, one, two, _ = await conflicting(tmp_path)
    with pytest.raises(BatonError, match=r"r1/two/p1 gave a conflict in a\.txt") as caught:
        await job.step("join", "true", after=one, merge=[two])
    assert caught.value.code == "merge_conflict"


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("echo 3 >a.txt; git commit -qam fix; git merge -q --no-edit $REST", None),
        ("echo 3 >a.txt", "left baton/r1/three/p1 unmerged"),
        ("true", "conflict in a.txt"),
        ("git commit -qam markers", "conflict in a.txt"),
        ("git merge --abort", "left baton/r1/two/p1, baton/r1/three/p1 unmerged"),
    ],
)
@in_loop
async def test_a_prompt_gets_the_conflict_and_must_settle_it(tmp_path, script, complaint):
    job, one, two, three = await conflicting(tmp_path)
    script = f"grep -q '^<<<<<<<' a.txt; REST={three.changes['to']}; {script}"
    result = await job.step("join", script, after=one, merge=[two, three], prompt=True)
    assert job.place.conflict == (branch("two"), ["a.txt"], [work(three)])
    if complaint:
        assert result.failure["code"] == "merge_conflict"
        assert complaint in result.failure["message"]
    else:
        assert result.failure is None


@pytest.mark.parametrize("rest", [False, True])
@in_loop
async def test_the_range_of_a_prompt_that_merged_holds_no_other_step_s_work(tmp_path, rest):
    job, one, two, three = await conflicting(tmp_path)
    two = await job.step("two", "echo >theirs", after=two)
    merging = f"git commit -qam fix; git merge -q --no-edit {three.changes['to']};" * rest
    script, merge = f"echo 3 >a.txt; {merging} echo >own", [two, three][: 1 + rest]
    result = await job.step("join", script, after=one, merge=merge, prompt=True)
    assert changed(job.repository.root, result) == ["own"]
    assert result.changes["commits"] == [result.changes["to"]]
    assert git(job.repository.root, "show", f"{result.changes['from']}:a.txt") == "3"


@in_loop
async def test_a_conflict_that_later_work_has_settled_is_not_met_again(tmp_path):
    job, one, two, three = await conflicting(tmp_path)
    settled = await job.step("settle", "echo 3 >a.txt", after=one, merge=[two], prompt=True)
    result = await job.step("join", "cat a.txt; ls c", after=one, merge=[two, three, settled])
    assert (result.failure, job.printed) == (None, "3\nc")


@in_loop
async def test_baton_s_own_words_in_a_commit_are_no_leak(tmp_path):
    checkout = project(tmp_path)
    job = await Job.start(checkout)
    masker = Masker([("A", "localhost"), ("B", "Baton-Step"), ("C", "Apply step")])
    for name, script, code in (
        ("plain", "echo >new", None),
        ("told", "git commit --allow-empty -qm 'Apply step localhost'", "secret_in_commit"),
    ):
        async with job.open(name) as place:
            await sh(place.path, script, place.environment)
            assert ((await place.finish(masker)).failure or {}).get("code") == code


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
async def test_a_read_only_change_in_a_copy_is_saved_and_undone(tmp_path, script, named):
    checkout = project(tmp_path)
    job = await Job.start(checkout)
    first = await job.step("copy", "echo >one; echo >kept.log")
    before = contents(job.place.path)
    result = await job.step("copy", script, after=first, mode="read-only")
    assert result.failure["code"] == "read_only_dirty"
    assert f"changed {named}." in result.failure["message"]
    assert git(checkout, "rev-parse", f"refs/baton/kept/{job.attempt}")
    assert contents(job.place.path) == before
    assert git(checkout, "rev-parse", branch("copy")) == first.changes["to"]


@in_loop
async def test_a_throw_away_worktree_has_the_work_and_its_diff_and_leaves_no_trace(tmp_path):
    checkout = project(tmp_path)
    job = await Job.start(checkout)
    first = await job.step("edit", "echo hello >one")
    await job.copies.release(branch("edit"))
    async with job.open(None, after=first, mode="read-only") as place:
        await sh(place.path, "test -f one; echo >x.log; git status")
        assert await place.write_diff(tmp_path / "diff")
        assert not any(await place.finish(MASKER))
    assert "+hello" in (tmp_path / "diff").read_text()
    assert len(git(checkout, "worktree", "list").splitlines()) == 1


@in_loop
async def test_the_next_process_starts_from_the_report_and_saves_what_was_unreported(tmp_path):
    checkout = project(tmp_path)
    job = await Job.start(checkout)
    first = await job.step("copy", "echo >one; echo >deps.log")
    async with job.open("copy", after=first, mode="continue") as place:
        script = "echo >two; git add two; git commit -qm two; echo >three"
        await sh(place.path, script, place.environment)
    job = await Job.start(checkout)
    await job.step("copy", "ls", after=first, mode="continue")
    assert job.printed.split() == ["a.txt", "deps.log", "one", "src"]
    commits, files = (note.split()[-1][:-1] for note in job.place.notes)
    git(checkout, "show", f"{files}:three", f"{commits}:two")


@in_loop
async def test_an_abandoned_command_leaves_nothing_on_its_branch(tmp_path):
    checkout = project(tmp_path)
    job = await Job.start(checkout)
    async with job.open("edit") as place:
        await sh(place.path, "git commit -q --allow-empty -m x; echo >n", place.environment)
        await place.abandon()
    assert git(checkout, "rev-parse", branch("edit")) == job.base
    assert not (place.path / "n").exists()


@pytest.mark.parametrize("attributes", ["", "echo '*.txt eol=crlf' >.gitattributes"])
@in_loop
async def test_a_reused_worktree_is_the_same_as_a_new_one(tmp_path, attributes):
    checkout = project(tmp_path, {"lib/c.txt": "c\n", "keep/d.txt": "d\n"})
    job = await Job.start(checkout)
    start = await job.step("start", attributes or "true")
    mess = """mkdir -p build/x empty; echo >build/x/y; chmod 500 build/x; chmod 600 a.txt
        chmod 700 lib; git init -q src; mv keep moved; git bisect start; echo >x.log"""
    await job.step("mess", mess)
    used = job.place.path
    await job.copies.release(branch("mess"))
    git(checkout, "worktree", "add", "--detach", tmp_path / "new", start.changes["to"])
    await job.step("next", "! git bisect log", after=start)
    assert job.place.path == used
    assert contents(used) == contents(tmp_path / "new")


@in_loop
async def test_twenty_steps_at_once_from_two_processes_do_not_trip(tmp_path):
    checkout = project(tmp_path)
    jobs = [await Job.start(checkout), await Job.start(checkout)]

    async def item(n):
        script = f"echo >f{n}; git add .; git commit -qm x; git branch; git worktree list; echo >g"
        result = await jobs[n % 2].step(f"item.{n}", script)
        await jobs[n % 2].copies.release(branch(f"item.{n}"))
        assert changed(checkout, result) == [f"f{n}", "g"]

    await asyncio.gather(*map(item, range(20)))
    git(checkout, "fsck", "--strict")


@in_loop
async def test_steps_on_one_branch_take_turns(tmp_path):
    checkout = project(tmp_path)
    one, other = await Job.start(checkout), await Job.start(checkout)
    script = f"mkdir {tmp_path}/busy; sleep 0.1; rmdir {tmp_path}/busy"
    results = await asyncio.gather(*(job.step("copy", script) for job in (one, one, other)))
    assert [result.failure for result in results] == [None] * 3


@pytest.mark.parametrize("damage", ["locks", "tree", "entry", "record"])
@in_loop
async def test_what_a_killed_process_left_is_mended(tmp_path, damage):
    checkout = project(tmp_path)
    job = await Job.start(checkout)
    first = await job.step("copy", "echo >one")
    tree = job.place.path
    entry = tree.with_name("git")
    if damage == "locks":
        write(entry, {"HEAD.lock": "", "index.lock": "", "commondir": ""})
        write(tree.parent, {"index.lock": ""})
        write(entry / "refs/heads", {f"{branch('copy')}.lock": ""})
    elif damage == "record":
        write(tree.parent, {"slot.json": '{"for'})
    else:
        shutil.rmtree(tree if damage == "tree" else entry)
    result = await (await Job.start(checkout)).step("copy", "test -f one; echo >two", after=first)
    assert changed(checkout, result) == ["two"]


@in_loop
async def test_a_branch_is_free_once_its_holder_is_killed(tmp_path):
    checkout = project(tmp_path)
    program = f"""import asyncio, pathlib
from tests.workspace.rig import Job
async def main():
    job = await Job.start(pathlib.Path({str(checkout)!r}))
    await job.step("copy", "echo >half; kill -9 $PPID")
asyncio.run(main())"""
    holder = await asyncio.create_subprocess_exec(sys.executable, "-c", program, cwd=ROOT)
    assert await holder.wait() == -signal.SIGKILL
    assert changed(checkout, await (await Job.start(checkout)).step("copy", "echo >n")) == ["n"]


@in_loop
async def test_a_cancel_at_any_moment_leaves_a_copy_that_works(tmp_path):
    checkout = project(tmp_path)
    job = await Job.start(checkout)
    for n in range(8):
        task = asyncio.create_task(job.step(f"s{n}", "echo >half"))
        await asyncio.sleep(n * 0.008)
        task.cancel()
        await asyncio.wait([task])
        assert changed(checkout, await job.step(f"s{n}", "echo >whole")) == ["whole"]
        await job.copies.release(branch(f"s{n}"))


@in_loop
async def test_a_branch_that_the_user_has_checked_out_is_not_moved(tmp_path):
    checkout = project(tmp_path)
    job = await Job.start(checkout)
    await job.step("edit", "echo >one")
    await job.copies.release(branch("edit"))
    git(checkout, "checkout", "-q", branch("edit"))
    with pytest.raises(BatonError, match="You have baton/r1/edit/p1 checked out"):
        await job.step("edit", "true")


@in_loop
async def test_a_moved_checkout_has_a_stand_in_at_the_base(tmp_path):
    checkout = project(tmp_path)
    job = await Job.start(checkout)
    git(checkout, "commit", "--allow-empty", "-m", "moved")
    async with job.copies.checkout_at(job.base) as stand_in:
        assert Path(os.environ["BATON_HOME"]) in stand_in.path.parents
        await stand_in.begin("step")
        assert await sh(stand_in.path, "git rev-parse HEAD; echo >new") == job.base
        assert "ran: new." in (await stand_in.end("step"))["message"]


@in_loop
async def test_a_secret_in_a_conflicts_resolution_is_found(tmp_path):
    job, one, two, _ = await conflicting(tmp_path)
    result = await job.step("join", f"echo {SECRET} >a.txt", after=one, merge=[two], prompt=True)
    assert "API_KEY is in the file a.txt" in result.failure["message"]


@pytest.mark.parametrize(
    ("script", "settled"), [("true", False), ("git add a.txt", True), ("rm a.txt", True)]
)
@in_loop
async def test_a_conflict_without_markers_needs_a_decision(tmp_path, script, settled):
    job = await Job.start(project(tmp_path))
    one, two = await job.step("one", "echo 1 >a.txt"), await job.step("two", "rm a.txt")
    result = await job.step("join", script, after=one, merge=[two], prompt=True)
    assert (result.failure is None) == settled
