"""The provider for GitHub, Enterprise Cloud and Enterprise Server: limits, variables and hints."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from providers.provider import Env, JobDefinition, Provider

if TYPE_CHECKING:
    from providers.api import RetryPolicy
    from providers.forge import Forge
    from providers.job import Job
    from providers.log import Log, Write
    from providers.plan import ProjectPlan, SetupCheck
    from providers.repository import HostedRepository


class GitHub(Provider):
    kind = "github"
    name = "GitHub"
    pipeline_noun = "workflow"

    host_variable = "GH_HOST"
    token_variables = ("GH_TOKEN", "GITHUB_TOKEN")

    title_characters = 256
    label_characters = 50
    body_bytes = 65_536
    output_bytes = 500_000  # The limit is 1 MB per job, counted in UTF-16.
    pushes_per_minute = 6

    comments_start_pipelines = True
    cancel_signals_steps = False
    has_token_permissions = True
    # All other events, including future ones, are open to outsiders.
    closed_events = (
        *("branch_protection_rule", "create", "delete", "deployment", "deployment_status"),
        *("merge_group", "push", "release", "repository_dispatch", "schedule", "workflow_dispatch"),
    )
    generated_glob = ".github/workflows/baton[-_]*.yml"
    workflows_folder = ".github/workflows"

    other_token_variables = (
        *("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"),
        *("ACTIONS_RUNTIME_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"),
    )
    private_variables = (
        *("GITHUB_ENV", "GITHUB_PATH", "GITHUB_OUTPUT", "GITHUB_STATE", "GITHUB_STEP_SUMMARY"),
        *("ACTIONS_RUNTIME_URL", "ACTIONS_RESULTS_URL", "ACTIONS_CACHE_URL"),
    )
    output_variable = "GITHUB_OUTPUT"
    free_text_variables = r"GITHUB_(REF|REF_NAME|HEAD_REF|BASE_REF|WORKFLOW)"
    pipeline_globs = (".github/workflows", ".github/actions", ".github/dependabot.y*ml")

    secret_hint = (
        "Add the secret {key}, and pass it in the `env` of the step that uses Baton. "
        "A fork's or Dependabot's pull request gets no secrets."
    )
    gate_hint = (
        "Give this job an `environment` that has required reviewers (a private repository "
        "needs GitHub Enterprise for those)"
    )
    push_permission_hint = "on GitHub, `contents: write`"
    token_lifetime_hint = "a GitHub App's lasts one hour"
    checkout_token_hint = (
        "Give it `persist-credentials: false`, and give Baton `token: ${{ github.token }}`"
    )
    workflows_permission_hint = (
        "GitHub refuses a branch whose .github/workflows differs from the default branch's, even "
        "if the run did not change it. The work is kept. Go on with `baton resume --push` in your "
        "clone, or in a hand-written job whose `token` has the `workflows` permission (a GitHub "
        "App's or a personal token). A generated job never has it, even with an App."
    )

    def read_job(self, env: Env) -> Job | None:
        from providers.github.context import read_job

        return read_job(self, env) if env.get("GITHUB_ACTIONS") == "true" else None

    def is_debugging(self, env: Env) -> bool:
        # The runner derives RUNNER_DEBUG from ACTIONS_STEP_DEBUG, which a workflow may export.
        is_on = env.get("RUNNER_DEBUG") == "1" or env.get("ACTIONS_STEP_DEBUG") == "true"
        return is_on and env.get("GITHUB_ACTIONS") == "true"

    def server_of(self, host: str) -> str | None:
        host = host.removeprefix("ssh.")
        return f"https://{host}" if _is_cloud(host) else None

    def api_url(self, server_url: str) -> str:
        scheme, _, host = server_url.partition("://")
        return f"{scheme}://api.{host}" if _is_cloud(host) else f"{server_url}/api/v3"

    def connect(
        self, repository: HostedRepository, env: Env, token: str, retry_policy: RetryPolicy
    ) -> Forge:
        from providers.github.forge import GitHubForge

        return GitHubForge(repository, env, token, retry_policy)

    def open_log(self, write: Write, clock: Callable[[], float] = time.time) -> Log:
        from providers.github.log import GitHubLog

        return GitHubLog(write, clock)

    def output_entry(self, name: str, value: str) -> str:
        delimiter = f"baton_{os.urandom(16).hex()}"
        return f"{name}<<{delimiter}\n{value}\n{delimiter}\n"

    def private_paths(self, env: Env) -> Iterator[Path]:
        yield from map(Path, filter(None, (env.get("RUNNER_TEMP"), env.get("GITHUB_WORKSPACE"))))
        if workspace := env.get("RUNNER_WORKSPACE"):
            # A self-hosted runner stores its credentials above its work folder.
            above = Path(workspace).parents
            yield from (folder for folder in above if os.access(folder / ".credentials", os.F_OK))

    def job_definition(self, job: Job, load: Callable[[str], Any]) -> JobDefinition:
        from providers.github.workflow_file import job_definition

        return job_definition(job, load)

    def generate(self, plan: ProjectPlan, root: Path) -> dict[str, str]:
        from providers.github.pipeline import generate

        return generate(plan, root)

    def check_setup(self, plan: ProjectPlan, forge: Forge | None) -> list[SetupCheck]:
        from providers.github.setup import check_setup

        return check_setup(plan, forge)


def _is_cloud(host: str) -> bool:
    return host == "github.com" or host.endswith(".ghe.com")


PROVIDER = GitHub()
