"""Write the generated GitLab pipelines: one file for each workflow, and the file that picks one.

They run only on EVENTS_BRANCH, whose pipeline file includes ENTRY from the default branch. So the
project's jobs never see Baton's events, and Baton's jobs never see the project's settings.
"""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from providers.errors import ProviderError
from providers.gitlab.events import EVENTS_BRANCH
from providers.gitlab.pipeline_settings import Settings, read_settings, template_include
from providers.gitlab.wake_job import waits_for_checks, wake_job
from providers.plan import CACHE_DIR, GENERATED, ProjectPlan, WorkflowPlan, WorkJob

FOLDER = ".gitlab/ci/baton"
ENTRY = f"{FOLDER}/_events.yml"
WAKE_FILE = f"{FOLDER}/_wake.yml"  # The only one that the project's own pipeline includes.
WRITE_TOKEN, READ_TOKEN = "BATON_WRITE_TOKEN", "BATON_READ_TOKEN"
WRITE_ENVIRONMENT, AGENT_ENVIRONMENT = "baton-write", "baton-agent"

_DAY, _DEFAULT_RETENTION_DAYS = 24 * 60 * 60, 30
_SPARE_DAYS = 7  # A run may go on well after its wait has expired, as after a failed job.
_WORKFLOW, _RUN, _INPUTS = (f"$[[ inputs.{name} ]]" for name in ("workflow", "run", "inputs"))
# The job starts on EVENTS_BRANCH, which is not kept up to date.
_CHECK_OUT = (
    'git -c safe.directory="$PWD" fetch --quiet --depth 1 origin "refs/heads/$CI_DEFAULT_BRANCH"',
    'git -c safe.directory="$PWD" checkout --quiet --force --detach FETCH_HEAD',
)

# No input has a `regex`, which older GitLab never matches to an empty default. ENTRY has `options`.
BRANCH_FILE = f"""\
{GENERATED} with --webhook. Do not merge this branch, or into it.
# Baton's events run here, so that they start none of the project's own jobs.
spec:
  inputs:
    workflow:
      description: The workflow to start.
      default: ""
    inputs:
      description: "Its inputs, as YAML or JSON, such as {{package: left-pad}}."
      default: ""
    run:
      description: The id of a run to go on with. Leave it empty to start one.
      default: ""
---
include:
  - project: $CI_PROJECT_PATH # With no `ref`, from the default branch.
    file: {ENTRY}
    inputs:
      workflow: {_WORKFLOW}
      inputs: {_INPUTS}
      run: {_RUN}
"""


def generate(plan: ProjectPlan, root: Path) -> dict[str, str]:
    files, settings = {}, read_settings(plan.settings) if plan.workflows else Settings()
    # Removing a file that is still included would fail each of the project's pipelines.
    if waits_for_checks(plan) or _includes_wake_file(root):
        about = "Include it in the project's pipeline, so that the end of its checks wakes Baton."
        files[WAKE_FILE] = _document(about, {}, wake_job(plan, settings.tags))
    if plan.workflows:
        files[ENTRY] = _entry_file(plan, settings)
    for workflow in plan.workflows:
        path = _path_of(workflow)
        if path in (ENTRY, WAKE_FILE) or not re.fullmatch(r"[\w.-]+", workflow.name):
            raise ProviderError(
                f'GitLab cannot start a workflow that is named "{workflow.name}"',
                "Give it a name of letters, digits, - and _ that starts with a letter.",
            )
        files[path] = _workflow_file(plan, workflow, settings)
    return files


def environment_of(job: WorkJob) -> str:
    """Return a work job's environment. GitLab gives it the variables with that scope."""
    return "-".join([AGENT_ENVIRONMENT, *(name.lower() for name in sorted(job.secrets))])


def _includes_wake_file(root: Path) -> bool:
    for path in (*root.glob("*.gitlab-ci.y*ml"), *root.glob(".gitlab/**/*.y*ml")):
        with suppress(OSError):
            if path.is_file() and WAKE_FILE.encode() in path.read_bytes():
                return True
    return False


def _path_of(workflow: WorkflowPlan) -> str:
    return f"{FOLDER}/{workflow.name}.yml"


def _entry_file(plan: ProjectPlan, settings: Settings) -> str:
    names = [workflow.name for workflow in plan.workflows]
    inputs = {
        "workflow": {"default": "", "options": ["", *names]},
        "inputs": {"default": ""},
        "run": {"default": ""},
    }
    is_event = [{"if": f'"{_WORKFLOW}" == ""'}]
    events = {"job": "events", "role": "events", "rules": is_event, "token": f"${WRITE_TOKEN}"}
    chosen = {
        "local": f"{FOLDER}/{_WORKFLOW}.yml",
        "rules": [{"if": f'"{_WORKFLOW}" != ""'}],
        "inputs": {"inputs": _INPUTS, "run": _RUN},
    }
    return _document(
        f"Each pipeline on {EVENTS_BRANCH} starts here: `events` for an event, or else a workflow.",
        inputs,
        {
            "workflow": {"name": f"baton {_WORKFLOW}", "auto_cancel": {"on_new_commit": "none"}},
            "include": [_job(plan, settings, events), chosen],
            "events": _in_environment(WRITE_ENVIRONMENT),
        },
    )


def _workflow_file(plan: ProjectPlan, workflow: WorkflowPlan, settings: Settings) -> str:
    run: dict[str, Any] = {"workflow": workflow.name, "run": _RUN}
    # Agents' sessions travel in the artifacts, so those must outlast a wait.
    if (days := math.ceil(workflow.longest_wait / _DAY) + _SPARE_DAYS) > _DEFAULT_RETENTION_DAYS:
        run["retention-days"] = days
    token = {"token": f"${WRITE_TOKEN}"}
    start = {"job": "start", "role": "start", **run, "inputs": _INPUTS, **token}
    includes, needs = [_job(plan, settings, start)], ["start"]
    jobs: dict[str, Any] = {"start": _in_environment(WRITE_ENVIRONMENT)}
    for job in workflow.jobs:
        inputs = {"job": job.name, "role": "work", **run, "needs": needs}
        inputs |= _work_inputs(workflow, job)
        includes.append(_job(plan, settings, inputs, job.labels))
        jobs[job.name], needs = _work_keywords(job, settings), [*needs, job.name]
    publish = {"job": "publish", "role": "publish", **run, "needs": needs, "when": "always"}
    includes.append(_job(plan, settings, publish | token))
    jobs["publish"] = _in_environment(WRITE_ENVIRONMENT)
    return _document(
        f"To start it by hand, run a pipeline on {EVENTS_BRANCH} with this name as `workflow`.",
        {"inputs": {"default": "", **_about_defaults(workflow)}, "run": {"default": ""}},
        {"include": includes, **jobs},
    )


def _about_defaults(workflow: WorkflowPlan) -> dict[str, str]:
    """All workflows share the form on EVENTS_BRANCH, so only this file can show their defaults."""
    shown = json.dumps(workflow.defaults, ensure_ascii=False)
    about = f"Inputs that are left out take their defaults: {shown[:1000]}"
    return {"description": about} if workflow.defaults else {}


def _work_inputs(workflow: WorkflowPlan, job: WorkJob) -> dict[str, Any]:
    lists = {"install": job.install, "env": job.secrets, "labels": job.labels, "only": job.only}
    inputs = {name: ",".join(values) for name, values in lists.items() if values}
    if workflow.uses & {"read_issues", "read_pulls"}:
        inputs["token"] = f"${READ_TOKEN}"
    if job.cache_key:
        inputs["cache-dir"] = CACHE_DIR
    # A job that reaches its timeout uploads nothing, so Baton and then the script stop earlier.
    limits = {"max-duration": 5, "script-timeout": 2, "timeout": 0}
    return inputs | {name: f"{workflow.minutes - early}m" for name, early in limits.items()}


def _work_keywords(job: WorkJob, settings: Settings) -> dict[str, Any]:
    keywords = _in_environment(environment_of(job))
    # A later job would take its variables from this report, ahead of its own.
    keywords["artifacts"] = {"reports": {"dotenv": []}}
    if job.cache_key:
        keywords["cache"] = {"key": job.cache_key, "paths": [CACHE_DIR]}
    if settings.image:
        keywords["image"] = settings.image
    if settings.services:
        keywords["services"] = list(settings.services)
    if script := [*settings.before_script, *(settings.login if job.has_prompts else ())]:
        keywords["before_script"] = [*_CHECK_OUT, *script]
    if settings.id_tokens and job.has_prompts:
        keywords["id_tokens"] = dict(settings.id_tokens)
    return keywords


def _in_environment(name: str) -> dict[str, Any]:
    return {"environment": {"name": name, "action": "access"}}


def _job(
    plan: ProjectPlan, settings: Settings, inputs: Mapping[str, Any], labels: tuple[str, ...] = ()
) -> dict[str, Any]:
    tags = list(dict.fromkeys([*settings.tags, *labels]))
    more = {"tags": tags, "dir": plan.folder, "source": f"{plan.source.url}#{plan.source.ref}"}
    inputs = {**inputs, **{name: value for name, value in more.items() if value}}
    return template_include(plan.source, plan.host) | {"inputs": inputs}


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        is_short = all(isinstance(each, str) and " " not in each for each in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=is_short)


_Dumper.add_representer(list, _Dumper.represent_list)


def _document(about: str, inputs: Mapping[str, Any], body: Mapping[str, Any]) -> str:
    def dump(value: Mapping[str, Any]) -> str:
        plain = json.loads(json.dumps(value))  # Shared parts would become anchors.
        return yaml.dump(plain, Dumper=_Dumper, sort_keys=False, width=1000, allow_unicode=True)

    parts = "\n".join(dump({key: value}) for key, value in body.items())
    header = f"{GENERATED}. Edit the workflow or config.yaml, and run that again.\n# {about}\n"
    spec = f"{dump({'spec': {'inputs': inputs}})}---\n" if inputs else ""
    return header + spec + parts
