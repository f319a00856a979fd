"""Find the events that a GitLab pipeline claims to be about. `GitLabTriggers` confirms them."""

import re
from collections.abc import Iterator
from typing import Any

from providers.comment_command import parse_command
from providers.job import Revision, Thread
from providers.markers import MARKER_PREFIX
from providers.provider import Env
from providers.triggers import CommentRef, ForgeEvent

EVENTS_BRANCH = "baton-events"
SCHEDULE_PREFIX = "baton: "  # Then the workflow's name.
POLL_SCHEDULE = "baton poll"  # Perhaps followed by its interval.
# The job at the end of the project's own pipelines, and the folder of its environments.
WAKE_JOB, WAKE_ENVIRONMENTS = "baton-wake", "baton/"
MANUAL_SOURCES = ("web", "api")

_MOST_LABELS = 50  # Each one costs calls to confirm.


def read_events(env: Env, payload: dict[str, Any]) -> list[ForgeEvent]:
    """One webhook can report several events, such as a new issue and each of its labels."""
    source = env.get("CI_PIPELINE_SOURCE")
    if source in MANUAL_SOURCES:
        return [ForgeEvent("manual")]
    if source == "schedule":
        description = env.get("CI_PIPELINE_SCHEDULE_DESCRIPTION", "").strip()
        if description.startswith(POLL_SCHEDULE):
            return [ForgeEvent("schedule")]
        name = description.removeprefix(SCHEDULE_PREFIX)
        return [ForgeEvent("schedule", schedule=name.strip())] if name != description else []
    if not _is_about_this_project(env, payload):
        return []
    actor = text_at(part(payload, "user"), "username") or text_at(payload, "user_username")
    return [event._replace(actor=actor) for event in _webhook_events(payload)]


def read_wakes(env: Env, payload: dict[str, Any]) -> tuple[Thread | None, bool]:
    """Return `Job.wakes` and `Job.wakes_all`. A forged payload can only cause a needless look."""
    if not _is_about_this_project(env, payload):
        return None, False
    kind, subject = payload.get("object_kind"), part(payload, "object_attributes")
    if kind == "push":
        branch = text_at(payload, "ref").removeprefix("refs/heads/")
        return None, not branch.startswith("baton/") and branch != EVENTS_BRANCH
    if kind == "deployment":
        is_ours = text_at(payload, "environment").startswith(WAKE_ENVIRONMENTS)
        if not is_ours or payload.get("status") == "running":  # Its end is the next event.
            return None, False
        # A branch pipeline does not say which merge request it tests.
        found = re.fullmatch(r"refs/merge-requests/([0-9]{1,18})/\w+", text_at(payload, "ref"))
        return (Thread("request", int(found[1])), False) if found else (None, True)
    if kind == "note":
        comment = next(_comment(payload, subject), None)
        # Any other note on a merge request may be part of a review.
        if comment and not (
            comment.text.startswith(MARKER_PREFIX) or parse_command(0, comment.text)
        ):
            thread = comment.thread
            return thread if thread and thread.kind == "request" else None, False
    elif number := number_at(subject, "iid"):
        if kind == "merge_request":
            # A merge moves its target. For the default branch, the push says so.
            is_elsewhere = subject.get("target_branch") != env.get("CI_DEFAULT_BRANCH")
            return Thread("request", number), subject.get("action") == "merge" and is_elsewhere
        if kind in ("issue", "work_item") and subject.get("action") == "close":
            return Thread("issue", number), False
    return None, False


def _is_about_this_project(env: Env, payload: dict[str, Any]) -> bool:
    return str(part(payload, "project").get("id")) == env.get("CI_PROJECT_ID")


def _webhook_events(payload: dict[str, Any]) -> Iterator[ForgeEvent]:
    kind, subject = payload.get("object_kind"), part(payload, "object_attributes")
    if kind == "note":
        yield from _comment(payload, subject)
    elif kind == "push":
        ref, commit = text_at(payload, "ref"), text_at(payload, "checkout_sha")
        branch = ref.removeprefix("refs/heads/")
        if commit and branch != ref:  # A deleted branch has no commit.
            yield ForgeEvent("push", f"push:{branch}:{commit}", head=Revision(branch, commit))
    elif (number := number_at(subject, "iid")) and not subject.get("confidential"):
        if kind == "merge_request":
            thread = Thread("request", number)
            yield from _merge_request(thread, subject, part(payload, "changes"))
            yield from _labels(thread, payload, subject)
        elif kind in ("issue", "work_item"):
            thread = Thread("issue", number)
            if subject.get("action") == "open":
                yield ForgeEvent("issue", f"issue:{number}", thread=thread, action="opened")
            yield from _labels(thread, payload, subject)


def _comment(payload: dict[str, Any], note: dict[str, Any]) -> Iterator[ForgeEvent]:
    issue, note_id = part(payload, "issue"), number_at(note, "id")
    is_private = payload.get("event_type") == "confidential_note" or issue.get("confidential")
    if is_private or note.get("internal") or note.get("system"):
        return
    on_issue, on_request = number_at(issue, "iid"), number_at(part(payload, "merge_request"), "iid")
    if note_id and (on_issue or on_request) and note.get("action", "create") == "create":
        yield ForgeEvent(
            "comment",
            f"comment:{note_id}",
            thread=Thread("issue", on_issue) if on_issue else Thread("request", on_request),
            comment=CommentRef(note_id),
            text=text_at(note, "note"),
        )


def _merge_request(
    thread: Thread, mr: dict[str, Any], changes: dict[str, Any]
) -> Iterator[ForgeEvent]:
    if mr.get("draft"):
        return
    fork = mr.get("source_project_id") != mr.get("target_project_id")
    head = Revision(text_at(mr, "source_branch"), text_at(part(mr, "last_commit"), "id"), fork=fork)
    event = ForgeEvent("pull_request", thread=thread, head=head)
    if mr.get("action") in ("open", "reopen") or part(changes, "draft").get("previous") is True:
        yield event._replace(id=f"opened:{thread.number}", action="opened")
    if mr.get("action") == "update" and mr.get("oldrev"):
        yield event._replace(id=f"updated:{thread.number}:{head.commit}", action="updated")


def _labels(
    thread: Thread, payload: dict[str, Any], subject: dict[str, Any]
) -> Iterator[ForgeEvent]:
    change = part(part(payload, "changes"), "labels")
    now = payload.get("labels") if subject.get("action") == "open" else change.get("current")
    before = set(_titles(change.get("previous")))
    added = [title for title in dict.fromkeys(_titles(now)) if title not in before]
    for title in added[:_MOST_LABELS]:
        name = f"label:{thread.kind}:{thread.number}:{title}"
        yield ForgeEvent("label", name, thread=thread, label=title)


# Whoever has the trigger token can send any JSON, so these accept any type.


def part(data: Any, name: str) -> dict[str, Any]:
    value = data.get(name)
    return value if isinstance(value, dict) else {}


def text_at(data: Any, name: str) -> str:
    value = data.get(name) if isinstance(data, dict) else None
    return value if isinstance(value, str) else ""


def number_at(data: dict[str, Any], name: str) -> int:
    value = data.get(name)
    return value if type(value) is int and 0 < value < 2**63 else 0


def _titles(labels: Any) -> Iterator[str]:
    listed = labels if isinstance(labels, list) else []
    return filter(None, (text_at(label, "title") for label in listed))
