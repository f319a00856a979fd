"""A run ends as an undisturbed one does, whatever happens to its drivers."""

import subprocess
from unittest.mock import patch

import pytest

from runner.store.database import Database
from tests.crash.faults import Fault
from tests.crash.features import Features, Setup, draw_features
from tests.crash.flow import PRIVATE
from tests.crash.pipeline import Pipeline
from tests.crash.trial import reference, trial, workers
from tests.rigs.repos import git, write
from tests.rigs.tools import need, unavailable

# Only three setups are used, since each costs an undisturbed run.
LOCAL = Setup("local", "push")
JOBS = Setup("jobs", "inner request", encrypted=True)
SHARDS = Setup("shards")
SEEDS = {
    38: ["local", "delivery by push"],
    181: [
        "shards",
        "built files lost with a runner",
        "a file of the run folder lost",
        "main moves",
    ],
    18317: [
        "jobs",
        "delivery by inner request",
        "encrypted",
        "built files lost by expiry",
        "a file of the run folder lost",
        "main moves",
        "a person pushes before Baton",
    ],
}


@pytest.fixture(scope="module")
def pool():
    need("prlimit")
    if subprocess.run([need("unshare"), "--mount", "true"], check=False).returncode:
        unavailable("a mount namespace needs root: use make test")
    with workers(1) as made:
        yield made


def assert_passed(outcome):
    assert outcome.strikes
    assert not outcome.problems, "\n".join([outcome.transcript, *outcome.problems])
    return outcome


@pytest.mark.parametrize("seed", SEEDS)
def test_seeded_trial_matches_the_undisturbed_run(pool, seed):
    assert draw_features(seed).setup in (LOCAL, JOBS, SHARDS)
    assert assert_passed(pool.submit(trial, seed).result()).features == SEEDS[seed]


@pytest.mark.parametrize("call", ["checkout", "commit-tree"])
def test_a_full_disk_under_git_stops_the_driver_and_fails_no_step(pool, call):
    plan = {"laptop": [Fault("full clone", "git", 2, 2, call)]}  # in `grow`, which runs alone
    outcome = assert_passed(pool.submit(trial, 0, Features(LOCAL), plan).result())
    assert "The step did not fail" in outcome.transcript


def test_unreachable_origin_stops_the_driver_and_fails_no_step(pool):
    plan = {"shard2": [Fault("lost remote", "remote", 0, 0)]}
    outcome = assert_passed(pool.submit(trial, 0, Features(SHARDS), plan).result())
    assert "The step did not fail" in outcome.transcript


def test_shard_killed_in_its_first_checkpoint_leaves_a_readable_handoff(pool):
    plan = {"shard2": [Fault("kill tree", "write", 1, 1, "open in state")]}
    (strike,) = assert_passed(pool.submit(trial, 1, Features(SHARDS), plan).result()).strikes
    assert "no handoff" not in strike.then


def test_a_later_job_finishes_finally(pool):
    plan = {"finish": [Fault("kill tree", "step", 0, 0, "finally.sweep")]}
    outcome = assert_passed(pool.submit(trial, 2, Features(JOBS), plan).result())
    assert outcome.strikes[0].then.startswith("fresh clone")


def trial_with_forgetful_store(plan):
    reference(LOCAL)
    lines = Database.lines

    def opening(cls, path, clock, real=Database.open):
        return cls.restore(path, lines(real(path, clock))[:2], clock)

    with patch.object(Database, "open", classmethod(opening)):
        return trial(0, Features(LOCAL), plan)


def test_trial_detects_a_step_that_runs_again(pool):
    plan = {"laptop": [Fault("kill tree", "step", 0, 0, "grow.edit")]}
    outcome = pool.submit(trial_with_forgetful_store, plan).result()
    assert "driver 2 ran ('plan', 1) again" in outcome.problems


def trial_with_damage(plan):
    reference(JOBS)

    def concluding(pipeline, done, real=Pipeline._conclude):
        world, branch = pipeline.world, pipeline.world.requests[0].branch
        world.ci.forge.add_request(branch)
        world.server.person_pushes("main")
        git(world.origin, "update-ref", "refs/heads/main", "main~1")
        # The run's commits are replaced by one that has their files.
        squashed = git(world.origin, "commit-tree", "-m", "All", f"{branch}^{{tree}}")
        for name in git(
            world.origin, "for-each-ref", "--format=%(refname)", "refs/heads/baton"
        ).split():
            git(world.origin, "update-ref", name, squashed)
        write(world.uploaded[-1], {"summary.md": PRIVATE})
        write(world.stage, {"looks": f"{pipeline.drivers.count} plan"})
        return real(pipeline, done)

    with patch.object(Pipeline, "_conclude", concluding):
        return trial(0, Features(JOBS), plan)


def test_trial_detects_lost_work_duplicate_deliveries_and_plain_text(pool):
    problems = "\n".join(pool.submit(trial_with_damage, {"finish": []}).result().problems)
    for words in ("is lost", "was undone", "had that work already", "requests is", "can be read"):
        assert words in problems
    assert "read [] in the run folder's plan" in problems


def test_step_restarts_after_its_git_is_killed_holding_locks(pool):
    plan = {"laptop": [Fault("kill tree", "step", 1, 0, "left")]}  # its setup comes first
    outcome = assert_passed(pool.submit(trial, 0, Features(LOCAL), plan).result())
    assert outcome.strikes[0].then == "same machine"
