"""When setup is due, and what it may leave."""

import pytest

from runner.errors import BatonError
from tests.rigs.repos import git
from tests.workspace.rig import MASKER, SECRET, Job, branch, in_loop, project, sh

SETUP = {"command": "install", "env": ["API_KEY"], "watch": ["**/*.lock"]}


async def step(job, script, setup="echo >deps.log", name="copy", **options):
    """Gives whether setup ran, and the step's result."""
    async with job.open(name, setup=SETUP, **options) as place:
        if due := place.setup_due:
            await sh(place.path, setup)
            await place.end_setup(True, MASKER)
        await sh(place.path, f"test -f deps.log; {script}", place.environment)
        return due, await place.finish(MASKER)


@in_loop
async def test_setup_runs_once_a_worktree_and_again_when_a_watched_file_changes(tmp_path):
    checkout = project(tmp_path)
    result, ran = None, []
    for script in ("echo >one", "echo >src/deps.lock", "true", "true"):
        job = await Job.start(checkout)
        due, result = await step(job, script, after=result)
        ran.append(due)
    assert ran == [True, False, True, False]
    await job.copies.release(branch("copy"))
    assert (await step(job, "true", name="other", after=result))[0]


@in_loop
async def test_setup_that_was_stopped_is_due_again_and_what_it_left_is_searched(tmp_path):
    job = await Job.start(project(tmp_path))
    async with job.open("copy", setup=SETUP) as place:
        await sh(place.path, f"echo {SECRET} >early.log")
    with pytest.raises(BatonError, match=r"API_KEY in early\.log"):
        await step(job, "true")


@pytest.mark.parametrize(
    ("script", "code", "named"),
    [
        ("echo z >a.txt", "setup_dirty", "a.txt"),
        (f"mkdir build; echo {SECRET} >build/.npmrc", "setup_secret", "API_KEY in build/.npmrc"),
        (f"echo {SECRET} >x.log; touch -t 200001010000 x.log", "setup_secret", "x.log"),
    ],
)
@in_loop
async def test_a_bad_setup_fails_and_its_worktree_is_removed(tmp_path, script, code, named):
    checkout = project(tmp_path)
    job = await Job.start(checkout)
    with pytest.raises(BatonError, match=named) as caught:
        await step(job, "true", script)
    assert caught.value.code == code
    assert job.copies.path(branch("copy")) is None
    assert len(git(checkout, "worktree", "list").splitlines()) == 1
    assert not list(job.repository.home.glob("*/tree"))


@in_loop
async def test_setup_sees_no_conflict_markers_and_the_prompt_does(tmp_path):
    job = await Job.start(project(tmp_path))
    one, two = await job.step("one", "echo 1 >a.txt"), await job.step("two", "echo 2 >a.txt")
    setup = "test $(cat a.txt) = 1; echo >deps.log"
    script = "grep -q '<<<<' a.txt; echo 3 >a.txt"
    _, result = await step(job, script, setup, after=one, merge=[two], prompt=True)
    assert result.failure is None
    assert await job.repository.is_ancestor(two.changes["to"], result.changes["from"])
