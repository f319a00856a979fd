"""What is asked of a forge, and what it answers."""

from typing import Literal, NamedTuple

from providers.comment_command import CommentCommand
from providers.provenance import Provenance

State = Literal["open", "merged", "closed"]


class NewPullRequest(NamedTuple):
    """A pull or merge request to open."""

    branch: str
    target: str
    title: str
    body: str = ""
    draft: bool = False
    labels: tuple[str, ...] = ()
    key: str | None = None  # An open pull request of ours with this key counts as this one.
    provenance: Provenance | None = None  # Recorded with the key.


class PullRequest(NamedTuple):
    number: int
    url: str
    branch: str  # Not the one asked for, if it was found by its key.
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
    refusal: str | None = None  # None for a person with write access, else a sentence.


class CommandComment(NamedTuple):
    """A `/baton` comment as the platform has it now. There is a command or a refusal."""

    login: str
    command: CommentCommand | None
    refusal: str | None = None
    posted: float = 0  # In seconds, and never before the true time.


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
