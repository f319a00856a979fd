"""Which feedback a run may take, and which run follows a thread. Nothing here uses git."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from providers.comment_command import parse_command
from providers.job import Thread
from providers.markers import MARKER_PREFIX
from providers.threads import Feedback, ThreadReader
from providers.triggers import CommentRef
from runner.engine.messages import WaitSpec
from runner.engine.node import Node
from runner.engine.run import Run
from runner.language.definition import Trigger
from runner.store.thread_record import TakenFailure, ThreadRecord, ThreadRun
from runner.waiting.comment_route import route_comment


class Follower(NamedTuple):
    """The run that waits on a thread, as the thread's record knows it."""

    run: ThreadRun
    key: str  # in the record's `followers`
    accounts: frozenset[str] = frozenset()  # the workflow's `from`, in lower case


def follower_of(run: Run, node: Node) -> Follower:
    name = run.definitions.name
    on = run.definitions.workflows[name].on
    accounts = frozenset(map(str.casefold, on.accounts if on else ()))
    return Follower(ThreadRun(run.id, name, run.header["at"]), f"{name}/{node.step.id}", accounts)


def feedback_id(comment: CommentRef) -> str:
    return f"{comment.place}/{comment.id}"


def feedback_text(body: str, workflow: str, triggers: Mapping[str, Trigger]) -> str | None:
    """Return what a `/baton` comment asks of a waiting run of this workflow, if anything."""
    own = triggers.get(workflow, Trigger()).comments
    # Any text is for the waiting run, whichever workflows would start on it otherwise.
    words = {
        name: Trigger(comments=tuple(word for word in on.comments if word != "*"))
        for name, on in triggers.items()
    }
    route = route_comment(body, words | {workflow: Trigger(comments=(*own, "*"))})
    if not route or route.workflows != (workflow,):
        return None
    return route.text or body.split()[1]


def is_addressed(piece: Feedback) -> bool:
    """Whether it starts with `/baton`, or nearly."""
    return parse_command(0, piece.body) is not None


def new_feedback(
    reader: ThreadReader, thread: Thread, spec: WaitSpec, follower: Follower, record: ThreadRecord
) -> list[Feedback]:
    """List, oldest first, what trusted people wrote that no run has dealt with. It blocks.

    Pass the result through `for_workflow`, which needs the project's triggers.
    """
    had, run = set(spec["feedback"]), follower.run.id

    def is_new(piece: Feedback) -> bool:
        name = feedback_id(piece.comment)
        if name in had:
            return False
        if name in record.taken:  # for this run, by a job that was killed or that only passed it on
            return record.taken[name] == run
        return spec["after"] is None or piece.at > spec["after"]

    def may_ask(piece: Feedback) -> bool:
        if piece.body.startswith(MARKER_PREFIX):  # Baton's account may also be a person's
            return False
        command = parse_command(0, piece.body)
        return not (piece.edited or command.verb) if command else piece.asks

    pieces = [each for each in reader.feedback(thread) if is_new(each) and may_ask(each)]
    unlisted = {each.author for each in pieces if each.author.casefold() not in follower.accounts}
    refused = unlisted - reader.writers(unlisted) if unlisted else unlisted
    return [each for each in pieces if each.author not in refused]


def for_workflow(
    pieces: Iterable[Feedback], workflow: str, triggers: Mapping[str, Trigger]
) -> list[Feedback]:
    """Drop the `/baton` comments that are for something else, and take the word off the rest."""
    kept = []
    for piece in pieces:
        if not is_addressed(piece):
            kept.append(piece)
        elif text := feedback_text(piece.body, workflow, triggers):
            kept.append(piece._replace(body=text))
    return kept


def take(record: ThreadRecord, run: str, ids: Collection[str]) -> bool:
    """Mark all of this feedback as the run's, or none if another has any. Return whether it is."""
    if any(record.taken.get(name, run) != run for name in ids):
        return False
    record.taken |= dict.fromkeys(ids, run)
    return True


def has_lost_failure(record: ThreadRecord, follower: Follower, head: str) -> bool:
    """Whether another run took this head's failed checks while this one was under way.

    A run that began later may be a person's second try.
    """
    taken, own = record.failures.get(follower.key), follower.run
    return bool(taken and taken.commit == head and taken.run != own.id and taken.at > own.at)


def take_failure(record: ThreadRecord, follower: Follower, head: str, now: float) -> None:
    if not has_lost_failure(record, follower, head):
        record.failures[follower.key] = TakenFailure(head, follower.run.id, now)


def is_replaced(record: ThreadRecord, follower: Follower) -> bool:
    """Whether a newer run follows the thread at the same step."""
    current, own = record.followers.get(follower.key), follower.run
    return any(e.id == current != own.id and (e.at, e.id) > (own.at, own.id) for e in record.runs)


def left_by_successor(
    pieces: Iterable[Feedback], record: ThreadRecord, follower: Follower
) -> list[Feedback]:
    """Keep what the newer run will never take: what is older than it, or is already this run's."""
    began = max(each.at for each in record.runs if each.id == record.followers[follower.key])
    return [e for e in pieces if e.at <= began or feedback_id(e.comment) in record.taken]


def follow(record: ThreadRecord, follower: Follower) -> None:
    """Make the run the thread's follower, unless a newer one is."""
    if not is_replaced(record, follower):
        record.add_run(follower.run)
        record.followers[follower.key] = follower.run.id
