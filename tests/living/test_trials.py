"""A run sees to each piece of news once, whatever happens to its events and jobs."""

import pytest

from tests.living.scenario import Act, Scenario
from tests.living.trial import trial

pytestmark = pytest.mark.usefixtures("isolated")

SEEDS = (2, 3, 7)
LOST_WORK = Scenario(
    "github", "steps", (Act("review", 0), Act("settle", 0)), Act("delete", 0), fatal_calls=(1,)
)


def assert_passed(verdict):
    assert not verdict.problems, "\n".join([verdict.transcript, *verdict.problems])
    return verdict


def test_seeded_trials_pass_and_meet_every_fault():
    verdicts = [assert_passed(trial(seed)) for seed in SEEDS]
    features = {name for each in verdicts for name in each.features}
    assert features >= {"github", "gitlab", "steps", "rounds", "tidy and polish"}
    for name in ("drop", "double", "delay", "kill"):
        assert any(each.counts[name] for each in verdicts), name


def test_a_replaced_run_first_takes_the_feedback_that_is_older_than_its_successor():
    acts = Act("review", 60), Act("command", 60), Act("settle", 600)
    scenario = Scenario("github", "steps", acts, Act("delete", 0), loses_first_look=True)
    assert assert_passed(trial(2, scenario=scenario)).counts["runs of flow"] == 2


def test_a_pull_request_that_is_deleted_during_a_step_fails_no_delivery():
    scenario = Scenario("gitlab", "steps", (Act("review", 600),), Act("delete", 45))
    assert "Its pull request is deleted" in assert_passed(trial(1, scenario=scenario)).transcript


def test_a_seed_gives_the_same_trial_again():
    first, second = (trial(8) for _ in range(2))
    assert _timeline(first) == _timeline(second)


def test_feedback_outlives_a_real_job_that_gets_sigkill():
    counts = assert_passed(trial(1, "real", LOST_WORK)).counts
    assert (counts["killed work"], counts["prompts"]) == (1, 3)


def _timeline(verdict) -> list[str]:
    """Leave out the jobs' logs, which are indented further."""
    return [line for line in verdict.transcript.splitlines() if line[:14].strip()]
