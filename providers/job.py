"""The forge-independent description of a CI job, and helpers to read it from variables."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from providers.comment_command import CommentCommand
from providers.errors import ProviderError
from providers.provider import Provider
from providers.repository import HostedRepository
from providers.triggers import ForgeEvent


class Thread(NamedTuple):
    """An issue, or a pull or merge request. GitLab numbers the two separately."""

    kind: Literal["issue", "request"]  # Stored in runs. "request" is a pull request.
    number: int


class Revision(NamedTuple):
    ref: str  # A branch or tag, without refs/heads/ or refs/tags/.
    commit: str
    tag: bool = False
    fork: bool = False  # The branch is in a fork, even if origin has one of the same name.


class WorkflowFile(NamedTuple):
    path: str  # Relative to the repository root. Empty if the file is in another repository.
    commit: str


class Job(NamedTuple):
    provider: Provider
    name: str
    identity: str  # Stable across attempts, and safe as a file or artifact name.
    attempt: int = 1  # Increases with each attempt. On GitLab it is the job id.
    rerun: bool = False  # As reported by the forge. `repeats` is more reliable.
    retries: int = 0  # Earlier attempts of this job, where `attempt` does not count them.
    pipeline: str | None = None  # The pipeline id, stable across attempts.
    repository: HostedRepository | None = None
    url: str | None = None
    commit: str | None = None  # The commit that CI checks out, which may be a test merge.
    base: Revision | None = None  # Where a new run starts. If None, use the checkout.
    head: Revision | None = None  # The branch that the event is about, if the event names one.
    omits_head: bool = False  # The event names no branch, even if it is about a pull request.
    thread: Thread | None = None
    event: str = ""
    forge_event: ForgeEvent | None = None  # As the payload has it: confirm it before use.
    more_events: tuple[ForgeEvent, ...] = ()  # The others, if the payload holds several.
    # For an event that no `on` takes, such as a review, a merge or ended checks: whose parked runs
    # to look at. It is only a hint, so it needs no confirming.
    wakes: Thread | None = None
    wakes_all: bool = False  # It may concern any parked run, as when a target branch has moved.
    open_to_outsiders: bool = False  # Someone without write access can cause the event.
    actor: str | None = None  # Who caused the event. None: whoever started the job.
    command: CommentCommand | None = None
    on_own_comment: bool = False  # The event is about a comment that Baton wrote.
    pushed: Revision | None = None  # The commit whose push caused the event, if a push did.
    manual: bool = False  # A person started this job by hand within its pipeline.
    workflow_file: WorkflowFile | None = None  # Where the job is defined, or called from.
    environment: str | None = None  # The deployment environment, as passed by the pipeline.
    workspace: Path | None = None  # The folder that holds this job's checkouts.
    step_started: int | None = None  # When the Action's step began, in Unix time.
    download_failed: bool = False  # Handoffs from earlier jobs may be missing.
    outputs_file: Path | None = None
    summary_file: Path | None = None
    role: str | None = None  # Its role, if the pipeline is a generated one.

    @property
    def kind(self) -> str:
        return self.provider.kind

    @property
    def run_seed(self) -> str | None:
        """The seed for the run id: unique to the pipeline, and shared by its jobs and attempts."""
        return f"{self.repository.url} {self.pipeline}" if self.repository else None

    def repeats(self, earlier_attempts: Mapping[str, int]) -> bool:
        """Return whether this is a re-run, given the last recorded attempt of each identity."""
        return self.rerun or earlier_attempts.get(self.identity, self.attempt) < self.attempt


def identity(name: str, *variant: str) -> str:
    """Build a job identity: a readable slug, plus a hash that makes it unique."""
    digest = hashlib.sha256(ascii((name, *variant)).encode()).hexdigest()[:10]
    readable = re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-")
    return f"{readable or 'job'}-{digest}"


def env_str(env: Mapping[str, str], name: str) -> str:
    """Return a variable that the CI runner must have set."""
    if not env.get(name):
        raise ProviderError(
            f"This looks like a CI job, but {name} is not set",
            "Pass the runner's own variables on to Baton, for example into its container.",
        )
    return env[name]


def env_path(env: Mapping[str, str], name: str) -> Path | None:
    return Path(env[name]) if env.get(name, "").startswith("/") else None


def env_int(env: Mapping[str, str], name: str, default: int) -> int:
    try:
        return int(env.get(name) or default)
    except ValueError:
        hint = "Remove the variable that overrides the runner's."
        raise ProviderError(f"{name} is not a whole number", hint) from None
