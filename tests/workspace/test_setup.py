"""When a worktree's setup runs, and what it may leave behind."""

import pytest

from runner.errors import BatonError
from tests.rigs.repos import git
from tests.workspace.rig import MASKER, SECRET, Job, branch, in_loop, sh

SETUP = {"command": "install", "env": ["API_KEY"], "watch": ["**/*.lock"]}


async def step(job, script, setup="echo >deps.log", name="work", **options):
    """Run a step with setup. Return whether the setup ran, and the step's result."""
    async with job.open(name, setup=SETUP, **options) as worktree:
        if due := worktree.setup_due:
            await sh(worktree.path, setup)
            await worktree.end_setup(True, MASKER)
        await sh(worktree.path, f"test -f deps.log; {script}", worktree.environment)
        return due, await worktree.finish(MASKER)


@in_loop
async def test_setup_runs_once_per_worktree_and_again_when_a_watched_file_changes(checkout):
    result, ran = None, []
    for script in ("echo >one", "echo >src/deps.lock", "true", "true"):
        job = await Job.start(checkout)
        due, result = await step(job, script, after=result)
        ran.append(due)
    assert ran == [True, False, True, False]
    await job.manager.release(branch("work"))
    assert (await step(job, "true", name="other", after=result))[0]


@in_loop
async def test_cancelled_setup_reruns_and_its_files_are_scanned_for_secrets(checkout):
    job = await Job.start(checkout)
    async with job.open("work", setup=SETUP) as worktree:
        await sh(worktree.path, f"echo {SECRET} >early.log")
    with pytest.raises(BatonError, match=r"API_KEY in early\.log"):
        await step(job, "true")


@pytest.mark.parametrize(
    ("script", "code", "named"),
    [
        ("echo z >a.txt", "setup_dirty", "a.txt"),
        ("mkdir env; cd env; touch $(seq 30)", "setup_dirty", "changed env/, which .* a new run"),
        (f"mkdir build; echo {SECRET} >build/.npmrc", "setup_secret", "API_KEY in build/.npmrc"),
        (f"echo {SECRET} >x.log; touch -t 200001010000 x.log", "setup_secret", "x.log"),
    ],
)
@in_loop
async def test_dirty_or_leaky_setup_fails_and_removes_the_worktree(checkout, script, code, named):
    job = await Job.start(checkout)
    with pytest.raises(BatonError, match=named) as caught:
        await step(job, "true", script)
    assert caught.value.code == code
    assert job.manager.path(branch("work")) is None
    assert len(git(checkout, "worktree", "list").splitlines()) == 1
    assert not list(job.repository.home.glob("*/tree"))


@in_loop
async def test_conflict_markers_are_hidden_from_setup_but_shown_to_the_prompt(checkout):
    job = await Job.start(checkout)
    one, two = await job.step("one", "echo 1 >a.txt"), await job.step("two", "echo 2 >a.txt")
    setup = "test $(cat a.txt) = 1; echo >deps.log"
    script = "grep -q '<<<<' a.txt; echo 3 >a.txt"
    _, result = await step(job, script, setup, after=one, merge=[two], prompt=True)
    assert result.failure is None
    assert await job.repository.is_ancestor(two.changes["to"], result.changes["from"])
