"""Read an issue's or pull request's text, comments and review threads, as they were at an event."""

import heapq
from collections import deque
from collections.abc import Collection, Iterator
from typing import Any

from providers.forge import Forge
from providers.job import Thread
from providers.markers import (
    MARKER_PREFIX,
    MarkerName,
    failure_lead,
    read_marker,
    read_markers,
    text_digest,
    without_steps,
)
from providers.threads import ReviewThread, ThreadComment, ThreadInfo
from providers.triggers import ForgeEvent
from runner.reading import limits
from runner.reading.limits import counted, notice
from runner.reading.text import markdown_text, plain_text
from runner.secrets.masker import Masker

Record = dict[str, Any]

_NOISE: tuple[MarkerName, ...] = ("run", "part", "reply")  # status comments, replies to commands
_EDITED = notice("left out, because it was edited after the event.")
_STARTED = notice("this comment started the run.")


def thread_fields(info: ThreadInfo, masker: Masker, body_limit: int = limits.BODY) -> Record:
    """Return the fields that `event.thread` shares with the items of a list."""
    return {
        "number": info.thread.number,
        "kind": "issue" if info.thread.kind == "issue" else "pr",
        "title": plain_text(info.title, masker),
        "body": markdown_text(info.body, masker, body_limit),
        "author": info.author,
        "labels": [plain_text(label, masker) for label in info.labels],
        "url": info.url,
        "state": info.state,
    }


class ThreadSnapshot:
    """Reads one thread. Its methods block. An event without a time sees the thread as it is now."""

    def __init__(
        self, forge: Forge, masker: Masker, thread: Thread, event: ForgeEvent, workflow: str = ""
    ) -> None:
        self._forge, self._masker, self._thread, self._event = forge, masker, thread, event
        self._workflow = workflow

    def fields(self) -> Record:
        event, info = self._event, self._forge.reader.info(self._thread)
        title, body = event.title, event.body
        if event.at is not None and None in (title, body):
            # Asked after the text, so that an edit between the two calls is noticed.
            edits = self._forge.reader.edits(self._thread)
            title = _EDITED if title is None and self._is_late(edits.title) else title
            body = _EDITED if body is None and self._is_late(edits.body) else body
        title, body = info.title if title is None else title, info.body if body is None else body
        body = without_steps(body) if self._forge.is_ours(info.author) else body
        return thread_fields(info._replace(title=title, body=body), self._masker)

    def comments(self) -> list[Record]:
        """Return the newest comments that fit, oldest first."""
        newest: deque[ThreadComment] = deque(maxlen=limits.COMMENTS)
        total = late = 0
        for listed in self._forge.reader.comments(self._thread):
            comment = listed
            if self._is_noise(comment):
                # A follow-up is often about a failure, which only its status comment describes.
                if not (lead := failure_lead(comment.body)):
                    continue
                comment = comment._replace(body=lead)
            if self._is_late(comment.created) and not self._started(comment, in_diff=False):
                late += 1
            else:
                newest.append(comment)
                total += 1
        kept, room = [], limits.CONVERSATION
        for comment in reversed(newest):
            record = self._comment(comment, limits.COMMENT)
            if (room := room - len(record["body"])) < 0:
                break
            kept.append(record)
        self.mark_writers(kept)
        rule = f"The limit is {limits.COMMENTS} comments and {limits.CONVERSATION:,} characters."
        older = _left_out(total - len(kept), "older comment", f". {rule}")
        return [*older, *reversed(kept), *_late_notice(late)]

    def review_threads(self) -> list[Record]:
        """Return the thread in which the run was started, then open ones, then resolved ones."""
        total = late = 0

        def ranked() -> Iterator[tuple[tuple[bool, bool, float, int], ReviewThread]]:
            nonlocal total, late
            for thread in self._forge.reader.review_threads(self._thread.number):
                started = any(self._started(each, in_diff=True) for each in thread.comments)
                times = [c.created for c in thread.comments if not self._is_late(c.created)]
                if started or times:
                    total += 1
                    yield (started, not thread.resolved, max(times, default=0), total), thread
                else:
                    late += 1

        kept, room = [], limits.REVIEWS
        for _, thread in heapq.nlargest(limits.REVIEW_THREADS, ranked()):
            record = self.review_thread(thread)
            if (room := room - sum(len(each["body"]) for each in record["comments"])) < 0:
                break
            kept.append(record)
        self.mark_writers([comment for thread in kept for comment in thread["comments"]])
        rule = f"The limit is {limits.REVIEW_THREADS} threads and {limits.REVIEWS:,} characters."
        notices = _left_out(total - len(kept), "more review thread", f". {rule}")
        notices += _left_out(late, "review thread", ": written after the event.")
        last = dict.fromkeys(("id", "path", "line", "resolved", "own")) | {"comments": notices}
        return [*kept, last] if notices else kept

    def review_thread(self, thread: ReviewThread, keep: Collection[int] = ()) -> Record:
        """Of too many replies, give those whose ids are in `keep`, and then the newest."""

        def record(comment: ThreadComment) -> Record:
            made = self._comment(comment, limits.THREAD_COMMENT)
            if self._started(comment, in_diff=True):
                made["body"] += f"\n{_STARTED}"
            return made

        in_time = [
            comment
            for comment in thread.comments
            if not self._is_late(comment.created) or self._started(comment, in_diff=True)
        ]
        first, *replies = in_time
        ranked = sorted(range(len(replies)), key=lambda at: replies[at].id in keep)
        newest = [replies[at] for at in sorted(ranked[1 - limits.THREAD_COMMENTS :])]
        rule = f". The limit is {limits.THREAD_COMMENTS} in a review thread."
        return {
            "id": thread.id,
            "path": plain_text(thread.path, self._masker),
            "line": thread.line,
            "resolved": thread.resolved,
            "own": self._is_own(thread.comments[0]) if self._workflow else None,
            "comments": [
                record(first),
                *_left_out(len(replies) - len(newest), "older comment", rule),
                *map(record, newest),
                *_late_notice(len(thread.comments) - len(in_time)),
            ],
        }

    def _comment(self, comment: ThreadComment, limit: int) -> Record:
        is_edited = self._is_late(comment.edited)
        body = _EDITED if is_edited else markdown_text(comment.body, self._masker, limit)
        return {"author": comment.author, "body": body, "writer": False}

    def mark_writers(self, comments: list[Record]) -> None:
        if authors := {comment["author"] for comment in comments if comment["author"]}:
            writers = self._forge.reader.writers(authors)
            for comment in comments:
                comment["writer"] = comment["author"] in writers

    def _is_late(self, time: float | None) -> bool:
        return time is not None and self._event.at is not None and time > self._event.at

    def _started(self, comment: ThreadComment, *, in_diff: bool) -> bool:
        own = self._event.comment
        return bool(own and own.id == comment.id and (own.place == "review_comment") == in_diff)

    def _is_own(self, comment: ThreadComment) -> bool:
        is_marked = text_digest(self._workflow) in read_markers("workflow", comment.body)
        return is_marked and self._forge.is_ours(comment.author)

    def _is_noise(self, comment: ThreadComment) -> bool:
        is_ours = comment.body.startswith(MARKER_PREFIX) and self._forge.is_ours(comment.author)
        return is_ours and any(read_marker(name, comment.body) for name in _NOISE)


def _left_out(number: int, noun: str, why: str) -> list[Record]:
    """Return a comment by nobody that says what is missing, if anything is."""
    body = notice(f"{counted(number, noun)} left out{why}")
    return [{"author": "", "body": body, "writer": False}] if number else []


def _late_notice(number: int) -> list[Record]:
    return _left_out(number, "comment", ": written after the event.")
