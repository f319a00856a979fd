"""The data types that `Forge` methods take and return."""

from typing import Literal, NamedTuple

from providers.comment_command import CommentCommand
from providers.markers import Provenance

State = Literal["open", "merged", "closed"]


class NewPullRequest(NamedTuple):
    """A pull or merge request to open."""

    branch: str
    target: str
    title: str
    body: str = ""
    draft: bool = False
    labels: tuple[str, ...] = ()
    key: str | None = None  # If Baton has an open pull request with this key, it is reused.
    provenance: Provenance | None = None  # Recorded with the key.


class PullRequest(NamedTuple):
    number: int
    url: str
    branch: str  # May differ from the requested branch if it was found by key.
    author: str
    body: str
    labels: tuple[str, ...]
    title: str
    target: str
    state: State
    fork: bool


class Comment(NamedTuple):
    id: int
    author: str
    body: str
    edited: bool
    posted: str  # In ISO 8601.


class Access(NamedTuple):
    login: str
    refusal: str | None = None  # Why access is refused. None for a person with write access.


class CommandComment(NamedTuple):
    """A verified `/baton` comment. Exactly one of `command` and `refusal` is set."""

    login: str
    command: CommentCommand | None
    refusal: str | None = None
    posted: float = 0  # Unix time, rounded up.


class EnvironmentApproval(NamedTuple):
    """A review that let a job into a protected environment."""

    login: str
    note: str
    environments: tuple[str, ...]


class CiArtifact(NamedTuple):
    id: int
    name: str  # On GitLab, the name of the job that uploaded it.
    size: int
    sha256: str | None = None
