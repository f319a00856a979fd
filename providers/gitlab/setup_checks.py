"""Check a GitLab project's settings against what the generated pipelines need."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache, partial
from typing import Any
from urllib.parse import quote

from providers.errors import ProviderError
from providers.forge import Forge
from providers.gitlab import pipeline
from providers.gitlab import setup_state as state
from providers.gitlab.events import EVENTS_BRANCH as BRANCH
from providers.gitlab.events import WAKE_JOB
from providers.gitlab.pipeline import ENTRY, WRITE_ENVIRONMENT, WRITE_TOKEN
from providers.gitlab.project import members_only
from providers.gitlab.setup_state import Project
from providers.gitlab.wake_job import waits_for_checks
from providers.login_checks import login_checks
from providers.plan import ProjectPlan, SetupCheck, sandbox_checks

Variable = Mapping[str, Any]
# Returns what is wrong, or "" if nothing is.
Test = Callable[[Project], str]

_SYNC = "Run `baton sync --webhook`, with a Maintainer's token in GITLAB_TOKEN."
_STATE_KEY = "BATON_STATE_KEY"
_WHERE = "In Settings > CI/CD > Variables,"


class _Degraded(str):
    """A problem that still lets runs start."""


def check_setup(plan: ProjectPlan, forge: Forge | None) -> list[SetupCheck]:
    if not plan.workflows:
        return []
    project = Project(forge) if forge else None
    variables = cache(_variables)
    checks = [_run(project, *_token_check(plan, variables), starts_runs=True)]
    checks += (_run(project, *each) for each in _secret_checks(plan, variables))
    checks += login_checks(plan, "gitlab")
    is_hosted = plan.host == "gitlab.com" and not plan.settings.get("tags")
    checks += sandbox_checks(plan, lambda job: is_hosted and not job.labels)
    if waits_for_checks(plan):
        hint = (
            f"Add `include: [{{ local: {pipeline.WAKE_FILE} }}]` to .gitlab-ci.yml, or add that "
            "file to its `include`. Without it, a waiting run sees its checks only at the next "
            "poll."
        )
        checks.append(_run(project, "The end of a pipeline wakes Baton", _wake_job, hint))
    checks += _event_checks(plan, project)
    if project:
        checks += (_run(project, *each) for each in _safety_checks(plan, variables))
    return checks


def _run(
    project: Project | None, what: str, test: Test, hint: str, *, starts_runs: bool = False
) -> SetupCheck:
    if project is None:
        return SetupCheck(what, None, hint, starts_runs)
    try:
        problem = test(project)
    except ProviderError as error:
        return SetupCheck(what, None, f"{hint} Not checked: {error}", starts_runs)
    starts_runs = starts_runs and not isinstance(problem, _Degraded)
    return SetupCheck(what, not problem, f"{hint} {problem}".strip(), starts_runs)


def _event_checks(plan: ProjectPlan, project: Project | None) -> Iterator[SetupCheck]:
    events, schedules = state.hook_events(plan, "HEAD"), state.wanted_schedules(plan)
    essential = partial(_run, project, starts_runs=True)
    if not project:
        check = essential(f"The branch {BRANCH}, and what starts its pipelines", _branch, _SYNC)
        yield check._replace(follows_commit=True, covers=repr((events, schedules)))
        return
    yield essential(
        f"{ENTRY} on the default branch", _entry, "Run `baton sync`, then commit and push."
    )
    yield essential(f"The protected branch {BRANCH}", _branch, _SYNC)
    if events:
        yield essential("The trigger and webhook", partial(_webhook, plan), _SYNC)
    for key in schedules:
        yield _run(project, f'The schedule "{key[0]}"', partial(_schedule, key), _SYNC)


def _branch(project: Project) -> str:
    if project.pipeline_file is None:
        return f"{state.EXTERNAL_FILE}. {state.EXTERNAL_FILE_HINT}"
    if (text := project.file(project.pipeline_file, BRANCH)) != pipeline.BRANCH_FILE:
        where = f"On {BRANCH}, {project.pipeline_file} is"
        return f"{where} missing." if text is None else _Degraded(f"{where} stale.")
    return (
        "" if project.is_protected() else _Degraded(f"{BRANCH} is less protected than it must be.")
    )


def _entry(project: Project) -> str:
    is_there = project.file(ENTRY, project.details["default_branch"]) is not None
    return "" if is_there else f"Each event fails until {ENTRY} is on the default branch."


def _wake_job(project: Project) -> str:
    """Ask for the whole pipeline file, since an included file may hold the line."""
    merged = project.api.get(state.MANAGE, f"{project.root}/ci/lint").get("merged_yaml") or ""
    if re.search(rf"(?m)^{WAKE_JOB}:", merged):
        return ""
    return f"The default branch's pipeline has no job {WAKE_JOB}."


def _webhook(plan: ProjectPlan, project: Project) -> str:
    hooks, events = project.hooks(), state.hook_events(plan, project.details["default_branch"])
    if len(hooks) != 1:
        return _Degraded("There are several webhooks.") if hooks else "There is no webhook."
    if not state.trigger_of(hooks[0], project.triggers()):
        return "The webhook's trigger was deleted."
    if state.is_disabled(hooks[0]):
        return (
            "GitLab disabled the webhook after failures; its recent events show why. On an older "
            "GitLab, the trigger's owner must be allowed to use pipeline variables."
        )
    return "" if state.sends(hooks[0], events) else _Degraded("The webhook sends the wrong events.")


def _schedule(key: tuple[str, str], project: Project) -> str:
    found = [each for each in project.schedules() if state.is_schedule(each, key)]
    if any(each["active"] for each in found):
        return ""
    return f'The schedule "{key[0]}" is {"not active" if found else "missing"}.'


def _token_check(
    plan: ProjectPlan, variables: Callable[[Project], list[Variable]]
) -> tuple[str, Test, str]:
    agents = _agent_environments(plan)

    def write_token(project: Project) -> str:
        return _variable_problem(variables(project), WRITE_TOKEN, [WRITE_ENVIRONMENT], agents)

    return (
        f"The variable {WRITE_TOKEN}",
        write_token,
        f"{_WHERE} add {WRITE_TOKEN}, masked and protected, with the environment "
        f"{WRITE_ENVIRONMENT}. It is an access token with the Developer role and the scopes api "
        "and write_repository.",
    )


def _secret_checks(
    plan: ProjectPlan, variables: Callable[[Project], list[Variable]]
) -> Iterator[tuple[str, Test, str]]:
    agents = _agent_environments(plan)
    jobs = [job for workflow in plan.workflows for job in workflow.jobs]
    needed: dict[str, set[str]] = {}  # The environments of each variable.
    for job in jobs:
        for name in (*job.agent_secrets, *job.secrets):
            needed.setdefault(name, set()).add(pipeline.environment_of(job))
    for name, environments in needed.items():
        scopes = sorted(environments)
        # An agent's own key may reach any work job.
        others = agents - environments if any(name in job.secrets for job in jobs) else set()

        def secret(project: Project, *, wanted: Any = (name, scopes, others)) -> str:
            return _variable_problem(variables(project), *wanted)

        yield (
            f"The variable {name}",
            secret,
            f"{_WHERE} add {name}, masked and protected, with the environment "
            f"{', and again with '.join(scopes)}.",
        )


def _safety_checks(
    plan: ProjectPlan, variables: Callable[[Project], list[Variable]]
) -> Iterator[tuple[str, Test, str]]:
    jobs = [job for workflow in plan.workflows for job in workflow.jobs]
    own = {WRITE_TOKEN, pipeline.READ_TOKEN, _STATE_KEY}
    own.update(name for job in jobs for name in (*job.secrets, *job.agent_secrets))

    def others(project: Project) -> str:
        names = {
            each["key"]
            for each in variables(project)
            if each["protected"] and each["key"] not in own
            if any(_reaches(each, name) for name in _agent_environments(plan))
        }
        return f"Agents' jobs get {', '.join(sorted(names))}." if names else ""

    def read_token(project: Project) -> str:
        if not any(each["key"] == pipeline.READ_TOKEN for each in variables(project)):
            return ""
        scope = [pipeline.AGENT_ENVIRONMENT]
        return _variable_problem(variables(project), pipeline.READ_TOKEN, scope, ())

    def job_token(project: Project) -> str:
        may_push = project.details.get("ci_push_repository_for_job_token_allowed")
        return "An agent's job could push with its own token." if may_push else ""

    def state_key(project: Project) -> str:
        logs = "checks_failed" in plan.waits or any(w.events.checks_failed for w in plan.workflows)
        if not (hidden := members_only(project.details, logs=logs)):
            return ""
        scopes = sorted({WRITE_ENVIRONMENT, *_agent_environments(plan)})
        problem = _variable_problem(variables(project), _STATE_KEY, scopes, ())
        return problem and f"{problem} Anyone who can clone could read {hidden} in a run ref."

    hint = f"{_WHERE} add {_STATE_KEY}, masked and protected, with the environment baton-*."
    yield "Run refs show nothing that is for members only", state_key, hint
    if any(workflow.uses & {"read_issues", "read_pulls"} for workflow in plan.workflows):
        hint = (
            f"{_WHERE} mask and protect {pipeline.READ_TOKEN}, a token with the scope read_api, "
            f"and give it the environment {pipeline.AGENT_ENVIRONMENT}."
        )
        yield f"The optional variable {pipeline.READ_TOKEN}", read_token, hint
    hint = f"{_WHERE} limit each protected variable to the environments that need it."
    yield "Other protected variables stay out of agents' jobs", others, hint
    hint = "In Settings > CI/CD > Job token permissions, turn off Git push requests."
    yield "A job's own token cannot push", job_token, hint


def _variable_problem(
    variables: list[Variable], name: str, needs: list[str], denied: Collection[str]
) -> str:
    found = [each for each in variables if each["key"] == name]
    for each in found:
        if reached := sorted(other for other in denied if _reaches(each, other)):
            return _Degraded(f"The scope gives {name} to agents' jobs in {reached[0]}.")
        if name != WRITE_TOKEN and not any(_reaches(each, other) for other in needs):
            continue
        if not each["protected"]:
            return _Degraded(
                f"{name} is not protected, so any branch or merge request pipeline can get it."
            )
        if not each["masked"] and each["variable_type"] != "file":
            return _Degraded(f"{name} is not masked.")
    for environment in needs:
        if not any(_reaches(each, environment) for each in found):
            return f"{name} is not set for {environment}." if found else "It is missing."
    return ""


def _variables(project: Project) -> list[Variable]:
    """List the project's variables, and those of its groups that the token may read."""
    found, namespace = project.each("variables"), project.details.get("namespace") or {}
    parts = namespace["full_path"].split("/") if namespace.get("kind") == "group" else []
    for depth in range(len(parts), 0, -1):
        path = f"/groups/{quote('/'.join(parts[:depth]), safe='')}/variables"
        try:
            found += project.api.each(state.MANAGE, path)
        except ProviderError as error:
            if error.status not in (403, 404):
                raise
    return [{key: each[key] for key in each.keys() - {"value"}} for each in found]


def _reaches(variable: Variable, environment: str) -> bool:
    scope = ".*".join(map(re.escape, re.split(r"\*+", variable.get("environment_scope", "*"))))
    return bool(re.fullmatch(scope, environment))


def _agent_environments(plan: ProjectPlan) -> set[str]:
    return {pipeline.environment_of(job) for workflow in plan.workflows for job in workflow.jobs}
