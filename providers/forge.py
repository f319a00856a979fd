"""What Baton asks of a forge. Every call blocks, and a refusal or an outage is a ProviderError."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from providers.api import Api, TransientError
from providers.archive import MAX_BYTES, unpack
from providers.command import Command, parse_command
from providers.errors import ProviderError
from providers.job import Revision, Thread
from providers.markdown import guard_body, guard_label, guard_title
from providers.markers import OPENING, fitted, marked, marker
from providers.records import Access, Answer, Approval, Artifact, Comment, Proposal, Request

NOT_A_PERSON = "{} is a bot, and only a person may do this."
NOT_A_WRITER = "{} does not have write access to {}."


class Forge(ABC):
    """The rules that both forges share. A subclass adds the calls that they are made of."""

    _draft_prefix = ""

    def __init__(self, api: Api) -> None:
        self._api = api
        self.repository = api.repository
        self._writing = threading.Lock()  # Looking and then creating is one act.

    def stop(self) -> None:
        """End the pauses between tries, and refuse further calls. For a job that was cancelled."""
        self._api.stop()

    def find_request(self, branch: str, key: str | None = None) -> Request | None:
        """The open request from `branch`, or else our own with `key`. Never one from a fork."""
        if found := next(self._open_requests(branch), None):
            return found
        key = key and fitted(key)
        for request in self._open_requests(None) if key else ():
            if self._is_ours(request.author) and marked("key", request.body) == key:
                return request
        return None

    def open_request(self, proposal: Proposal) -> Request:
        """Find the request, or else open it. One that is found keeps its title and body."""
        platform = self.repository.platform
        prefix = self._draft_prefix if proposal.draft else ""
        hidden = marker("key", proposal.key) if proposal.key else ""
        labels = (guard_label(platform, label) for label in proposal.labels)
        guarded = proposal._replace(
            title=guard_title(platform, prefix + (proposal.title.strip() or proposal.branch)),
            body=guard_body(platform, proposal.body, hidden),
            labels=tuple(dict.fromkeys(filter(None, labels))),
        )

        def find_or_create() -> Request:
            if found := self.find_request(proposal.branch, proposal.key):
                return found
            try:
                return self._create_request(guarded)
            except ProviderError as error:
                if "already exists" in error.reason:  # An earlier try, or another job, got there.
                    raise TransientError(error.reason, "Try again.", error.status) from error
                raise

        with self._writing:
            request = self._api.retrying(find_or_create)
        missing = [label for label in guarded.labels if label not in request.labels]
        if missing and request.branch == proposal.branch and self._is_ours(request.author):
            self._add_labels(request.number, missing)
            return request._replace(labels=(*request.labels, *missing))
        return request

    def set_status(self, thread: Thread, run: str, markdown: str) -> Comment:
        """Make `markdown` the run's one status comment in the thread."""
        body = guard_body(self.repository.platform, markdown, marker("run", run))

        def existing() -> list[Comment]:
            return [comment for its_run, comment in self._statuses(thread) if its_run == run]

        def find_or_create() -> list[Comment]:
            if found := existing():
                return found
            created = self._create_comment(thread, body)
            return existing() or [created]

        with self._writing:
            kept, *extra = self._api.retrying(find_or_create)
            # Neither forge can refuse a second comment, from a try that landed late or from
            # another job. Everyone keeps the oldest.
            for comment in extra:
                try:
                    self._delete_comment(thread, comment.id)
                except ProviderError as error:
                    if error.status != 404:
                        raise
            return kept if kept.body == body else self._edit_comment(thread, kept.id, body)

    def runs_in(self, thread: Thread) -> list[str]:
        """The ids of the runs that have a status comment in the thread, oldest first."""
        return list(dict.fromkeys(run for run, _ in self._statuses(thread)))

    def answer(self, thread: Thread, comment_id: int, as_posted: Command | None = None) -> Answer:
        """A `/baton` comment, if it stands unedited in this thread and its author may answer.

        `as_posted` is from the comment's own event, and shows better than a time that it stands.
        """
        comment = self._comment(thread, comment_id)
        if comment is None:
            return Answer("", None, f"Comment {comment_id} is not in this thread. Post a new one.")
        command = parse_command(comment.id, comment.body)
        # Any writer can edit anyone's comment.
        if command != as_posted if as_posted else comment.edited:
            refusal: str | None = f"Comment {comment_id} has been edited. Post a new one."
        elif command is None:
            refusal = f"Comment {comment_id} does not start with /baton."
        else:
            refusal = self.access(comment.author).refusal or command.problem
        posted = datetime.fromisoformat(comment.posted).timestamp() + 1  # GitHub rounds down.
        return Answer(comment.author, None if refusal else command, refusal, posted)

    def download(self, artifact: Artifact, target: Path, limit: int = MAX_BYTES) -> None:
        """Unpack one of `artifacts` as the folder `target`, which must be absent or empty."""
        self._api.retrying(lambda: unpack(artifact, self._archive(artifact), target, limit))

    @abstractmethod
    def artifacts(self, pipeline: str, name: str) -> list[Artifact]:
        """A pipeline's artifacts of that name, last upload first, and never a fork's."""

    @abstractmethod
    def access(self, login: str) -> Access:
        """Whether an account is a person with write access."""

    @abstractmethod
    def starter(self) -> Access:
        """Who started, played or re-ran this job, and their access."""

    def approvals(self) -> list[Approval]:
        """Who let this pipeline's jobs into protected environments, where the platform tells."""
        return []

    @abstractmethod
    def request_head(self, number: int) -> Revision:
        """Where a request's branch is now. A comment's event does not say."""

    def _statuses(self, thread: Thread) -> Iterator[tuple[str, Comment]]:
        for comment in sorted(self._comments(thread)):
            is_ours = comment.body.startswith(OPENING) and self._is_ours(comment.author)
            if is_ours and (run := marked("run", comment.body)):
                yield run, comment

    @abstractmethod
    def _is_ours(self, login: str) -> bool: ...

    @abstractmethod
    def _open_requests(self, branch: str | None) -> Iterator[Request]:
        """Those from this repository's own branches, or from one of them, oldest first."""

    @abstractmethod
    def _create_request(self, proposal: Proposal) -> Request:
        """One try."""

    @abstractmethod
    def _add_labels(self, number: int, labels: list[str]) -> None: ...

    @abstractmethod
    def _comments(self, thread: Thread) -> Iterator[Comment]: ...

    @abstractmethod
    def _comment(self, thread: Thread, comment_id: int) -> Comment | None: ...

    @abstractmethod
    def _create_comment(self, thread: Thread, body: str) -> Comment:
        """One try."""

    @abstractmethod
    def _edit_comment(self, thread: Thread, comment_id: int, body: str) -> Comment: ...

    @abstractmethod
    def _delete_comment(self, thread: Thread, comment_id: int) -> None: ...

    @abstractmethod
    def _archive(self, artifact: Artifact) -> Iterator[bytes]: ...
