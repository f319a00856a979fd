"""The read-only check of the checkout, and that Baton leaves the checkout alone."""

import asyncio

import pytest

from runner.git import client
from runner.workspace.clean import clean_pool, clean_run
from runner.workspace.readonly_check import CheckoutWatcher
from tests.rigs.repos import git, write
from tests.workspace.rig import Job, contents, in_loop, project, sh

DIRTY = "echo dirty >src/b.txt; mkdir loose; echo 1 >loose/f; ln -s a.txt link"


async def watcher_for(checkout, **options):
    repository = (await Job.start(checkout)).repository
    return CheckoutWatcher(repository.git, repository.guard, **options)


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("echo z >a.txt", "a.txt"),
        ("chmod +x a.txt", "a.txt"),
        ("echo DIRTY >src/b.txt", "src/b.txt"),
        ("git checkout -q src/b.txt", "src/b.txt"),
        ("echo 2 >loose/f", "loose/f"),
        ("ln -sf src link", "link"),
        ("git add src/b.txt", "src/b.txt"),
        ("git update-index --assume-unchanged a.txt; echo z >a.txt", "a.txt"),
        ("echo new >>.git/info/exclude; echo >new", "new"),
        ("git checkout -qb other", ".git/HEAD"),
        ("touch a.txt loose/f; echo >x.log; git status; mkdir state; echo >state/run.json", None),
    ],
)
@in_loop
async def test_read_only_check_reports_only_new_changes(checkout, tmp_path, script, named):
    await sh(checkout, DIRTY)
    watcher = await watcher_for(checkout, excluded=[checkout / "state", tmp_path])
    await watcher.begin("step")
    await sh(checkout, script)
    failure = await watcher.end("step")
    if named:
        assert failure["code"] == "read_only_dirty" and f"ran: {named}. " in failure["message"]
        assert ("git reflog" if named == ".git/HEAD" else ".gitignore") in failure["message"]
    else:
        assert failure is None


@in_loop
async def test_checkout_change_fails_all_running_steps_but_no_later_one(checkout):
    watcher = await watcher_for(checkout)
    await asyncio.gather(watcher.begin("lint"), watcher.begin("test"))
    write(checkout, {"new": ""})
    assert "beside it: test." in (await watcher.end("lint"))["message"]
    await watcher.begin("later")
    assert "beside it: lint." in (await watcher.end("test"))["message"]
    assert await watcher.end("later") is None


@in_loop
async def test_checkout_edit_between_steps_fails_no_step(tmp_path):
    checkout, now = project(tmp_path), [0]
    watcher = await watcher_for(checkout, clock=lambda: now[0])
    await watcher.begin("first")
    assert await watcher.end("first") is None
    write(checkout, {"new": ""})
    now[0] = 60
    await watcher.begin("second")
    assert await watcher.end("second") is None


@in_loop
async def test_read_only_check_costs_one_git_call_per_sequential_step(tmp_path, monkeypatch):
    watcher = await watcher_for(project(tmp_path), clock=lambda: 0)
    await watcher.begin("first")
    await watcher.end("first")
    calls, capture = [], client.capture
    monkeypatch.setattr(client, "capture", lambda c, *r: calls.append(c.argv[1]) or capture(c, *r))
    for step in "abc":
        await watcher.begin(step)
        await watcher.end(step)
    assert calls == ["status"] * 3


@in_loop
async def test_run_leaves_the_users_checkout_index_stash_and_worktrees_unchanged(tmp_path):
    checkout, own = project(tmp_path), tmp_path / "own"
    git(checkout, "worktree", "add", own)
    write(checkout, {"a.txt": "stashed\n"})
    git(checkout, "stash")
    await sh(checkout, f"{DIRTY}; git add link; touch a.txt")

    def state():
        return contents(checkout), contents(own, ()), contents(checkout / ".git", ("objects",))

    before = state()
    job, watcher = await Job.start(checkout), await watcher_for(checkout)
    await watcher.begin("look")
    good = await job.step("good", "echo >one")
    await job.step("bad", "git checkout -q --detach")
    stopped = asyncio.create_task(job.step("stopped", f"touch {tmp_path}/began; sleep 60"))
    while not (tmp_path / "began").exists():
        await asyncio.sleep(0.01)
    stopped.cancel()
    await asyncio.wait([stopped])
    await job.push(good)
    assert await watcher.end("look") is None
    await clean_run(job.repository, "r1", {"ref": "main", "commit": job.base}, force=True)
    await clean_pool(job.repository)
    after = state()
    assert after[:2] == before[:2]
    changed = {path for path, (_, data) in after[2].items() ^ before[2].items() if data}
    assert changed <= {"packed-refs"}
    assert git(checkout, "for-each-ref", "refs/baton", "refs/heads/baton") == ""
