"""Read a GitLab CI job from its environment variables and webhook payload."""

import json
from pathlib import Path
from typing import Any, Literal

from providers.comment_command import CommentCommand, parse_command, refuse_edited
from providers.errors import ProviderError
from providers.gitlab.events import number_at, part, read_events, read_wakes, text_at
from providers.job import Job, Revision, Thread, env_int, env_path, env_str, identity
from providers.markers import MARKER_PREFIX
from providers.provider import Env, Provider
from providers.repository import make_repository

_OPEN_EVENTS = ("merge_request_event", "external_pull_request_event")
# These webhooks need the Developer role. All others, including future ones, are open to outsiders.
_CLOSED_HOOKS = ("access_token", "deployment", "feature_flag", "push", "release", "tag_push")
_HOOK_THREADS: dict[str, Literal["issue", "request"]] = {
    "issue": "issue",
    "work_item": "issue",
    "merge_request": "request",
}


def read_job(provider: Provider, env: Env) -> Job:
    server_url, path = (env_str(env, "CI_SERVER_URL"), env_str(env, "CI_PROJECT_PATH"))
    name = env.get("CI_JOB_NAME") or "job"
    event = env.get("CI_PIPELINE_SOURCE", "")
    head, payload = _head(env), _webhook(env)
    hook = payload if payload.get("object_kind") not in (None, *_CLOSED_HOOKS) else {}
    thread = _thread(env, hook)
    note = part(hook, "object_attributes") if hook.get("object_kind") == "note" else {}
    events = read_events(env, payload)
    wakes, wakes_all = read_wakes(env, payload)
    index = env_int(env, "CI_NODE_INDEX", 0)
    return Job(
        provider,
        name=name,
        identity=identity(name, str(index)),
        attempt=env_int(env, "CI_JOB_ID", 1),
        rerun=env_int(env, "CI_JOB_RETRY_COUNT", 0) > 0,  # From GitLab 19.3.
        retries=env_int(env, "CI_JOB_RETRY_COUNT", 0),
        pipeline=env_str(env, "CI_PIPELINE_ID"),
        repository=make_repository(provider, server_url, path, env.get("CI_API_V4_URL", "")),
        url=env.get("CI_JOB_URL"),
        commit=env.get("CI_COMMIT_SHA"),
        base=head or _checked_out(env),
        head=head,
        thread=thread,
        event=event,
        forge_event=events[0] if events else None,
        more_events=tuple(events[1:]),
        wakes=wakes,
        wakes_all=wakes_all,
        # A merge request's child pipeline has the source parent_pipeline, but keeps its variables.
        open_to_outsiders=event in _OPEN_EVENTS or head is not None or bool(hook),
        # A triggered job runs as the trigger's owner. GITLAB_USER_LOGIN can be overridden.
        actor=text_at(part(hook, "user"), "username") if hook else None,
        command=_command(note) if thread and not note.get("internal") else None,
        on_own_comment=str(note.get("note")).startswith(MARKER_PREFIX),
        pushed=_pushed(env, head, payload),
        workspace=env_path(env, "CI_PROJECT_DIR"),
        manual=env.get("CI_JOB_MANUAL") == "true",
    )


def _command(note: dict[str, Any]) -> CommentCommand | None:
    if not isinstance(note.get("id"), int):
        return None
    command = parse_command(note["id"], str(note.get("note")))
    return (
        refuse_edited(command) if command and note.get("action", "create") != "create" else command
    )


def _pushed(env: Env, head: Revision | None, hook: dict[str, Any]) -> Revision | None:
    """Return the pushed commit, if the pipeline follows from a push with no human action."""
    source, kind = env.get("CI_PIPELINE_SOURCE"), hook.get("object_kind")
    # A child pipeline inherits its parent's commits. CI_COMMIT_BEFORE_SHA is zeros unless pushed.
    child_of_push = source == "parent_pipeline" and env.get("CI_COMMIT_BEFORE_SHA", "").strip("0")
    if head or source == "push" or child_of_push:
        return head or _checked_out(env)
    if kind == "push" and hook.get("checkout_sha"):
        return Revision(str(hook.get("ref")).removeprefix("refs/heads/"), hook["checkout_sha"])
    mr = part(hook, "object_attributes")
    if kind == "merge_request" and (mr.get("oldrev") or mr.get("action") == "open"):
        fork = mr.get("source_project_id") != mr.get("target_project_id")
        commit = text_at(part(mr, "last_commit"), "id")
        return Revision(mr.get("source_branch", ""), commit, fork=fork) if commit else None
    return None


def _checked_out(env: Env) -> Revision | None:
    ref, commit = env.get("CI_COMMIT_REF_NAME"), env.get("CI_COMMIT_SHA")
    return Revision(ref, commit, tag=bool(env.get("CI_COMMIT_TAG"))) if ref and commit else None


def _head(env: Env) -> Revision | None:
    external = "CI_EXTERNAL_PULL_REQUEST"
    for prefix, source, home in (
        ("CI_MERGE_REQUEST", "SOURCE_PROJECT_ID", "CI_PROJECT_ID"),
        (external, "SOURCE_REPOSITORY", f"{external}_TARGET_REPOSITORY"),
    ):
        if branch := env.get(f"{prefix}_SOURCE_BRANCH_NAME"):
            # The source commit is only set when CI_COMMIT_SHA may be a test merge.
            commit = env.get(f"{prefix}_SOURCE_BRANCH_SHA") or env_str(env, "CI_COMMIT_SHA")
            return Revision(branch, commit, fork=env.get(f"{prefix}_{source}") != env.get(home))
    return None


def _webhook(env: Env) -> dict[str, Any]:
    """Return the webhook payload that triggered the pipeline, or an empty dict."""
    path = env.get("TRIGGER_PAYLOAD")
    try:
        # The runner expands a $NAME in someone's text, and its value may have line breaks.
        payload = json.loads(Path(path).read_bytes(), strict=False) if path else {}
    except (OSError, ValueError) as error:
        raise ProviderError(
            "The event in TRIGGER_PAYLOAD cannot be read",
            "If Baton runs in a container of your own, mount that file into it.",
        ) from error
    return payload if isinstance(payload, dict) else {}


def _thread(env: Env, hook: dict[str, Any]) -> Thread | None:
    if str(part(hook, "project").get("id", "")) == env.get("CI_PROJECT_ID"):
        about = hook | {text_at(hook, "object_kind"): hook.get("object_attributes")}
        for name, kind in _HOOK_THREADS.items():
            if iid := number_at(part(about, name), "iid"):
                return Thread(kind, iid)
    mr = env_int(env, "CI_MERGE_REQUEST_IID", 0)
    # In a fork's own pipeline the number is that of a merge request in the parent project.
    ours = env.get("CI_MERGE_REQUEST_PROJECT_ID") in (None, env.get("CI_PROJECT_ID"))
    return Thread("request", mr) if mr and ours else None
