"""The rules of feedback, without a forge."""

import pytest

from runner.language.definition import Trigger
from runner.store.thread_record import STARTED_RUNS, ThreadRecord, ThreadRun
from runner.waiting.feedback import Follower, feedback_text, follow, is_replaced, take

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


@pytest.mark.parametrize("order", [1, -1])
def test_the_newest_run_follows_whichever_looks_first(order):
    older, newer = (Follower(ThreadRun(name, "fix", at), "k") for name, at in (("z", 1), ("a", 2)))
    record = ThreadRecord()
    for each in (older, newer)[::order]:
        follow(record, each)
    assert is_replaced(record, older) and not is_replaced(record, newer)
