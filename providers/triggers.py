"""The event that started a pipeline, and the calls that confirm it and start other pipelines."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from providers.job import Revision, Thread

EventKind = Literal[
    "comment", "label", "issue", "pull_request", "checks_failed", "push", "schedule", "manual"
]


class CommentRef(NamedTuple):
    id: int
    place: Literal["conversation", "review", "review_comment"] = "conversation"


class ForgeEvent(NamedTuple):
    """An event that a workflow's `on` could match. Fields that do not apply keep their defaults."""

    kind: EventKind
    # Names this occurrence in the repository, however often the forge delivers it. Empty if only
    # the pipeline identifies it, as for a manual start.
    id: str = ""
    actor: str = ""
    at: float | None = None  # Unix time, by the forge's clock.
    thread: Thread | None = None
    title: str | None = None  # The thread's title and body at that time, if the forge vouches.
    body: str | None = None
    comment: CommentRef | None = None
    text: str = ""  # The comment's whole text.
    label: str = ""
    action: Literal["", "opened", "updated"] = ""  # Leaving draft counts as "opened".
    head: Revision | None = None  # The pull request's head, or the pushed or tested commit.
    pipeline: str = ""  # The id and name of the pipeline that failed.
    pipeline_name: str = ""
    schedule: str = ""  # The cron expression, or the workflow's name where the forge gives that.


class EventRefused(Exception):
    """The forge does not confirm the event. The message says why."""


class Triggers(ABC):
    """A forge's calls around starting and continuing runs."""

    @abstractmethod
    def confirm(self, event: ForgeEvent) -> ForgeEvent:
        """Return the event as the forge's API reports it, with its thread and head filled in.

        Raise EventRefused if it did not happen, or its comment was edited, deleted or is internal.
        Where a payload can be forged, take nothing from it but ids.
        """

    @abstractmethod
    def react(self, event: ForgeEvent) -> None:
        """Mark the event's comment as seen. Doing so twice is not an error."""

    def commit_email(self) -> str | None:
        """Return an address by which the forge knows the commits of a run's jobs."""
        return None

    def failed_pipelines(self, since: float) -> Iterator[ForgeEvent]:
        """List confirmed `checks_failed` events, on a forge that can announce none."""
        return iter(())

    @abstractmethod
    def start_pipeline(self, workflow: str, run: str) -> str | None:
        """Start the workflow's generated pipeline, to go on with a run. Return its id, if given."""

    @abstractmethod
    def is_running(self, pipeline: str) -> bool:
        """Return whether a pipeline has jobs that are running, or have yet to run."""

    def was_cancelled(self, pipeline: str) -> bool:
        """Return whether a pipeline has ended because it was cancelled."""
        return False

    @abstractmethod
    def cancel_pipeline(self, pipeline: str) -> None:
        """Cancel a pipeline. One that has ended is not an error."""
