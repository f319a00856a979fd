"""Check what generated workflows need in the repository's settings."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote

from providers.errors import ProviderError
from providers.github.pipeline import all_permissions
from providers.github.pipeline_events import admits_dependabot
from providers.login_checks import login_checks
from providers.plan import ProjectPlan, SetupCheck, WorkJob, sandbox_checks

if TYPE_CHECKING:
    from providers.forge import Forge

T = TypeVar("T")

_ALLOW = "Allow GitHub Actions to create and approve pull requests"
_USUAL_RETENTION_DAYS = 90


def check_setup(plan: ProjectPlan, forge: "Forge | None") -> list[SetupCheck]:
    app = plan.settings.get("app", {})
    jobs = [job for flow in plan.workflows for job in flow.jobs]
    names = {name for job in jobs for name in (*job.secrets, *job.agent_secrets)}
    names = names.union(app.values()) - {"GITHUB_TOKEN"}
    stored = _if_allowed(forge, _secret_names) if names else None
    checks = [
        SetupCheck(
            f"The secret {name}",
            None if stored is None else name.upper() in stored,
            f"Add the secret {name} in Settings > Secrets and variables > Actions, or run "
            f"`gh secret set {name}`.",
            starts_runs=name in app.values(),
        )
        for name in sorted(names)
    ]
    if app:
        needed = all_permissions(plan)
        writes, reads = ([s for s in needed if needed[s] == level] for level in ("write", "read"))
        scopes = ", ".join(writes) + (f", and read access to {', '.join(reads)}" if reads else "")
        hint = f"Install the App on this repository, with write access to {scopes}."
        checks.append(SetupCheck("The App's permissions", None, hint))
    elif any("pr" in flow.uses for flow in plan.workflows):
        hint = f'Turn on "{_ALLOW}" in Settings > Actions > General.'
        is_on = _if_allowed(forge, _may_open_pull_requests)
        checks.append(SetupCheck("The setting that allows pull requests", is_on, hint))
    checks += login_checks(plan, "github")
    checks += sandbox_checks(plan, lambda job: _is_hosted(plan, job))
    return checks + _wait_checks(plan, forge) + _event_checks(plan, forge, sorted(names))


def _is_hosted(plan: ProjectPlan, job: WorkJob) -> bool:
    """Whether the job runs right on GitHub's machines, where the Action sets up a sandbox."""
    runner = list(job.labels) or plan.settings.get("runs-on", "ubuntu-latest")
    labels = runner if isinstance(runner, list) else [runner]
    is_ubuntu = all(str(label).startswith("ubuntu-") for label in labels)
    return is_ubuntu and not plan.settings.get("container")


def _wait_checks(plan: ProjectPlan, forge: "Forge | None") -> list[SetupCheck]:
    checks = []
    pushing = [flow for flow in plan.workflows if not flow.uses.isdisjoint(("pr", "push"))]
    if "app" not in plan.settings and any(flow.waits_for_checks for flow in pushing):
        hint = (
            "A `wait` watches the checks of Baton's commits, and a writer must approve them each "
            "time. To have them start by themselves, set `ci.github.app` in config.yaml."
        )
        checks.append(SetupCheck("Checks that start without approval", None, hint))
    # An agent's session is in an artifact. Without a work job there is none.
    longest = max((flow.longest_wait for flow in plan.workflows if flow.jobs), default=0)
    days = math.ceil(longest / (24 * 3600))
    kept = _if_allowed(forge, _retention_days) if days else None
    if days > (kept or _USUAL_RETENTION_DAYS):
        hint = (
            f"Keep artifacts for at least {days} days in Settings > Actions > General, or shorten "
            "`up_to`. Otherwise an agent's session may be gone after a wait."
        )
        checks.append(SetupCheck("Artifact retention", False if kept else None, hint))
    if forge and plan.may_park and _if_allowed(forge, _is_wake_disabled):
        hint = (
            "Run `gh workflow enable baton_wake.yml`, or no parked run goes on. In a public "
            "repository, GitHub disables it after 60 days without activity."
        )
        checks.append(SetupCheck("The workflow that wakes parked runs", False, hint))
    return checks


def _event_checks(plan: ProjectPlan, forge: "Forge | None", secrets: list[str]) -> list[SetupCheck]:
    """Return what GitHub's defaults keep from some events."""
    checks = []
    if any(flow.events.labels for flow in plan.workflows) and not _if_allowed(forge, _is_private):
        hint = (
            "If the repository is public, and a label on a fork's pull request is to start a run, "
            "allow the event pull_request_target in Settings > Actions > Policies."
        )
        checks.append(SetupCheck("The policy for labels on forks", None, hint))
    if secrets and any(f.events.pull_request and admits_dependabot(f) for f in plan.workflows):
        hint = (
            f"For Dependabot's pull requests, also add {', '.join(secrets)} in Settings > Secrets "
            "and variables > Dependabot."
        )
        checks.append(SetupCheck("Dependabot's secrets", None, hint))
    return checks


def _if_allowed(forge: "Forge | None", read: "Callable[[Forge], T]") -> T | None:
    """Return None without a forge, or if the token may not read settings, as only admins' may."""
    try:
        return read(forge) if forge else None
    except ProviderError as error:
        if error.status not in (403, 404):
            raise
        return None


def _secret_names(forge: "Forge") -> set[str]:
    from providers.api import Permission

    permission = Permission("list the secrets", "Give the token `Secrets: read`.")

    def names(kind: str) -> set[str]:
        listed = forge._api.each(permission, f"{_actions(forge)}/{kind}", "secrets")
        return {each["name"].upper() for each in listed}

    own = names("secrets")
    try:
        return own | names("organization-secrets")
    except ProviderError as error:
        if error.status not in (404, 422):  # A person's repository has no organization.
            raise
        return own


def _setting(forge: "Forge", path: str) -> Any:
    from providers.api import Permission

    permission = Permission("read the Actions settings", "Give the token `Administration: read`.")
    return forge._api.get(permission, f"{_actions(forge)}/{path}")


def _may_open_pull_requests(forge: "Forge") -> bool:
    return bool(_setting(forge, "permissions/workflow")["can_approve_pull_request_reviews"])


def _retention_days(forge: "Forge") -> int:
    return int(_setting(forge, "permissions/artifact-and-log-retention")["days"])


def _is_wake_disabled(forge: "Forge") -> bool:
    return bool(_setting(forge, "workflows/baton_wake.yml")["state"] != "active")


def _is_private(forge: "Forge") -> bool:
    from providers.api import Permission

    permission = Permission("read the repository", "Give the token `Metadata: read`.")
    return bool(forge._api.get(permission, f"/repos/{quote(forge.repository.path)}").get("private"))


def _actions(forge: "Forge") -> str:
    return f"/repos/{quote(forge.repository.path)}/actions"
