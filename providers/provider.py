"""The interface between Baton and a forge with its CI.

Every command imports this module and each forge's subclass, so their methods import what they need.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from providers.api import RetryPolicy
    from providers.forge import Forge
    from providers.job import Job
    from providers.log import Log, Write
    from providers.repository import HostedRepository

Env = Mapping[str, str]


class Starter(NamedTuple):
    """The pipeline that `baton init --KIND` writes."""

    path: str  # From the repository's root.
    template: Path
    next_step: str  # How to start the pipeline.
    placeholders: Mapping[str, str] = {}  # Text in the template -> how to replace it by hand.
    merge_hint: str = ""  # Set if a project has only one pipeline file, which Baton must join.


class InstallSource(NamedTuple):
    """The git repository that this Baton was installed from."""

    host: str
    path: str
    commit: str
    on_origins_server: bool = False


class JobDefinition(NamedTuple):
    """What only the pipeline file tells about a running job. None where it cannot be told."""

    environment: str | None = None  # Empty for a job that has none.
    step_timeout_minutes: int | None = None  # Of the step that runs Baton.


class Provider:
    """A forge's subclass overrides what differs. The defaults describe any other CI."""

    kind = "generic"  # Its key in the registry, and its flag in `baton init`.
    name = "CI"
    pipeline_noun = "pipeline"  # Its own word for one.
    starter: Starter | None = None

    # Addresses and tokens.
    host_variable = ""  # Names a self-hosted server.
    token_variables: tuple[str, ...] = ()  # Where a forge token is looked for, in order.
    page_prefix = ""  # Between a repository's address and its pages.

    # Limits.
    title_characters = 255
    label_characters = 255
    body_bytes = 1_000_000
    summary_bytes = 1024 * 1024
    output_bytes = 1_000_000
    pushes_per_minute: int | None = None  # The most that it recommends, for one repository.

    # Behaviour.
    quick_actions = False  # A line of a comment that starts with a slash is a command.
    comments_start_pipelines = False  # Without a webhook.
    artifacts_named_by_job = False  # Its API knows an artifact by the name of the job.
    cancel_signals_steps = True  # Cancelling a job may signal the steps' processes before Baton.
    has_token_permissions = False  # The pipeline file says what a job's token may do.
    jobs_share_variables = False  # Every job gets every secret, and can set a later job's.
    closed_events: tuple[str, ...] = ()  # Events in a pipeline file that take write access.
    workflows_folder = ""  # Holds the files for `job_definition`. A push there takes a permission.

    # What steps must not read or change. These apply under every provider, not just this one.
    private_variables: tuple[str, ...] = ()  # Credentials, and the files that command the runner.
    output_variable = ""  # The private variable that a step may mistake for BATON_OUTPUT.
    free_text_variables = ""  # A pattern. People write their values, which are never secrets.
    pipeline_globs: tuple[str, ...] = ()  # The files that define pipelines.

    # Hints.
    secret_hint = "Set {key} in this job's environment."
    gate_hint = "Make this job wait for a person"
    push_permission_hint = ""
    token_lifetime_hint = ""
    checkout_token_hint = ""
    workflows_permission_hint = ""

    def read_job(self, env: Env) -> Job | None:
        """The job that `env` describes, or None if it is not one of this forge's."""
        return None

    def is_debugging(self, env: Env) -> bool:
        """Whether `env` is that of one of this forge's jobs, with its debug switch on."""
        return False

    def server_of(self, host: str) -> str | None:
        """The server's URL, if a git remote on `host` is on the forge's public service."""
        return None

    def api_url(self, server_url: str) -> str:
        """Where that server usually has its API."""
        return server_url

    def connect(
        self, repository: HostedRepository, env: Env, token: str, retry_policy: RetryPolicy
    ) -> Forge:
        """The client for its API. Callers use `HostedRepository.connect`."""
        raise NotImplementedError(f"{self.name} has no API")

    def open_log(self, write: Write, clock: Callable[[], float] = time.time) -> Log:
        """A job's log. `write` must pass its text on unchanged."""
        from providers.log import Log

        return Log(write, clock)

    def output_entry(self, name: str, value: str) -> str:
        """One output, as it is written to `Job.outputs_file`."""
        from providers.outputs import dotenv_entry

        return dotenv_entry(name, value)

    def private_paths(self, env: Env) -> Iterable[Path]:
        """The runner's files and folders, which a sandbox hides."""
        return ()

    def job_definition(self, job: Job, load: Callable[[str], Any]) -> JobDefinition:
        """`load` parses a file in `workflows_folder`, and gives None if it is absent or invalid."""
        return JobDefinition()

    def fill_in_starter(self, text: str, source: InstallSource) -> str:
        """Replace those of the starter's placeholders that `source` decides."""
        return text


GENERIC = Provider()
