"""Whatever happens to its drivers, a run ends as an undisturbed one does. See docs/crashes.md."""

import subprocess
from unittest.mock import patch

import pytest

from runner.store.database import Database
from tests.crash.faults import Fault
from tests.crash.trial import reference, trial, workers
from tests.rigs.tools import need, unavailable


@pytest.fixture(scope="module")
def pool():
    need("prlimit")
    if subprocess.run([need("unshare"), "--mount", "true"], check=False).returncode:
        unavailable("a mount namespace needs root: use make test")
    with workers(1) as made:
        yield made


def passed(outcome):
    assert outcome.strikes
    assert not outcome.problems, "\n".join([outcome.story, *outcome.problems])
    return outcome


@pytest.mark.parametrize("seed", [1, 2, 5, 13])
def test_a_seeded_trial(pool, seed):
    passed(pool.submit(trial, seed).result())


@pytest.mark.parametrize("call", ["checkout", "commit-tree"])
def test_a_full_disk_under_git_stops_the_driver_and_fails_no_step(pool, call):
    plan = {"laptop": [Fault("full clone", "git", 2, 2, call)]}  # in `grow`, which runs alone
    assert "The step did not fail" in passed(pool.submit(trial, 0, "local", plan).result()).story


def test_a_lost_origin_stops_the_driver_and_fails_no_step(pool):
    plan = {"shard2": [Fault("lost remote", "remote", 0, 0)]}
    assert "The step did not fail" in passed(pool.submit(trial, 0, "shards", plan).result()).story


def test_a_shard_that_dies_in_its_first_update_leaves_a_handoff_that_can_be_read(pool):
    plan = {"shard2": [Fault("kill tree", "write", 1, 1, "open in state")]}
    (strike,) = passed(pool.submit(trial, 1, "shards", plan).result()).strikes
    assert "no handoff" not in strike.then


def with_a_store_that_forgets(plan):
    reference("local")
    lines = Database.lines

    def opening(cls, path, clock, real=Database.open):
        return cls.restore(path, lines(real(path, clock))[:2], clock)

    with patch.object(Database, "open", classmethod(opening)):
        return trial(0, "local", plan)


def test_the_rig_notices_a_step_that_runs_again(pool):
    plan = {"laptop": [Fault("kill tree", "step", 0, 0, "grow.edit")]}
    outcome = pool.submit(with_a_store_that_forgets, plan).result()
    assert "driver 2 ran ('plan', 1) again" in outcome.problems
