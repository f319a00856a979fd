"""Choose the state to resume a run from, among its handoffs and its run ref."""

from collections.abc import Iterable
from typing import NamedTuple

from runner.errors import BatonError, Code
from runner.store.handoff import Handoff
from runner.store.manifest import describe_writer


class StateSelection(NamedTuple):
    winner: Handoff | None  # None if nothing has been recorded yet
    files: Handoff | None  # the best source of logs, sessions and artifacts; never the run ref
    losers: list[Handoff]  # have history that the winner lacks; their commits must be kept
    shards: list[Handoff]  # split from the winner's history; in order, latest attempts only


def select_state(handoffs: Iterable[Handoff], ref: Handoff | None = None) -> StateSelection:
    """Choose among the states of one run, or raise `state_diverged`."""
    ref = ref if ref and ref.sequence else None
    ranked = sorted((each for each in handoffs if each.sequence), key=_rank, reverse=True)
    if len(runs := sorted({each.run for each in [*ranked, *([ref] if ref else [])]})) > 1:
        raise BatonError(
            Code.INVALID_USAGE,
            f"There are handoffs of several runs: {', '.join(map(repr, runs))}. "
            "Name one with --run or --key.",
        )
    unsharded = [each for each in ranked if "shard" not in each.writer]
    winner = _newest([each for each in unsharded if not ref or each.extends(ref)]) or ref

    starts = {
        each: each.until(each.writer["shard"]["since"]) for each in ranked if "shard" in each.writer
    }
    # A job may receive only shards. Each starts with the state from before the split.
    ahead = [
        start
        for start in starts.values()
        if not winner or (start.sequence > winner.sequence and start.extends(winner))
    ]
    winner = _newest(sorted(ahead, key=_rank, reverse=True)) or winner
    if not winner:
        return StateSelection(None, None, [], [])

    own_shards = [each for each, start in starts.items() if winner.extends(start)]
    shards, losers = _latest_shards(own_shards)
    behind = [each for each in unsharded if winner.extends(each)]
    losers += [each for each in ranked if each not in behind and each not in own_shards]
    files = winner if winner is not ref else _best_file_source(winner, behind, unsharded)
    return StateSelection(winner, files, losers, shards)


def _rank(handoff: Handoff) -> tuple[int, int]:
    return handoff.sequence, handoff.writer["attempt"]


def _newest(longest_first: list[Handoff]) -> Handoff | None:
    """Return the handoff that extends all others, ignoring earlier job attempts if necessary."""
    if not longest_first:
        return None
    for candidates in (longest_first, _without_earlier_attempts(longest_first)):
        rival = next((each for each in candidates if not candidates[0].extends(each)), None)
        if not rival:
            return candidates[0]
    first, second = (
        f"{each.source} ({describe_writer(each.writer)}, sequence {each.sequence})"
        for each in (candidates[0], rival)
        if each
    )
    raise BatonError(
        Code.STATE_DIVERGED,
        f"Two jobs took run {candidates[0].run!r} different ways: {first} and {second}. Run this "
        "job with --takeover and only the one to keep, and order the jobs with `needs`.",
    )


def _without_earlier_attempts(handoffs: list[Handoff]) -> list[Handoff]:
    def job(handoff: Handoff) -> tuple[str, str, str]:
        return handoff.writer["pipeline"], handoff.writer["job"], handoff.writer["key"]

    latest = {job(each): each.writer["attempt"] for each in sorted(handoffs, key=_attempt)}
    return [each for each in handoffs if _attempt(each) == latest[job(each)]]


def _attempt(handoff: Handoff) -> int:
    return handoff.writer["attempt"]


def _latest_shards(longest_first: list[Handoff]) -> tuple[list[Handoff], list[Handoff]]:
    groups: dict[tuple[int, int, int], list[Handoff]] = {}
    for handoff in longest_first:
        shard = handoff.writer["shard"]
        groups.setdefault((shard["since"], shard["count"], shard["index"]), []).append(handoff)
    latest, losers = [], []
    for _, group in sorted(groups.items()):
        if best := _newest(_without_earlier_attempts(group)):
            latest.append(best)
            losers += [each for each in group if not best.extends(each)]
    return latest, losers


def _best_file_source(
    ref: Handoff, behind: list[Handoff], unsharded: list[Handoff]
) -> Handoff | None:
    """Return the handoff of the ref's last writer, or else the longest that the ref extends."""
    writers = [ref.writer, *ref.manifest["earlier"]]
    own = [each for writer in writers for each in unsharded if each.writer == writer]
    return next(iter([*own, *behind, *unsharded]), None)
