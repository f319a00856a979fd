"""The read-only check of the checkout, and that Baton leaves the checkout alone."""

import asyncio

import pytest

from runner.git import client as door
from runner.workspace.clean import clean_pool, clean_run
from runner.workspace.readonly_check import Checkout
from tests.rigs.repos import git, write
from tests.workspace.rig import Job, contents, in_loop, project, sh

DIRTY = "echo dirty >src/b.txt; mkdir loose; echo 1 >loose/f; ln -s a.txt link"


async def watching(checkout, **options):
    repository = (await Job.start(checkout)).repository
    return Checkout(repository.git, repository.guard, **options)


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
async def test_only_a_further_change_counts_and_it_is_named(tmp_path, script, named):
    checkout = project(tmp_path)
    await sh(checkout, DIRTY)
    watch = await watching(checkout, excluded=[checkout / "state", tmp_path])
    await watch.begin("step")
    await sh(checkout, script)
    failure = await watch.end("step")
    if named:
        assert failure["code"] == "read_only_dirty" and f"ran: {named}. " in failure["message"]
    else:
        assert failure is None


@in_loop
async def test_all_that_ran_then_fail_and_a_later_step_does_not(tmp_path):
    checkout = project(tmp_path)
    watch = await watching(checkout)
    await asyncio.gather(watch.begin("lint"), watch.begin("test"))
    write(checkout, {"new": ""})
    assert "beside it: test." in (await watch.end("lint"))["message"]
    await watch.begin("later")
    assert "beside it: lint." in (await watch.end("test"))["message"]
    assert await watch.end("later") is None


@in_loop
async def test_an_edit_between_steps_is_not_a_steps(tmp_path):
    checkout, now = project(tmp_path), [0]
    watch = await watching(checkout, clock=lambda: now[0])
    await watch.begin("first")
    assert await watch.end("first") is None
    write(checkout, {"new": ""})
    now[0] = 60
    await watch.begin("second")
    assert await watch.end("second") is None


@in_loop
async def test_a_step_of_a_chain_costs_one_git_call(tmp_path, monkeypatch):
    watch = await watching(project(tmp_path), clock=lambda: 0)
    await watch.begin("first")
    await watch.end("first")
    calls, capture = [], door.capture
    monkeypatch.setattr(door, "capture", lambda c, *r: calls.append(c.argv[1]) or capture(c, *r))
    for step in "abc":
        await watch.begin(step)
        await watch.end(step)
    assert calls == ["status"] * 3


@in_loop
async def test_the_checkout_index_stash_and_worktrees_stay_byte_for_byte(tmp_path):
    checkout, own = project(tmp_path), tmp_path / "own"
    git(checkout, "worktree", "add", own)
    write(checkout, {"a.txt": "stashed\n"})
    git(checkout, "stash")
    await sh(checkout, f"{DIRTY}; git add link; touch a.txt")

    def state():
        return contents(checkout), contents(own, ()), contents(checkout / ".git", ("objects",))

    before = state()
    job, watch = await Job.start(checkout), await watching(checkout)
    await watch.begin("look")
    good = await job.step("good", "echo >one")
    await job.step("bad", "git checkout -q --detach")
    stopped = asyncio.create_task(job.step("stopped", f"touch {tmp_path}/began; sleep 60"))
    while not (tmp_path / "began").exists():
        await asyncio.sleep(0.01)
    stopped.cancel()
    await asyncio.wait([stopped])
    await job.push(good)
    assert await watch.end("look") is None
    await clean_run(job.repository, "r1", {"ref": "main", "commit": job.base}, force=True)
    await clean_pool(job.repository)
    after = state()
    assert after[:2] == before[:2]
    assert {path for path, (_, data) in after[2].items() ^ before[2].items() if data} <= {
        "packed-refs"
    }
    assert git(checkout, "for-each-ref", "refs/baton", "refs/heads/baton") == ""
