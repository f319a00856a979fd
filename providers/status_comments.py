"""The part of `Forge` that keeps status comments, and replies to commands."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence

from providers.connection import ForgeConnection
from providers.errors import ignoring_not_found
from providers.job import Thread
from providers.markdown import sanitize_body
from providers.markers import (
    MARKER_PREFIX,
    MarkerName,
    marker,
    read_marker,
)
from providers.records import (
    Comment,
)


class StatusCommentCalls(ForgeConnection):
    def set_status_comment(
        self,
        thread: Thread,
        run: str,
        markdown: str,
        continued: Sequence[str] = (),
        *,
        failed: bool = False,
    ) -> Comment:
        """Create or update the run's status comment, plus one for each part of `continued`."""
        parts = {f"{run}/{number}": text for number, text in enumerate(continued, 1)}
        outcome = f"\n{marker('outcome', 'failed')}" * failed
        with self._write_lock:
            status, listed = self._upsert_comment(thread, "run", run, markdown, more=outcome)
            for value, text in parts.items():
                self._upsert_comment(thread, "part", value, text)
            for value, comment in self._with_marker("part", listed):
                if value.startswith(f"{run}/") and value not in parts:
                    self._remove(thread, comment)
        return status

    def set_short_status(self, thread: Thread, run: str, markdown: str) -> None:
        """Create or update the run's comment on a thread that does not have its status comment."""
        with self._write_lock:
            self._upsert_comment(thread, "part", f"{run}/short", markdown)

    def remove_status_comment(self, thread: Thread, run: str) -> None:
        with self._write_lock:
            for value, comment in self._with_marker("run", self._list_comments(thread)):
                if value == run:
                    self._remove(thread, comment)

    def reply(self, thread: Thread, subject: str, markdown: str) -> None:
        """Post a comment, unless Baton has already replied to `subject` in this thread."""
        with self._write_lock:
            self._upsert_comment(thread, "reply", subject, markdown, edit=False)

    def list_run_ids(self, thread: Thread) -> list[str]:
        """Return the ids of the runs that have a status comment in the thread, oldest first."""
        statuses = self._with_marker("run", self._list_comments(thread))
        return list(dict.fromkeys(run for run, _ in statuses))

    def _upsert_comment(
        self,
        thread: Thread,
        name: MarkerName,
        value: str,
        markdown: str,
        *,
        edit: bool = True,
        more: str = "",
    ) -> tuple[Comment, list[Comment]]:
        """Ensure that exactly one comment has this marker. Return it and the thread's comments."""
        body = sanitize_body(self.repository.provider, markdown, marker(name, value) + more)
        listed: list[Comment] = []

        def existing() -> list[Comment]:
            listed[:] = self._list_comments(thread)
            return [each for found, each in self._with_marker(name, listed) if found == value]

        def find_or_create() -> list[Comment]:
            if found := existing():
                return found
            created = self._create_comment(thread, body)
            return existing() or [created]

        kept, *extra = self._api.retrying(find_or_create)
        # A delayed retry or another job can still post a duplicate. All jobs keep the oldest.
        for comment in extra:
            self._remove(thread, comment)
        if edit and kept.body != body:
            kept = self._edit_comment(thread, kept.id, body)
        return kept, listed

    def _remove(self, thread: Thread, comment: Comment) -> None:
        with ignoring_not_found():
            self._delete_comment(thread, comment.id)

    def _with_marker(
        self, name: MarkerName, listed: Iterable[Comment]
    ) -> Iterator[tuple[str, Comment]]:
        """Yield (marker value, comment) for Baton's own comments with this marker, oldest first."""
        for comment in sorted(listed):
            is_ours = comment.body.startswith(MARKER_PREFIX) and self._is_ours(comment.author)
            if is_ours and (value := read_marker(name, comment.body)):
                yield value, comment

    @abstractmethod
    def _list_comments(self, thread: Thread) -> Iterator[Comment]: ...

    @abstractmethod
    def _create_comment(self, thread: Thread, body: str) -> Comment:
        """Create a comment. Do not retry: the caller first checks whether it now exists."""

    @abstractmethod
    def _edit_comment(self, thread: Thread, comment_id: int, body: str) -> Comment: ...

    @abstractmethod
    def _delete_comment(self, thread: Thread, comment_id: int) -> None: ...
