"""The provider for GitLab.com and self-managed GitLab: limits, variables and hints."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from providers.provider import Env, Provider

if TYPE_CHECKING:
    from providers.api import RetryPolicy
    from providers.forge import Forge
    from providers.job import Job
    from providers.log import Log, Write
    from providers.plan import ProjectPlan, SetupCheck
    from providers.repository import HostedRepository


class GitLab(Provider):
    kind = "gitlab"
    name = "GitLab"

    host_variable = "GITLAB_HOST"
    token_variables = ("GITLAB_TOKEN",)
    page_prefix = "/-"
    request_sign = "!"

    output_bytes = 5_000

    quick_actions = True
    artifacts_named_by_job = True
    jobs_share_variables = True
    generated_glob = ".gitlab/ci/baton/*.yml"

    other_token_variables = ("GL_TOKEN", "CI_JOB_TOKEN", "GITLAB_ACCESS_TOKEN")
    private_variables = (
        *("CI_REPOSITORY_URL", "CI_BUILD_REPO", "CI_JOB_JWT", "CI_JOB_JWT_V1", "CI_JOB_JWT_V2"),
        *("CI_SERVER_TLS_KEY_FILE", "GITLAB_ENV"),
    )
    free_text_variables = r"""(?x)
        CI_(COMMIT|MERGE_REQUEST|EXTERNAL_PULL_REQUEST)_\w*
            (MESSAGE|TITLE|DESCRIPTION|AUTHOR|NAME|SLUG|BRANCH|TAG|LABELS|MILESTONE)
      | CI_(PROJECT|RELEASE|PIPELINE|RUNNER|JOB)_(SCHEDULE_)?(TITLE|DESCRIPTION|NAME)
      | CHAT_INPUT | TRIGGER_PAYLOAD
    """
    pipeline_globs = ("**/*.gitlab-ci.y*ml", ".gitlab/ci")

    secret_hint = (
        "Add {key} as a masked CI/CD variable. A protected one is absent on other branches."
    )
    gate_hint = "Give this job `when: manual`"

    def read_job(self, env: Env) -> Job | None:
        from providers.gitlab.context import read_job

        # Any value counts: gitlab-ci-local sets it to "false".
        return read_job(self, env) if env.get("GITLAB_CI") else None

    def is_debugging(self, env: Env) -> bool:
        return bool(env.get("GITLAB_CI")) and env.get("CI_DEBUG_TRACE", "").lower() in ("true", "1")

    def server_of(self, host: str) -> str | None:
        return "https://gitlab.com" if host in ("gitlab.com", "altssh.gitlab.com") else None

    def api_url(self, server_url: str) -> str:
        return f"{server_url}/api/v4"

    def connect(
        self, repository: HostedRepository, env: Env, token: str, retry_policy: RetryPolicy
    ) -> Forge:
        from providers.gitlab.forge import GitLabForge

        return GitLabForge(repository, env, token, retry_policy)

    def open_log(self, write: Write, clock: Callable[[], float] = time.time) -> Log:
        from providers.gitlab.log import GitLabLog

        return GitLabLog(write, clock)

    def private_paths(self, env: Env) -> Iterator[Path]:
        yield Path("/etc/gitlab-runner")
        if builds := env.get("CI_BUILDS_DIR"):
            yield Path(builds)
        if project := env.get("CI_PROJECT_DIR"):
            yield from (Path(project), Path(f"{project}.tmp"))  # The second holds File variables.

    def generate(self, plan: ProjectPlan, root: Path) -> dict[str, str]:
        from providers.gitlab.pipeline import generate

        return generate(plan, root)

    def check_setup(self, plan: ProjectPlan, forge: Forge | None) -> list[SetupCheck]:
        from providers.gitlab.setup_checks import check_setup

        return check_setup(plan, forge)

    def create_webhook(self, plan: ProjectPlan, forge: Forge) -> list[str]:
        from providers.gitlab.setup import set_up

        return set_up(plan, forge)


PROVIDER = GitLab()
