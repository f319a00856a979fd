"""Choosing the state to resume from, among handoffs, shards and the run ref."""

from itertools import count, permutations

import pytest

from runner.store.select_state import select_state
from tests.store.handoffs import job, make_handoff, refused


@pytest.fixture
def state(tmp_path):
    """Return a factory for handoffs whose history has one line for each letter."""
    numbers = count()

    def make(history, name="work", attempt=1, run="run-1", **more):
        folder = tmp_path / f"{next(numbers)}-{history}"
        return make_handoff(folder, list(history), job(name, attempt, **more), run=run)

    return make


def chosen(handoffs, ref=None):
    """Return the selection, after checking that every order of `handoffs` gives the same one."""
    first, *others = (select_state(order, ref) for order in permutations(handoffs))
    assert all(other == first for other in others)
    return first


def shard(index, since=2):
    return {"index": index, "count": 3, "since": since}


def test_no_state_is_selected_if_no_history_is_recorded(state):
    assert chosen([]) == chosen([state("")]) == (None, None, [], [])


def test_longest_history_wins_over_a_later_attempt_that_it_extends(state):
    newest = state("abcd", "two")
    assert chosen([state("ab"), newest, state("abc", "two", 2)]) == (newest, newest, [], [])


def test_a_handoff_that_extends_or_equals_the_ref_wins(state):
    ahead, equal, ref = state("abc"), state("ab"), state("ab")
    assert chosen([ahead], ref) == (ahead, ahead, [], [])
    assert chosen([equal], ref) == (equal, equal, [], [])


def test_the_ref_beats_handoffs_that_do_not_extend_it(state):
    behind, diverged, ref = state("a"), state("axyz", "two"), state("ab", "three")
    assert chosen([behind, diverged], ref) == (ref, behind, [diverged], [])
    assert chosen([], ref) == (ref, None, [], [])


def test_files_come_from_the_job_that_wrote_the_ref(state):
    own, ref = state("abx", "two"), state("abc", "two")
    assert chosen([state("ab"), own], ref).files is own


def test_a_later_attempt_beats_an_earlier_one_that_went_further(state):
    first, second = state("axyz"), state("ab", attempt=2)
    assert chosen([first, second]) == (second, second, [first], [])
    after = state("abc", "two")
    assert chosen([first, second, after]) == (after, after, [first], [])


@pytest.mark.parametrize("other", [{"name": "two"}, {"pipeline": "8", "attempt": 2}, {}])
def test_diverged_handoffs_are_rejected_and_named_in_the_error(state, other):
    for ref in (None, state("a")):
        with refused("state_diverged", r"-abc \(job 'work'.*-ax \(job .*--takeover"):
            select_state([state("ax", **other), state("abc"), state("ab", "old")], ref)


def test_handoffs_of_different_runs_are_rejected(state):
    with refused("invalid_usage", "'run-1', 'run-2'"):
        select_state([state("a"), state("ab", run="run-2")])


def test_shards_are_listed_separately_with_only_their_latest_attempts(state):
    scatter, three = state("ab"), state("ab3", "s", shard=shard(3))
    old, one = state("ab11", "s", shard=shard(1)), state("ab1", "s", 2, shard=shard(1))
    assert chosen([three, old, one, scatter]) == (scatter, scatter, [old], [one, three])


def test_shard_split_from_another_history_is_a_loser(state):
    scatter, stray = state("ab"), state("ax1", "s", shard=shard(1))
    assert chosen([scatter, stray]) == (scatter, scatter, [stray], [])


def test_shard_from_an_earlier_split_does_not_hide_the_current_one(state):
    scatter = state("ab", attempt=2)
    stray, good = state("ax1", "s", 2, shard=shard(1)), state("ab1", "t", shard=shard(1))
    assert chosen([scatter, stray, good]) == (scatter, scatter, [stray], [good])


def test_shards_alone_select_the_state_from_before_the_split(state):
    shards = [state(f"ab{index}", "s", shard=shard(index)) for index in (1, 2)]
    for ref in (None, state("a")):
        choice = select_state(shards, ref)
        assert (choice.winner.lines(), choice.shards, choice.losers) == (["a", "b"], shards, [])
