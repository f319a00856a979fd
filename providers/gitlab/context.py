"""A GitLab CI job, from its variables."""

from collections.abc import Mapping

from providers.job import Job, Revision, Thread, identity, number, required
from providers.platforms import GITLAB
from providers.repository import locate

_OPEN_EVENTS = ("merge_request_event", "external_pull_request_event")


def gitlab_job(env: Mapping[str, str]) -> Job:
    server_url, path = required(env, "CI_SERVER_URL"), required(env, "CI_PROJECT_PATH")
    name = env.get("CI_JOB_NAME") or "job"
    event = env.get("CI_PIPELINE_SOURCE", "")
    head = _head(env)
    index = number(env, "CI_NODE_INDEX", 0)
    return Job(
        GITLAB,
        name=name,
        identity=identity(name, str(index)),
        attempt=number(env, "CI_JOB_ID", 1),
        rerun=number(env, "CI_JOB_RETRY_COUNT", 0) > 0,  # From GitLab 19.3.
        pipeline=required(env, "CI_PIPELINE_ID"),
        repository=locate(GITLAB, server_url, path, env.get("CI_API_V4_URL", "")),
        url=env.get("CI_JOB_URL"),
        base=head or _checked_out(env),
        head=head,
        thread=_thread(env),
        event=event,
        # A request's child pipeline has the source parent_pipeline, but keeps its variables.
        open_to_outsiders=event in _OPEN_EVENTS or head is not None,
        actor=env.get("GITLAB_USER_LOGIN"),
        shard=(index, number(env, "CI_NODE_TOTAL", 1)) if index else None,
    )


def _checked_out(env: Mapping[str, str]) -> Revision | None:
    ref, commit = env.get("CI_COMMIT_REF_NAME"), env.get("CI_COMMIT_SHA")
    return Revision(ref, commit, tag=bool(env.get("CI_COMMIT_TAG"))) if ref and commit else None


def _head(env: Mapping[str, str]) -> Revision | None:
    for prefix, source, home in (
        ("CI_MERGE_REQUEST", "SOURCE_PROJECT_ID", "CI_PROJECT_ID"),
        (
            "CI_EXTERNAL_PULL_REQUEST",
            "SOURCE_REPOSITORY",
            "CI_EXTERNAL_PULL_REQUEST_TARGET_REPOSITORY",
        ),
    ):
        if branch := env.get(f"{prefix}_SOURCE_BRANCH_NAME"):
            # The source's commit is given only where CI_COMMIT_SHA may be a trial merge.
            commit = env.get(f"{prefix}_SOURCE_BRANCH_SHA") or required(env, "CI_COMMIT_SHA")
            return Revision(branch, commit, fork=env.get(f"{prefix}_{source}") != env.get(home))
    return None


def _thread(env: Mapping[str, str]) -> Thread | None:
    request = number(env, "CI_MERGE_REQUEST_IID", 0)
    # In a fork's own pipeline the number is that of a request in the parent project.
    ours = env.get("CI_MERGE_REQUEST_PROJECT_ID") in (None, env.get("CI_PROJECT_ID"))
    return Thread("request", request) if request and ours else None
