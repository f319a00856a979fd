"""Each of the simulation's checks finds a product that is broken on purpose."""

import pytest

from providers.github.reader import GitHubReader
from runner.ci.waking import rules
from runner.waiting.look import Probe
from runner.workspace.merging import tree_of
from tests.living.scenario import HOUR, Act, FaultRates, Scenario
from tests.living.trial import trial

pytestmark = pytest.mark.usefixtures("isolated")


def problems(*acts, shape="steps", **fields) -> str:
    """An act that is only named comes when all is quiet."""
    acts = tuple(Act(act, HOUR) if isinstance(act, str) else act for act in acts)
    scenario = Scenario("github", shape, acts, Act("close", HOUR), **fields)
    return "\n".join(trial(1, scenario=scenario).problems)


def returning(value):
    async def replacement(*_, **__):
        return value

    return replacement


def test_a_comment_that_is_feedback_and_also_starts_a_run(monkeypatch):
    monkeypatch.setattr("runner.ci.waking.comments.leave_for_follower", returning(None))
    monkeypatch.setattr("runner.waiting.feedback.is_replaced", lambda *_: False)
    assert "once: calls 1 and 2 both got token-1" in problems("command", "settle")


def test_a_poll_that_finds_no_run(monkeypatch):
    monkeypatch.setattr("runner.project.remote.parked.listed_runs", returning({}))
    found = problems("review", "settle", rates=FaultRates(drop=1))
    assert "stuck: after a poll, the feedback token-1 is not handled" in found


def test_an_event_that_leaves_its_news_for_the_poll(monkeypatch):
    monkeypatch.setattr("runner.ci.waking.command.thread_to_wake", _another_thread)
    found = problems("checks_fail", "settle")
    assert "late: no event was lost, and the failure token-1 is not handled" in found


def _another_thread(job):
    return job.wakes and job.wakes._replace(number=1)


def test_workflows_that_start_each_other_too_often(monkeypatch):
    monkeypatch.setattr(rules, "MAX_CHAIN", 9)
    assert "runs in a row started each other" in problems(pushers=("tidy", "polish"))


def test_a_run_that_takes_its_own_replies_as_feedback(monkeypatch):
    monkeypatch.setattr("runner.waiting.feedback.MARKER_PREFIX", "no comment starts so")
    monkeypatch.setattr("tests.living.pipelines.MAX_JOBS", 25)
    assert "endless: 25 jobs have run" in problems("review", shape="rounds", is_personal=True)


def test_a_poll_that_always_wakes_the_run(monkeypatch):
    monkeypatch.setattr("runner.waiting.look.probe", returning(Probe(True)))
    monkeypatch.setattr(rules, "MAX_RECHECKS", 0)
    assert "endless: a poll started a pipeline" in problems("settle")


def test_a_reader_whose_review_wakes_the_run(monkeypatch):
    monkeypatch.setattr(GitHubReader, "writers", lambda _, logins: logins)
    assert "needless: call 1, for feedback, got ['noise']" in problems("reader", "settle")


def test_checks_of_an_older_head_that_wake_the_run(monkeypatch):
    def checks_of_the_first_head(reader, number, commit, real=GitHubReader.checks):
        heads[commit] = None
        return real(reader, number, next(iter(heads)) if len(heads) < 3 else commit)

    heads = {}
    monkeypatch.setattr(GitHubReader, "checks", checks_of_the_first_head)
    assert "needless: call 1, for checks_failed, got ['stale']" in problems("old_checks_fail")


def test_a_delivery_that_drops_what_a_person_pushed_meanwhile(monkeypatch):
    def only_the_work(repository, tip, work, *_):
        return tree_of(repository, work)

    monkeypatch.setattr("runner.workspace.watched_branch.merged_tree", only_the_work)
    assert "damage: the pull request has lost person-1.txt" in problems("review", Act("push", 60))


def test_a_job_with_a_bug(monkeypatch):
    monkeypatch.setattr(rules, "next_move", None)
    assert "has a bug" in problems("review")
