"""What Baton asks of a forge. Every call blocks, and a refusal or an outage is a ProviderError."""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path

from providers.api import Api, TransientError
from providers.archive import MAX_BYTES, unpack
from providers.comment_command import CommentCommand, parse_command
from providers.errors import ForgeErrorKind, ProviderError
from providers.job import Revision, Thread
from providers.markdown import guard_body, guard_label, guard_title
from providers.markers import OPENING, Name, fitted, marked, marker
from providers.provenance import Provenance, digest, read_provenance, without_markers
from providers.records import (
    Access,
    CiArtifact,
    CommandComment,
    Comment,
    EnvironmentApproval,
    NewPullRequest,
    PullRequest,
)

NOT_A_PERSON = "{} is a bot, and only a person may do this."
NOT_A_WRITER = "{} does not have write access to {}."


class Forge(ABC):
    """The rules that all forges share. A subclass adds the calls that they are made of."""

    _draft_prefix = ""

    def __init__(self, api: Api) -> None:
        self._api = api
        self.repository = api.repository
        self._writing = threading.Lock()  # Looking and then creating is one act.

    def stop(self) -> None:
        """End the pauses between tries, and refuse further calls. For a job that was cancelled."""
        self._api.stop()

    def find_pull_request(
        self, branch: str, key: str | None = None, base: str | None = None
    ) -> PullRequest | None:
        """The open pull request from `branch`, or else our own with `key`. Never one from a fork.

        A key counts only among runs that start from the same `base` branch.
        """
        if found := next(self._list_pull_requests(branch), None):
            return found
        key = key and fitted(key)
        for pr in self._list_pull_requests(None) if key else ():
            is_keyed = self._is_ours(pr.author) and marked("key", pr.body) == key
            if is_keyed and (not base or _is_for(pr, base)):
                return pr
        return None

    def pull_request_at(self, url: str) -> PullRequest:
        """This repository's pull request with that address, open or not."""
        number = re.search(r"/(?:pulls?|merge_requests)/(\d{1,12})/?$", url)
        pr = number and self._get_pull_request(int(number[1]))
        if not pr or pr.fork:
            raise ProviderError(
                f"{url} is not a request from a branch of {self.repository.path}",
                "Deliver this step's branch by hand.",
            )
        return pr

    def ended_pull_request(self, number: int, branch: str) -> PullRequest | None:
        """That pull request, if it is from `branch` and over, and the branch has no other open."""
        pr = self._get_pull_request(number)
        if pr.state == "open" or pr.fork or pr.branch != branch:
            return None
        return None if self.find_pull_request(branch) else pr

    def open_pull_request(self, new_pr: NewPullRequest) -> PullRequest:
        """Find the pull request, or else open it. An existing one keeps its title and body."""
        guarded = self._guarded(new_pr, self._draft_prefix if new_pr.draft else "")
        base = new_pr.provenance and new_pr.provenance.base

        def find_or_create() -> PullRequest:
            if found := self.find_pull_request(new_pr.branch, new_pr.key, base):
                return found
            try:
                return self._create_pull_request(guarded)
            except ProviderError as error:
                if error.kind is ForgeErrorKind.ALREADY_EXISTS:  # By an earlier try or another job.
                    raise TransientError(error.reason, "Try again.", error.status) from error
                raise

        with self._writing:
            pr = self._api.retrying(find_or_create)
        if pr.branch == new_pr.branch and self._is_ours(pr.author):
            return self._labelled(pr, guarded.labels)
        return pr

    def update_pull_request(self, pr: PullRequest, new_pr: NewPullRequest) -> None:
        """Make a keyed pull request describe new work. An edited title or body stays."""
        prefix = self._draft_prefix if pr.title.startswith(self._draft_prefix) else ""
        guarded = self._guarded(new_pr, prefix)
        title, body, new = guarded.title, guarded.body, guarded.provenance
        old, text = read_provenance(pr.body), without_markers(pr.body)
        assert new_pr.key and new
        if old and old.title and old.title != digest(pr.title.removeprefix(prefix)):
            title = pr.title
        if old and old.body and old.body != digest(text):
            body = guard_body(self.repository.provider, text, _markers(new_pr.key, new))
        target = new_pr.target if new_pr.target != pr.target else None
        self._edit_pull_request(pr.number, title, body, target)
        self._labelled(pr, guarded.labels)

    def set_status(
        self, thread: Thread, run: str, markdown: str, continued: Sequence[str] = ()
    ) -> Comment:
        """Make `markdown` the run's one status comment in the thread, with `continued` after it."""
        parts = {f"{run}/{number}": text for number, text in enumerate(continued, 1)}
        with self._writing:
            status, listed = self._keep_one(thread, "run", run, markdown)
            for value, text in parts.items():
                self._keep_one(thread, "part", value, text)
            for value, comment in self._marked("part", listed):
                if value.startswith(f"{run}/") and value not in parts:
                    self._remove(thread, comment)
        return status

    def reply(self, thread: Thread, subject: str, markdown: str) -> None:
        """Comment, unless the thread already has our reply on this subject."""
        with self._writing:
            self._keep_one(thread, "reply", subject, markdown, edit=False)

    def runs_in(self, thread: Thread) -> list[str]:
        """The ids of the runs that have a status comment in the thread, oldest first."""
        return list(dict.fromkeys(run for run, _ in self._marked("run", self._comments(thread))))

    def answer(
        self, thread: Thread, comment_id: int, as_posted: CommentCommand | None = None
    ) -> CommandComment:
        """A `/baton` comment, if it stands unedited in this thread and its author may answer.

        `as_posted` is from the comment's own event, and shows better than a time that it stands.
        """
        comment = self._comment(thread, comment_id)
        if comment is None:
            return CommandComment(
                "", None, f"Comment {comment_id} is not in this thread. Post a new one."
            )
        command = parse_command(comment.id, comment.body)
        # Any writer can edit anyone's comment.
        if command != as_posted if as_posted else self._was_edited(comment):
            refusal: str | None = f"Comment {comment_id} has been edited. Post a new one."
        elif command is None:
            refusal = f"Comment {comment_id} does not start with /baton."
        else:
            refusal = self.access(comment.author).refusal or command.problem
        posted = datetime.fromisoformat(comment.posted).timestamp() + 1  # GitHub rounds down.
        return CommandComment(comment.author, None if refusal else command, refusal, posted)

    def download(self, artifact: CiArtifact, target: Path, limit: int = MAX_BYTES) -> None:
        """Unpack one of `artifacts` as the folder `target`, which must be absent or empty."""
        self._api.retrying(lambda: unpack(artifact, self._archive(artifact), target, limit))

    @abstractmethod
    def artifacts(self, pipeline: str, name: str) -> list[CiArtifact]:
        """A pipeline's artifacts of that name, last upload first, and never a fork's."""

    @abstractmethod
    def access(self, login: str) -> Access:
        """Whether an account is a person with write access."""

    @abstractmethod
    def starter(self) -> Access:
        """Who started, played or re-ran this job, and their access."""

    def approvals(self) -> list[EnvironmentApproval]:
        """Who let this pipeline's jobs into protected environments, where the platform tells."""
        return []

    @abstractmethod
    def pipeline_created(self) -> str | None:
        """When this job's pipeline was first started, in ISO 8601, if the platform tells."""

    @abstractmethod
    def pull_request_head(self, number: int) -> Revision:
        """Where a pull request's branch is now. A comment's event does not say."""

    def _was_edited(self, comment: Comment) -> bool:
        return comment.edited

    def _guarded(self, new_pr: NewPullRequest, prefix: str) -> NewPullRequest:
        """The pull request as it is sent, with `prefix` before its title."""
        provider, key, provenance = self.repository.provider, new_pr.key, new_pr.provenance
        title = guard_title(provider, prefix + (new_pr.title.strip() or new_pr.branch))
        if key and provenance:
            # The body's digest is of the text as it is cut to fit, beside a marker of this length.
            provenance = provenance._replace(title=digest(title.removeprefix(prefix)))
            sized = _markers(key, provenance._replace(body=digest("")))
            text = without_markers(guard_body(provider, new_pr.body, sized))
            provenance = provenance._replace(body=digest(text))
        body = guard_body(provider, new_pr.body, _markers(key, provenance) if key else "")
        labels = (guard_label(provider, label) for label in new_pr.labels)
        unique = tuple(dict.fromkeys(filter(None, labels)))
        return new_pr._replace(title=title, body=body, labels=unique, provenance=provenance)

    def _labelled(self, pr: PullRequest, labels: tuple[str, ...]) -> PullRequest:
        if missing := [label for label in labels if label not in pr.labels]:
            self._add_labels(pr.number, missing)
        return pr._replace(labels=(*pr.labels, *missing))

    def _keep_one(
        self, thread: Thread, name: Name, value: str, markdown: str, *, edit: bool = True
    ) -> tuple[Comment, list[Comment]]:
        """Leave one comment with this marker. Gives it, and the thread as it was last listed."""
        body = guard_body(self.repository.provider, markdown, marker(name, value))
        listed: list[Comment] = []

        def existing() -> list[Comment]:
            listed[:] = self._comments(thread)
            return [comment for its, comment in self._marked(name, listed) if its == value]

        def find_or_create() -> list[Comment]:
            if found := existing():
                return found
            created = self._create_comment(thread, body)
            return existing() or [created]

        kept, *extra = self._api.retrying(find_or_create)
        # No forge can refuse a second comment, from a try that landed late or from
        # another job. Everyone keeps the oldest.
        for comment in extra:
            self._remove(thread, comment)
        if edit and kept.body != body:
            kept = self._edit_comment(thread, kept.id, body)
        return kept, listed

    def _remove(self, thread: Thread, comment: Comment) -> None:
        try:
            self._delete_comment(thread, comment.id)
        except ProviderError as error:
            if error.kind is not ForgeErrorKind.NOT_FOUND:
                raise

    def _marked(self, name: Name, comments: Iterable[Comment]) -> Iterator[tuple[str, Comment]]:
        for comment in sorted(comments):
            is_ours = comment.body.startswith(OPENING) and self._is_ours(comment.author)
            if is_ours and (value := marked(name, comment.body)):
                yield value, comment

    @abstractmethod
    def _is_ours(self, login: str) -> bool: ...

    @abstractmethod
    def _list_pull_requests(self, branch: str | None) -> Iterator[PullRequest]:
        """Those from this repository's own branches, or from one of them, oldest first."""

    @abstractmethod
    def _create_pull_request(self, new_pr: NewPullRequest) -> PullRequest:
        """One try."""

    @abstractmethod
    def _get_pull_request(self, number: int) -> PullRequest: ...

    @abstractmethod
    def _edit_pull_request(
        self, number: int, title: str, body: str, target: str | None
    ) -> None: ...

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
    def _archive(self, artifact: CiArtifact) -> Iterator[bytes]: ...


def _markers(key: str, provenance: Provenance | None) -> str:
    return marker("key", key) + (f"\n{provenance.marker}" if provenance else "")


def _is_for(pr: PullRequest, base: str) -> bool:
    provenance = read_provenance(pr.body)
    if provenance and provenance.base:
        return provenance.base == base
    return pr.target == base or pr.target.startswith("baton/")
