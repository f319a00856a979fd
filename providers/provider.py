"""The Provider interface: everything that differs between forges and their CI systems.

Every command imports this module and each forge's subclass, so their methods import lazily.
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
    from providers.plan import ProjectPlan, SetupCheck
    from providers.repository import HostedRepository

Env = Mapping[str, str]


class JobDefinition(NamedTuple):
    """The running job's settings that only the pipeline file has. None means unknown."""

    environment: str | None = None  # Empty for a job that has none.
    step_timeout_minutes: int | None = None  # Of the step that runs Baton.


class Provider:
    """The defaults describe a generic CI. Each forge's subclass overrides what differs."""

    kind = "generic"  # Its key in the registry, and its flag in `baton sync`.
    name = "CI"
    pipeline_noun = "pipeline"  # The forge's word for a pipeline.
    request_sign = "#"  # Goes before a pull request's number.

    # Addresses and tokens.
    host_variable = ""  # Names a self-hosted server.
    token_variables: tuple[str, ...] = ()  # Searched in order for a forge token.
    page_prefix = ""  # Goes between a repository's URL and the path of a page.

    # Limits.
    title_characters = 255
    label_characters = 255
    body_bytes = 1_000_000
    summary_bytes = 1024 * 1024
    output_bytes = 1_000_000
    pushes_per_minute: int | None = None  # The recommended maximum for one repository.

    # Behaviour.
    quick_actions = False  # A line of a comment that starts with a slash is a command.
    comments_start_pipelines = False  # Without a webhook.
    artifacts_named_by_job = False  # Its API identifies an artifact by its job's name.
    cancel_signals_steps = True  # Cancelling a job may signal the steps' processes before Baton.
    has_token_permissions = False  # The pipeline file says what a job's token may do.
    jobs_share_variables = False  # Every job gets every secret, and can set a later job's.
    closed_events: tuple[str, ...] = ()  # Pipeline events that need write access to cause.
    generated_glob = ""  # Matches the files that `generate` writes. Empty if it writes none.
    workflows_folder = ""  # Read by `job_definition`. Pushing to it needs a permission.

    # What steps must not read or change. These apply under every provider, not just this one.
    private_variables: tuple[str, ...] = ()  # Credentials, and the runner's command files.
    other_token_variables: tuple[str, ...] = ()  # Its tokens that `token_variables` lacks.
    output_variable = ""  # The private variable that a step may mistake for BATON_OUTPUT.
    free_text_variables = ""  # A regex for variables with user-written text, never secrets.
    pipeline_globs: tuple[str, ...] = ()  # The files that define pipelines.

    # Hints.
    secret_hint = "Set {key} in this job's environment."
    gate_hint = "Make this job wait for a person"
    push_permission_hint = ""
    token_lifetime_hint = ""
    checkout_token_hint = ""
    workflows_permission_hint = ""

    def read_job(self, env: Env) -> Job | None:
        """Read the job that `env` describes. Return None if it does not run on this forge."""
        return None

    def is_debugging(self, env: Env) -> bool:
        """Return whether this is one of this forge's jobs, with debug logging turned on."""
        return False

    def server_of(self, host: str) -> str | None:
        """Return the server URL if `host` belongs to the forge's public service."""
        return None

    def api_url(self, server_url: str) -> str:
        """Return the default API URL for a server."""
        return server_url

    def connect(
        self, repository: HostedRepository, env: Env, token: str, retry_policy: RetryPolicy
    ) -> Forge:
        """Create the API client. Callers use `HostedRepository.connect`."""
        raise NotImplementedError(f"{self.name} has no API")

    def open_log(self, write: Write, clock: Callable[[], float] = time.time) -> Log:
        """Create a job's log. `write` must pass its text on unchanged."""
        from providers.log import Log

        return Log(write, clock)

    def output_entry(self, name: str, value: str) -> str:
        """Format one output for `Job.outputs_file`."""
        from providers.output_files import dotenv_entry

        return dotenv_entry(name, value)

    def private_paths(self, env: Env) -> Iterable[Path]:
        """Return the runner's files and folders that a sandbox must hide."""
        return ()

    def job_definition(self, job: Job, load: Callable[[str], Any]) -> JobDefinition:
        """Read the job's settings. `load` parses a file in `workflows_folder`, or returns None."""
        return JobDefinition()

    def generate(self, plan: ProjectPlan, root: Path) -> dict[str, str]:
        """Return the generated pipeline files, by their paths from the repository's `root`."""
        return {}

    def check_setup(self, plan: ProjectPlan, forge: Forge | None) -> list[SetupCheck]:
        """List what the pipelines need on the forge's side. Without `forge`, check nothing."""
        return []

    def create_webhook(self, plan: ProjectPlan, forge: Forge) -> list[str]:
        """Set up what makes events start the pipelines, if the forge needs it. Say what changed."""
        return []


GENERIC = Provider()
