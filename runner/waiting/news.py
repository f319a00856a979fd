"""Turn feedback into a wait's `threads` and `comments`, as far as the limits of `event` allow."""

from collections.abc import Sequence
from typing import NamedTuple

from providers.forge import Forge
from providers.job import Thread
from providers.threads import Feedback, ReviewThread
from providers.triggers import ForgeEvent
from runner.reading import limits
from runner.reading.limits import counted, notice
from runner.reading.text import markdown_text
from runner.reading.threads import Record, ThreadSnapshot
from runner.secrets.masker import Masker
from runner.waiting.feedback import feedback_id

_NO_TEXT = notice("this asks for changes, and has no text.")


class News(NamedTuple):
    threads: list[Record]
    comments: list[Record]
    ids: list[str]  # the feedback that they hold; the rest is for the next pass


def feedback_news(
    api: Forge, masker: Masker, thread: Thread, pieces: Sequence[Feedback], workflow: str
) -> News:
    """Give the oldest feedback that fits, which is at least one piece. It blocks."""
    snapshot = ThreadSnapshot(api, masker, thread, ForgeEvent("manual"), workflow)
    listed = api.reader.review_threads(thread.number) if any(e.thread for e in pieces) else ()
    open_threads = {each.id: each for each in listed if not each.resolved}
    by_thread: dict[str, list[Feedback]] = {}
    alone = []
    for piece in pieces:
        if piece.thread in open_threads:
            by_thread.setdefault(piece.thread, []).append(piece)
        else:
            alone.append(piece)
    threads, in_threads = _threads(snapshot, [(open_threads[k], v) for k, v in by_thread.items()])
    comments = _comments(masker, alone)
    snapshot.mark_writers([*comments, *(each for t in threads for each in t["comments"])])
    given = [*in_threads, *alone[: len(comments)]]
    if more := len(pieces) - len(given):
        body = notice(f"{counted(more, 'more comment')} did not fit, and will come next time.")
        comments.append({"author": "", "body": body, "writer": False})
    return News(threads, comments, [feedback_id(each.comment) for each in given])


def _threads(
    snapshot: ThreadSnapshot, wanted: Sequence[tuple[ReviewThread, list[Feedback]]]
) -> tuple[list[Record], list[Feedback]]:
    records, given, room = [], [], limits.REVIEWS
    for thread, pieces in wanted[: limits.REVIEW_THREADS]:
        first = thread.comments[0].id
        replies = [each for each in pieces if each.comment.id != first]
        shown = [each for each in pieces if each.comment.id == first]
        shown += replies[: limits.THREAD_COMMENTS - 1]
        record = snapshot.review_thread(
            _up_to(thread, pieces), keep={each.comment.id for each in shown}
        )
        if (room := room - sum(len(each["body"]) for each in record["comments"])) < 0:
            break
        records.append(record)
        given += shown
    return records, given


def _up_to(thread: ReviewThread, pieces: Sequence[Feedback]) -> ReviewThread:
    """Cut it after its feedback. A reply that has come since the look is for the next pass."""
    ids = {each.comment.id for each in pieces}
    ends = (at for at, each in enumerate(thread.comments, 1) if each.id in ids)
    return thread._replace(comments=thread.comments[: max(ends, default=1)])


def _comments(masker: Masker, pieces: Sequence[Feedback]) -> list[Record]:
    records, room = [], limits.CONVERSATION
    for piece in pieces[: limits.COMMENTS]:
        body = markdown_text(piece.body, masker, limits.COMMENT) or _NO_TEXT
        if (room := room - len(body)) < 0:
            break
        records.append({"author": piece.author, "body": body, "writer": False})
    return records
