"""Read a GitHub Actions job from its environment variables and event payload."""

import json
from pathlib import Path
from typing import Any

from providers.comment_command import CommentCommand, parse_command, refuse_edited
from providers.errors import ProviderError
from providers.github.events import PULL_REQUEST_EVENTS, read_event
from providers.github.payloads import dig, pull_request_head
from providers.job import Job, Revision, Thread, WorkflowFile, env_int, env_path, env_str, identity
from providers.markers import MARKER_PREFIX
from providers.provider import Env, Provider
from providers.repository import make_repository
from providers.triggers import ForgeEvent

_REVIEW_EVENTS = ("pull_request_review", "pull_request_review_comment")
# pull_request_target is excluded: it has secrets, so it must stay on the trusted commit.
_TRIAL_MERGE_EVENTS = ("pull_request", *_REVIEW_EVENTS)


def read_job(provider: Provider, env: Env) -> Job:
    server_url = env.get("GITHUB_SERVER_URL") or "https://github.com"
    path = env_str(env, "GITHUB_REPOSITORY")
    repository = make_repository(provider, server_url, path, env.get("GITHUB_API_URL", ""))
    pipeline = env_str(env, "GITHUB_RUN_ID")
    attempt = env_int(env, "GITHUB_RUN_ATTEMPT", 1)
    name = env.get("GITHUB_JOB") or "job"
    event = env.get("GITHUB_EVENT_NAME", "")
    payload = _payload(env.get("GITHUB_EVENT_PATH"))
    head = _head(payload)
    merged = dig(payload, "pull_request", "merged") and event == "pull_request"
    on_trial_merge = event in _TRIAL_MERGE_EVENTS and not merged
    outputs, summary = env.get("GITHUB_OUTPUT"), env.get("GITHUB_STEP_SUMMARY")
    thread, actor = _thread(payload), dig(payload, "sender", "login") or env.get("GITHUB_ACTOR")
    about = _checked_out(env) if event == "push" else head
    forge_event = read_event(event, payload, actor or "", thread, about)
    text = dig(payload, "comment", "body") or dig(payload, "review", "body") or ""
    wakes = _woken(event, payload, thread)
    return Job(
        provider,
        name=name,
        # No runner variable distinguishes matrix jobs, so the Action passes these two.
        identity=identity(name, env.get("BATON_JOB_INDEX", ""), env.get("BATON_JOB_MATRIX", "")),
        attempt=attempt,
        rerun=attempt > 1,
        pipeline=pipeline,
        repository=repository,
        url=f"{repository.url}/actions/runs/{pipeline}/attempts/{attempt}",
        commit=env.get("GITHUB_SHA"),
        base=head if on_trial_merge else _checked_out(env),
        head=head,
        omits_head=event == "issue_comment",
        thread=thread,
        event=event,
        forge_event=forge_event,
        wakes=wakes[0] if len(wakes) == 1 else None,
        wakes_all=len(wakes) > 1 or _may_concern_any_run(event, payload),
        open_to_outsiders=event not in provider.closed_events,
        actor=actor,
        command=_command(payload) if event == "issue_comment" else _review_command(forge_event),
        on_own_comment=text.startswith(MARKER_PREFIX),
        pushed=_checked_out(env) if event == "push" else _pushed(event, payload, head),
        workflow_file=_workflow_file(env, path),
        environment=env.get("BATON_JOB_ENVIRONMENT") or None,
        workspace=env_path(env, "GITHUB_WORKSPACE"),
        step_started=env_int(env, "BATON_JOB_STEP_STARTED", 0) or None,
        download_failed=env.get("BATON_JOB_DOWNLOAD_FAILED") == "true",
        outputs_file=Path(outputs) if outputs else None,
        summary_file=Path(summary) if summary else None,
    )


def _payload(path: str | None) -> Any:
    try:
        return json.loads(Path(path).read_bytes()) if path else {}
    except (OSError, ValueError) as error:
        raise ProviderError(
            f"The event in GITHUB_EVENT_PATH cannot be read: {error}",
            "If Baton runs in a container of your own, mount that file into it.",
        ) from error


def _checked_out(env: Env) -> Revision | None:
    ref, commit = env.get("GITHUB_REF", ""), env.get("GITHUB_SHA")
    if not commit or not ref.startswith(("refs/heads/", "refs/tags/")):
        return None
    return Revision(ref.split("/", 2)[2], commit, tag=ref.startswith("refs/tags/"))


def _head(payload: Any) -> Revision | None:
    pr, run = dig(payload, "pull_request"), dig(payload, "workflow_run")
    if dig(pr, "head", "ref") and dig(pr, "head", "sha"):
        return pull_request_head(pr)
    if dig(run, "head_branch") and dig(run, "head_sha"):
        source = dig(run, "head_repository", "full_name")
        fork = source is None or source != dig(run, "repository", "full_name")
        return Revision(run["head_branch"], run["head_sha"], fork=fork)
    return None


def _pushed(event: str, payload: Any, head: Revision | None) -> Revision | None:
    """Return the pushed commit, if the event follows from a push with no human action between."""
    if event in PULL_REQUEST_EVENTS:
        return head if dig(payload, "action") in ("opened", "synchronize") else None
    if event == "workflow_run":
        causes = ("push", "workflow_run", *PULL_REQUEST_EVENTS)
        return head if dig(payload, "workflow_run", "event") in causes else None
    if event in ("check_suite", "check_run") and dig(payload, "action") == "completed":
        suite = dig(payload, "check_suite") or dig(payload, "check_run", "check_suite")
        branch, commit = dig(suite, "head_branch"), dig(suite, "head_sha")
    elif event == "status":
        branches = dig(payload, "branches") or [None]
        branch, commit = dig(branches[0], "name"), dig(payload, "sha")
    else:
        return None
    return Revision(branch, commit) if branch and commit else None  # A fork's commit has no branch.


def _workflow_file(env: Env, repository: str) -> WorkflowFile | None:
    ref, commit = env.get("GITHUB_WORKFLOW_REF"), env.get("GITHUB_WORKFLOW_SHA")
    if not (ref and commit):
        return None
    is_ours = ref.startswith(f"{repository}/")
    return WorkflowFile(ref[len(repository) + 1 :].partition("@")[0] if is_ours else "", commit)


def _thread(payload: Any) -> Thread | None:
    if found := dig(payload, "issue", "number"):
        return Thread("request" if "pull_request" in payload["issue"] else "issue", found)
    if found := dig(payload, "pull_request", "number"):
        return Thread("request", found)
    run = dig(payload, "workflow_run")
    return next(iter(_listed_pull_requests(run, dig(run, "repository", "id"))), None)


def _listed_pull_requests(checks: Any, home: Any) -> list[Thread]:
    """A run or suite also lists pull requests from its branch into other repositories."""
    listed = dig(checks, "pull_requests") or ()
    return [
        Thread("request", pr["number"]) for pr in listed if dig(pr, "base", "repo", "id") == home
    ]


def _woken(event: str, payload: Any, thread: Thread | None) -> list[Thread]:
    if event in ("workflow_run", "check_suite", "check_run"):
        return _listed_pull_requests(dig(payload, event), dig(payload, "repository", "id"))
    has_ended = dig(payload, "action") in ("closed", "deleted", "transferred")
    is_news = event in _REVIEW_EVENTS or (has_ended and event in ("issues", *PULL_REQUEST_EVENTS))
    return [thread] if thread and is_news else []


def _may_concern_any_run(event: str, payload: Any) -> bool:
    """A status names no pull request, and the default branch is the usual target."""
    default = f"refs/heads/{dig(payload, 'repository', 'default_branch')}"
    return event == "status" or (event == "push" and dig(payload, "ref") == default)


def _command(payload: Any) -> CommentCommand | None:
    command = parse_command(dig(payload, "comment", "id"), dig(payload, "comment", "body") or "")
    return refuse_edited(command) if command and dig(payload, "action") != "created" else command


def _review_command(event: ForgeEvent | None) -> CommentCommand | None:
    """Return a review's command. Its other `/baton` text is left for the pipeline to use."""
    command = parse_command(event.comment.id, event.text) if event and event.comment else None
    return command if command and not command.problem else None
