"""The rules of feedback, without a forge."""

import pytest

from runner.language.definition import Trigger
from runner.store.thread_record import STARTED_RUNS, ThreadRecord, ThreadRun
from runner.waiting.feedback import (
    Follower,
    feedback_text,
    follow,
    has_lost_failure,
    is_replaced,
    take,
    take_failure,
)

TRIGGERS = {
    "fix": Trigger(comments=("fix",)),
    "review": Trigger(comments=("review",)),
    "chat": Trigger(comments=("*",)),
}


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ("/baton use a set\nplease", "use a set\nplease"),
        ("/baton fix the name", "the name"),
        ("/baton fix", "fix"),
        ("/baton review", None),
        ("/baton reviw", None),
        ("/baton retry", None),
        ("/baton", None),
        ("/baton: use a set", None),
        ("see /baton fix", None),
    ],
)
def test_what_a_comment_asks_of_a_waiting_run(body, text):
    assert feedback_text(body, "fix", TRIGGERS) == text


def test_a_run_takes_all_or_nothing_and_may_repeat_it():
    record = ThreadRecord(taken={"a": STARTED_RUNS})
    assert not take(record, "one", ["b", "a"]) and "b" not in record.taken
    assert take(record, "one", ["b"]) and take(record, "one", ["b", "c"])
    assert not take(record, "two", ["c"])


def test_failed_checks_go_to_one_of_two_runs_and_to_a_later_one_again():
    one, two, later = (Follower(ThreadRun(f"r{at}", "fix", at), "k") for at in (1, 2, 4))
    record = ThreadRecord()
    for each in one, two:
        take_failure(record, each, "head", now=3)
    lost = [has_lost_failure(record, each, "head") for each in (one, two, later)]
    assert lost == [False, True, False] and not has_lost_failure(record, two, "next")


@pytest.mark.parametrize("order", [1, -1])
def test_the_newest_run_follows_whichever_looks_first(order):
    older, newer = (Follower(ThreadRun(name, "fix", at), "k") for name, at in (("z", 1), ("a", 2)))
    record = ThreadRecord()
    for each in (older, newer)[::order]:
        follow(record, each)
    assert is_replaced(record, older) and not is_replaced(record, newer)
