"""Read issues and pull requests: their text, comments and review threads, and failed jobs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Literal, NamedTuple

from providers.job import Revision, Thread
from providers.records import State
from providers.triggers import CommentRef


class ThreadInfo(NamedTuple):
    """An issue or a pull request, without its comments. Times are Unix times."""

    thread: Thread
    title: str
    body: str
    author: str
    labels: tuple[str, ...]
    url: str
    state: State
    created: float
    updated: float


class ThreadEdits(NamedTuple):
    """When a thread's title and body were last edited. None means never."""

    title: float | None
    body: float | None


class ThreadComment(NamedTuple):
    id: int
    author: str
    body: str
    url: str
    created: float
    edited: float | None  # None if its text never changed. A reaction is not an edit.


class ReviewThread(NamedTuple):
    """The comments on one place in a pull request's diff."""

    id: str
    path: str
    line: int | None  # None if it is outdated, or is about the whole file.
    resolved: bool
    comments: tuple[ThreadComment, ...]  # Oldest first.


class PullRequestRefs(NamedTuple):
    head: Revision
    fetch_ref: str  # The ref on origin that has the head, also for a fork.
    target: str
    merge_base: str | None  # If the forge reports it. It spares a shallow clone a search.
    draft: bool


class ThreadQuery(NamedTuple):
    kind: Literal["issue", "request"]
    state: Literal["open", "closed", "merged", "all"] = "open"  # "closed" includes merged.
    labels: tuple[str, ...] = ()  # It must have all of them.
    since: float | None = None  # It was updated at this time or later.
    search: str = ""  # Plain words. They can never act as a qualifier or widen the query.


class FailedJob(NamedTuple):
    id: str
    name: str
    url: str
    step: str = ""  # The step that failed, if the forge names it.


class Checks(NamedTuple):
    """The checks of one commit. They have passed or failed only once all of them have ended."""

    state: Literal["passed", "failed", "running", "none", "blocked"]
    failed: tuple[FailedJob, ...] = ()
    hint: str = ""  # Why they are blocked, or why there may be none, and the fix.


class Feedback(NamedTuple):
    """A comment or review that may ask for something. Its author may be anyone."""

    comment: CommentRef  # As in the event that announces it.
    author: str
    body: str
    at: float  # When others could first see it. For part of a review, when that was submitted.
    edited: bool
    asks: bool  # It does so without `/baton`.
    thread: str | None = None  # The id of its review thread.


class ThreadReader(ABC):
    """A forge's read calls. None ever returns a confidential issue or an internal note.

    Lists are lazy: a caller that stops early fetches no more pages.
    """

    numbers_kinds_apart = False  # An issue and a pull request can have the same number.

    @abstractmethod
    def find(self, number: int) -> list[Thread]:
        """Return the threads with this number: two if the forge numbers the kinds separately."""

    def members_only(self, *, logs: bool) -> str:
        """Name the threads, and `logs` if asked, that not everyone who can clone may see."""
        return ""

    @abstractmethod
    def info(self, thread: Thread) -> ThreadInfo:
        """Raise NOT_FOUND, with the cause, if it is missing, deleted, moved or confidential."""

    @abstractmethod
    def edits(self, thread: Thread) -> ThreadEdits: ...

    @abstractmethod
    def comments(self, thread: Thread) -> Iterator[ThreadComment]:
        """List the conversation, oldest first, with the bodies of submitted reviews."""

    @abstractmethod
    def review_threads(self, number: int) -> Iterator[ReviewThread]: ...

    @abstractmethod
    def refs(self, number: int) -> PullRequestRefs: ...

    @abstractmethod
    def search(self, query: ThreadQuery) -> Iterator[ThreadInfo]:
        """List this repository's matching threads, most recently updated first."""

    @abstractmethod
    def writers(self, logins: set[str]) -> set[str]:
        """Return those that are people with write access, in few calls even for hundreds."""

    @abstractmethod
    def failed_jobs(self, pipeline: str) -> Iterator[FailedJob]:
        """List the jobs that failed a pipeline. Leave out retried ones and allowed failures."""

    @abstractmethod
    def job_log(self, job: FailedJob) -> Iterator[str]:
        """Stream a job's log as lines, without the runner's timestamps and section markers."""

    @abstractmethod
    def checks(self, number: int, commit: str) -> Checks:
        """Return the checks of a pull request's head, without Baton's own jobs."""

    @abstractmethod
    def feedback(self, thread: Thread) -> Iterator[Feedback]:
        """List what asks for a change or starts with `/baton`, oldest first.

        A review asks if it requests changes. So does a comment in an open review thread, unless
        it is part of an approval. Pending and dismissed reviews are left out.
        """
