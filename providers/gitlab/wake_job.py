"""The job that tells Baton when one of the project's own pipelines has ended.

A trigger refuses pipeline events, and Baton's own jobs would send job events without end. A job's
token acts for whoever pushed, who may not start a pipeline on Baton's protected branch. So this job
only has an environment: GitLab then sends a deployment event, and the job needs no token.
"""

from typing import Any

from providers.gitlab.events import WAKE_ENVIRONMENTS, WAKE_JOB
from providers.plan import ProjectPlan


def waits_for_checks(plan: ProjectPlan) -> bool:
    return any(workflow.waits_for_checks for workflow in plan.workflows)


def wake_job(plan: ProjectPlan, tags: tuple[str, ...]) -> dict[str, Any]:
    if not waits_for_checks(plan):
        return {f".{WAKE_JOB}": {"stage": ".post"}}  # Hidden: GitLab refuses an empty file.
    when = "always" if "checks_passed" in plan.waits else "on_failure"
    # Baton pushes a branch before it opens the merge request, so any branch may have one.
    on_a_branch = "$CI_COMMIT_BRANCH && $CI_COMMIT_BRANCH != $CI_DEFAULT_BRANCH"
    job = {
        "stage": ".post",  # GitLab makes no pipeline whose only jobs are in this stage.
        "rules": [
            {"if": '$CI_MERGE_REQUEST_EVENT_TYPE == "merge_train"', "when": "never"},
            {"if": "$CI_MERGE_REQUEST_IID", "when": when},
            {"if": on_a_branch, "when": when},
        ],
        "allow_failure": True,
        "interruptible": True,
        "inherit": {"default": ["image", "tags"]},
        **({"tags": list(tags)} if tags else {}),
        "dependencies": [],
        "variables": {"GIT_STRATEGY": "none", "GIT_SUBMODULE_STRATEGY": "none"},
        "environment": {
            # One for each ref, or GitLab would fail the job as outdated by another branch's.
            "name": f"{WAKE_ENVIRONMENTS}$CI_COMMIT_REF_SLUG",
            "deployment_tier": "other",
            "auto_stop_in": "1 hour",
        },
        "script": ["echo This job deploys nothing. Its end wakes the runs that wait for checks."],
    }
    return {WAKE_JOB: job}
