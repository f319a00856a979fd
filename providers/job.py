"""What a CI job knows about itself, the same on every platform."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from providers.comment_command import CommentCommand
from providers.errors import ProviderError
from providers.provider import Provider
from providers.repository import HostedRepository


class Thread(NamedTuple):
    """An issue, or a pull or merge request. GitLab numbers the two separately."""

    kind: Literal["issue", "request"]  # Stored in runs. "request" is a pull request.
    number: int


class Revision(NamedTuple):
    ref: str  # A branch or tag, without refs/heads/ or refs/tags/.
    commit: str
    tag: bool = False
    fork: bool = False  # The branch is another repository's, even if origin has one of that name.


class WorkflowFile(NamedTuple):
    path: str  # From the repository's root. Empty if the file is another repository's.
    commit: str


class Job(NamedTuple):
    provider: Provider
    name: str
    identity: str  # The same in every attempt, and safe as a file's or an artifact's name.
    attempt: int = 1  # Greater in a later attempt. On GitLab it is the job's id.
    rerun: bool = False  # As far as the platform says: see `repeats`.
    retries: int = 0  # How often this very job ran before, where `attempt` does not tell.
    pipeline: str | None = None  # The same in every attempt.
    repository: HostedRepository | None = None
    url: str | None = None
    commit: str | None = None  # What the platform checks out, which may be a trial merge.
    base: Revision | None = None  # Where a new run starts. None: ask the checkout.
    head: Revision | None = None  # The branch that the event is about, if the event names one.
    thread: Thread | None = None
    event: str = ""
    open_to_outsiders: bool = False  # Whether someone without write access can cause the event.
    actor: str | None = None  # Who caused the event. None: whoever started the job.
    command: CommentCommand | None = None
    on_own_comment: bool = False  # The event is about a comment that Baton wrote.
    pushed: Revision | None = None  # The commit whose push caused the event, if a push did.
    manual: bool = False  # A person played this job, after the pipeline was started.
    workflow_file: WorkflowFile | None = None  # Where the job is defined, or called from.
    environment: str | None = None  # As the pipeline's author gave it to Baton.
    workspace: Path | None = None  # Where the runner has put this job's checkouts.
    step_started: int | None = None  # When the Action's step began, in Unix time.
    download_failed: bool = False  # Earlier jobs may have left handoffs that this one lacks.
    outputs_file: Path | None = None
    summary_file: Path | None = None

    @property
    def kind(self) -> str:
        return self.provider.kind

    @property
    def run_seed(self) -> str | None:
        """Text that only this pipeline has, in all its jobs and attempts, to make a run id from."""
        if self.repository is None:
            return None
        return f"{self.repository.url} {self.pipeline}"

    def repeats(self, earlier_attempts: Mapping[str, int]) -> bool:
        """Whether this is a re-run, given the attempt that the run last saw of each identity."""
        return self.rerun or earlier_attempts.get(self.identity, self.attempt) < self.attempt


def identity(name: str, *variant: str) -> str:
    """A readable name, and a digest that keeps apart what the readable part cannot."""
    digest = hashlib.sha256(ascii((name, *variant)).encode()).hexdigest()[:10]
    readable = re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-")
    return f"{readable or 'job'}-{digest}"


def required(env: Mapping[str, str], name: str) -> str:
    if not env.get(name):
        raise ProviderError(
            f"This looks like a CI job, but {name} is not set",
            "Pass the runner's own variables on to Baton, for example into its container.",
        )
    return env[name]


def folder(env: Mapping[str, str], name: str) -> Path | None:
    return Path(env[name]) if env.get(name, "").startswith("/") else None


def number(env: Mapping[str, str], name: str, default: int) -> int:
    try:
        return int(env.get(name) or default)
    except ValueError:
        raise ProviderError(
            f"{name} is not a whole number", "Remove the variable that overrides the runner's."
        ) from None
