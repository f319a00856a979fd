"""What the generated pipelines need in a GitLab project's settings, and what is there now."""

import re
from base64 import b64decode
from collections.abc import Mapping
from functools import cached_property
from typing import Any
from urllib.parse import quote

from providers.api import Fields, Permission
from providers.errors import ForgeErrorKind, ProviderError
from providers.forge import Forge
from providers.gitlab.events import EVENTS_BRANCH as BRANCH
from providers.gitlab.events import POLL_SCHEDULE, SCHEDULE_PREFIX
from providers.gitlab.wake_job import waits_for_checks
from providers.plan import ProjectPlan
from providers.times import cron_every

NOBODY, DEVELOPER, MAINTAINER = 0, 30, 40
DESCRIPTION = "Made by `baton sync --webhook`"
MANAGE = Permission(
    "manage the project's CI/CD settings",
    "Set GITLAB_TOKEN to a Maintainer's access token with the `api` scope.",
)
EXTERNAL_FILE = "The project's pipeline file is outside its repository, so events would run it"
EXTERNAL_FILE_HINT = (
    "In Settings > CI/CD > General pipelines, name a file in this repository that includes it."
)

_FAILURES_POLL_MINUTES = 15  # For `on: checks_failed`.
_HOOK_PATH = f"/ref/{BRANCH}/trigger/pipeline"
# A pipeline's own events would loop, and confidential text must not reach a job.
_NEVER_SENT = (
    "confidential_issues confidential_note job pipeline tag_push wiki_page releases "
    "feature_flag emoji resource_access_token milestone vulnerability"
)


class Project:
    """A GitLab project's settings. Only `details` is cached."""

    def __init__(self, forge: Forge) -> None:
        self.api = forge._api
        self.root = f"/projects/{quote(forge.repository.path, safe='')}"

    @cached_property
    def details(self) -> Mapping[str, Any]:
        return dict(self.api.get(MANAGE, self.root))

    @property
    def pipeline_file(self) -> str | None:
        """Return the file that GitLab runs on each branch, or None if it is in another project."""
        path = str(self.details.get("ci_config_path") or ".gitlab-ci.yml")
        return None if "@" in path or "://" in path else path.lstrip("/")

    @property
    def hook_url(self) -> str:
        """Return the webhook's URL. GitLab fills in the token, and never shows it."""
        api_url = self.api.repository.api_url
        return f"{api_url}/projects/{self.details['id']}{_HOOK_PATH}?token={{trigger}}"

    def each(self, path: str) -> list[Any]:
        return list(self.api.each(MANAGE, f"{self.root}/{path}"))

    def find(self, path: str) -> Any:
        return self.api.find(MANAGE, f"{self.root}/{path}")

    def write(self, verb: str, path: str, body: Fields | None = None) -> Any:
        """Make one call. The caller retries, after it has read the settings again."""
        return self.api.once(MANAGE, verb, f"{self.root}/{path}", body).data

    def file(self, path: str, branch: str) -> str | None:
        try:
            path = f"{self.root}/repository/files/{quote(path, safe='')}"
            return b64decode(self.api.get(MANAGE, path, ref=branch)["content"]).decode("latin-1")
        except ProviderError as error:
            if error.kind is not ForgeErrorKind.NOT_FOUND:
                raise
            return None

    def hooks(self) -> list[Any]:
        return [hook for hook in self.each("hooks") if _is_our_hook(hook)]

    def triggers(self) -> list[Any]:
        return [each for each in self.each("triggers") if each["description"] == DESCRIPTION]

    def schedules(self) -> list[Any]:
        return [
            each
            for each in self.each("pipeline_schedules")
            if each["ref"].removeprefix("refs/heads/") == BRANCH
            and re.fullmatch(
                f"{POLL_SCHEDULE}( every .+)?|{SCHEDULE_PREFIX}.+", each["description"]
            )
        ]

    def merge_level(self) -> int:
        """Return the role that may merge to Baton's branch, and so start its pipelines.

        Such a person can read protected variables, so it is no lower than the default branch's.
        """
        rule = self.find(f"protected_branches/{quote(self.details['default_branch'], safe='')}")
        levels = _roles(rule["merge_access_levels"]) if rule else []
        return DEVELOPER if DEVELOPER in levels else MAINTAINER

    def is_protected(self) -> bool:
        rule = self.find(f"protected_branches/{BRANCH}")
        if rule is None or rule.get("allow_force_push"):
            return False
        mergers = [level for level in _roles(rule["merge_access_levels"]) if level != NOBODY]
        writers = {*mergers, *_roles(rule["push_access_levels"])} - {NOBODY}
        return bool(mergers) and min(writers) >= self.merge_level()


def hook_events(plan: ProjectPlan, default_branch: str) -> dict[str, Any]:
    """Return the webhook's settings, or none if no workflow needs an event."""
    events = [workflow.events for workflow in plan.workflows]
    labels = any(each.labels for each in events)
    branches = {_glob_regex(name) for each in events for name in each.push if name[:1] != "!"}
    if "conflict" in plan.waits:  # Of another target, only merges are sent.
        branches.add(re.escape(default_branch))
    waits = any("wait" in workflow.uses for workflow in plan.workflows)
    wanted = {
        # A run that waits at a gate is answered in a comment.
        "note_events": waits or any(w.events.comments or w.may_continue for w in plan.workflows),
        "issues_events": labels or any(w.events.issue or w.watches_issues for w in plan.workflows),
        "merge_requests_events": waits or labels or any(each.pull_request for each in events),
        "push_events": bool(branches),
        "deployment_events": waits_for_checks(plan),  # Baton's own jobs make no deployment.
    }
    if not any(wanted.values()):
        return {}
    settings: dict[str, Any] = {f"{kind}_events": False for kind in _NEVER_SENT.split()} | wanted
    if branches:
        settings["branch_filter_strategy"] = "regex"
        settings["push_events_branch_filter"] = f"^({'|'.join(sorted(branches))})$"
    return settings


def hook_description(trigger: Mapping[str, Any]) -> str:
    return f"{DESCRIPTION}, for trigger {trigger['id']}"


def trigger_of(hook: Mapping[str, Any], triggers: list[Any]) -> Any:
    """Return the trigger that the webhook calls, or None if it is gone."""
    return next((each for each in triggers if hook_description(each) == hook["description"]), None)


def is_disabled(hook: Mapping[str, Any]) -> bool:
    return str(hook.get("alert_status", "executable")) != "executable"


def sends(hook: Mapping[str, Any], events: Mapping[str, Any]) -> bool:
    # An older GitLab lacks some kinds of event.
    return all((hook.get(name) or False) == value for name, value in events.items())


def wanted_schedules(plan: ProjectPlan) -> list[tuple[str, str]]:
    """Return each schedule's description and cron expression."""
    wanted = [
        (SCHEDULE_PREFIX + w.name, cron) for w in plan.workflows for cron in w.events.schedule
    ]
    intervals = [plan.poll_minutes] * plan.may_park
    intervals += [_FAILURES_POLL_MINUTES for flow in plan.workflows if flow.events.checks_failed]
    if minutes := min(intervals, default=0):
        # The name has the interval, to tell a change of `ci.poll` from the team's own edit.
        every = f"{minutes}m" if minutes % 60 else f"{minutes // 60}h"
        suffix = "" if minutes == _FAILURES_POLL_MINUTES else f" every {every}"
        wanted.append((POLL_SCHEDULE + suffix, cron_every(minutes)))
    return list(dict.fromkeys(wanted))


def is_schedule(schedule: Mapping[str, Any], wanted: tuple[str, str]) -> bool:
    """Match a schedule to one of `wanted_schedules`. The team may change how often it polls."""
    description, cron = wanted
    is_poll = description.startswith(POLL_SCHEDULE)
    return schedule["description"] == description and (is_poll or schedule["cron"] == cron)


def _is_our_hook(hook: Mapping[str, Any]) -> bool:
    return _HOOK_PATH in hook["url"] and str(hook.get("description")).startswith(DESCRIPTION)


def _roles(entries: list[Any]) -> list[int]:
    """Return the roles in a branch rule, without its named users, groups and keys."""
    named = ("user_id", "group_id", "deploy_key_id")
    return [each["access_level"] for each in entries if not any(map(each.get, named))]


def _glob_regex(glob: str) -> str:
    """Match at least the branches that the glob does. The `events` job decides exactly."""
    if re.search(r"[\[?+]", glob):
        return ".*"
    return ".*".join(map(re.escape, re.split(r"\*+", glob)))
