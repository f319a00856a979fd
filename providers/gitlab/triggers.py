"""Confirm GitLab's events, find failed pipelines, and start and cancel pipelines.

Anyone with the trigger token can forge or replay a payload. So an event only says where to look,
and the confirmed one is built from the API's answers.
"""

import re
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlsplit

from providers.errors import ForgeErrorKind, ProviderError, ignoring_not_found
from providers.gitlab import api
from providers.gitlab.events import EVENTS_BRANCH, MANUAL_SOURCES
from providers.gitlab.project import ENDED, GitLabProject, SystemNote, head_of, is_public_comment
from providers.job import Revision, Thread
from providers.times import iso_time, unix_time
from providers.triggers import CommentRef, EventRefused, ForgeEvent, Triggers

_DAY = 24 * 60 * 60
# GitLab files this note under title changes, and always stores it in English.
_MARKED_READY = "marked this merge request as **ready**"


class GitLabTriggers(Triggers):
    def __init__(self, project: GitLabProject, job_api: api.JobApi) -> None:
        self._project, self._api, self._job_api = project, project.api, job_api

    def confirm(self, event: ForgeEvent) -> ForgeEvent:
        if event.kind in ("manual", "schedule"):
            return self._own_pipeline(event)
        if event.kind == "push" and event.head:
            confirmed = self._push(event.head)
        elif event.kind == "checks_failed":
            confirmed = self._failure(event.pipeline)
        elif event.thread:
            confirmed = self._on_thread(event, event.thread)
        else:
            raise EventRefused("The event names no issue or merge request.")
        if (confirmed.at or 0) < time.time() - _DAY:
            raise EventRefused("The event is more than a day old.")
        return confirmed

    def react(self, event: ForgeEvent) -> None:
        if event.thread and event.comment:
            path = f"{self._project.path(event.thread)}/notes/{event.comment.id}/award_emoji"
            with ignoring_not_found():  # Also the answer to a second one.
                self._api.send(api.REACT, "POST", path, {"name": "eyes"})

    def commit_email(self) -> str:
        """Return the token's address. A person's may be private, so take their noreply one."""
        account, host = self._project.account, urlsplit(self._api.repository.server_url).hostname
        own = account.get("bot") and account.get("email")
        return str(own or f"{account['id']}-{account['username']}@users.noreply.{host}")

    def failed_pipelines(self, since: float) -> Iterator[ForgeEvent]:
        path = f"{self._project.root}/pipelines"
        query = {"status": "failed", "updated_after": iso_time(since), "sort": "asc"}
        for listed in self._api.each(api.READ_PIPELINES, path, **query):
            if listed["ref"] != EVENTS_BRANCH:
                try:
                    yield self._failure(str(listed["id"]))
                except EventRefused:
                    continue

    def start_pipeline(self, workflow: str, run: str) -> str:
        """Prefer the job's token: a Developer's access token may not use the protected branch.

        A retry may start a second pipeline, which finds the run taken or finished.
        """
        root, inputs = self._project.root, {"workflow": workflow, "run": run}
        try:
            started = self._job_api.trigger(root, EVENTS_BRANCH, inputs)
        except ProviderError as error:
            if error.status not in (400, 403, 404) or not self._api.has_token:
                raise
            fields = {"ref": EVENTS_BRANCH, "inputs": inputs}
            started = self._api.send(api.START_PIPELINE, "POST", f"{root}/pipeline", fields)
        return str(started["id"])

    def is_running(self, pipeline: str) -> bool:
        data = self._api.find(api.READ_PIPELINES, self._project.pipeline_path(pipeline))
        return data is not None and data["status"] not in ENDED

    def was_cancelled(self, pipeline: str) -> bool:
        data = self._api.find(api.READ_PIPELINES, self._project.pipeline_path(pipeline))
        return data is not None and data["status"] == "canceled"

    def cancel_pipeline(self, pipeline: str) -> None:
        if self.is_running(pipeline):
            path = f"{self._project.pipeline_path(pipeline)}/cancel"
            self._api.send(api.CANCEL_PIPELINE, "POST", path)

    def _own_pipeline(self, event: ForgeEvent) -> ForgeEvent:
        """Ask with the job's token, because a pipeline variable can override any other."""
        job = self._job_api.get(api.READ_JOB, "/job")
        source, created = job["pipeline"]["source"], job["pipeline"].get("created_at")
        if source not in (MANUAL_SOURCES if event.kind == "manual" else ("schedule",)):
            raise EventRefused(f"GitLab says that this pipeline's source is {source}.")
        at = unix_time(created) if created else None
        return ForgeEvent(event.kind, actor=job["user"]["username"], at=at, schedule=event.schedule)

    def _on_thread(self, event: ForgeEvent, thread: Thread) -> ForgeEvent:
        data = self._thread(thread)
        head = head_of(data) if thread.kind == "request" else None
        known = ForgeEvent(event.kind, thread=thread, head=head)
        if event.kind == "comment" and event.comment:
            return self._comment(known, thread, event.comment.id)
        if event.kind == "label":
            return self._label(known, thread, event.label)
        opened = known._replace(
            id=f"{thread.kind}:{thread.number}:opened",
            actor=data["author"]["username"],
            at=unix_time(data["created_at"]),
            action="opened",
        )
        if event.kind == "issue" and thread.kind == "issue":
            return opened
        if event.kind != "pull_request" or thread.kind != "request":
            raise EventRefused("The event does not fit its issue or merge request.")
        if data["state"] != "opened" or data["draft"]:
            raise EventRefused(f"Merge request !{thread.number} is a draft, or has ended.")
        if event.action == "updated":
            return self._new_commits(known, thread, event.head)
        return max([opened, *self._openings(opened, thread)], key=lambda each: each.at or 0)

    def _openings(self, opened: ForgeEvent, thread: Thread) -> Iterator[ForgeEvent]:
        """Yield the last time that a merge request left draft, and each that it was reopened."""
        notes = self._project.system_notes(thread)
        for note in [each for each in notes if each.body == _MARKED_READY][-1:]:
            at = self._exact_time(thread, note)
            yield opened._replace(id=f"ready:{note.id}", actor=note.author, at=at)
        path = f"{self._project.path(thread)}/resource_state_events"
        for each in self._api.each(api.READ_PULL_REQUESTS, path):
            if each["state"] == "reopened" and each["user"]:
                actor, at = each["user"]["username"], unix_time(each["created_at"])
                yield opened._replace(id=f"reopened:{each['id']}", actor=actor, at=at)

    def _thread(self, thread: Thread) -> Any:
        try:
            return self._project.thread(thread)
        except ProviderError as error:
            if error.kind is not ForgeErrorKind.NOT_FOUND:
                raise
            self._api.get(api.READ_ISSUES, self._project.root)  # A bad token is not a refusal.
            raise EventRefused(f"{error.reason}.") from error

    def _comment(self, known: ForgeEvent, thread: Thread, note_id: int) -> ForgeEvent:
        note = self._api.find(api.READ_COMMENTS, f"{self._project.path(thread)}/notes/{note_id}")
        if note is None or note["system"]:
            raise EventRefused(f"Comment {note_id} was deleted, or is not in this thread.")
        if not is_public_comment(note):
            raise EventRefused(f"Comment {note_id} is an internal note.")
        if note["updated_at"] != note["created_at"] and self._project.was_edited(note_id):
            raise EventRefused(f"Comment {note_id} has been edited. Post a new one.")
        return known._replace(
            id=f"comment:{note_id}",
            actor=note["author"]["username"],
            at=unix_time(note["created_at"]),
            comment=CommentRef(
                note_id, "review_comment" if note.get("position") else "conversation"
            ),
            text=note["body"],
        )

    def _label(self, known: ForgeEvent, thread: Thread, name: str) -> ForgeEvent:
        path = f"{self._project.path(thread)}/resource_label_events"
        listed = self._api.each(api.READ_LABELS, path)
        changes = (each for each in listed if each["label"] and each["label"]["name"] == name)
        last = max(changes, key=lambda each: each["id"], default=None)
        if not last or last["action"] != "add" or not last["user"]:
            raise EventRefused("The label was not added, or has been removed since.")
        return known._replace(
            id=f"label:{last['id']}",
            actor=last["user"]["username"],
            at=unix_time(last["created_at"]),
            label=name,
        )

    def _new_commits(
        self, known: ForgeEvent, thread: Thread, claimed: Revision | None
    ) -> ForgeEvent:
        if not (claimed and known.head) or claimed.commit != known.head.commit:
            raise EventRefused(f"That commit is not the head of merge request !{thread.number}.")
        pushes = [note for note in self._project.system_notes(thread) if note.action == "commit"]
        if not pushes:
            raise EventRefused(f"Merge request !{thread.number} has had no new commits.")
        # A force-push that only drops commits leaves no note, so the head is part of the id.
        last = pushes[-1]
        key = f"commits:{last.id}:{known.head.commit}"
        at = self._exact_time(thread, last)
        return known._replace(id=key, actor=last.author, at=at, action="updated")

    def _exact_time(self, thread: Thread, note: SystemNote) -> float:
        """GraphQL drops the milliseconds, so a comment just before would seem to come after."""
        path = f"{self._project.path(thread)}/notes/{note.id}"
        return unix_time(self._api.get(api.READ_COMMENTS, path)["created_at"])

    def _push(self, claimed: Revision) -> ForgeEvent:
        after = iso_time(time.time() - 2 * _DAY)[:10]  # From the end of that day.
        path = f"{self._project.root}/events"
        for each in self._api.each(api.READ_PUSHES, path, action="pushed", after=after):
            push = each.get("push_data") or {}
            found = push.get("ref_type"), push.get("ref"), push.get("commit_to")
            if found == ("branch", claimed.ref, claimed.commit):
                return ForgeEvent(
                    "push",
                    id=f"push:{each['id']}",
                    actor=each["author_username"],
                    at=unix_time(each["created_at"]),
                    head=Revision(claimed.ref, claimed.commit),
                )
        raise EventRefused("GitLab records no such push in the last day.")

    def _failure(self, pipeline: str) -> ForgeEvent:
        data = self._api.find(api.READ_PIPELINES, self._project.pipeline_path(pipeline))
        if not data or data["status"] != "failed" or data["ref"] == EVENTS_BRANCH or data["tag"]:
            raise EventRefused("That is not a failed pipeline of one of the project's branches.")
        if numbered := re.fullmatch(r"refs/merge-requests/(\d+)/\w+", data["ref"]):
            mr = self._thread(Thread("request", int(numbered[1])))
            head = head_of(mr)
            if head.fork or mr["state"] != "opened":
                raise EventRefused("The pipeline's merge request is from a fork, or has ended.")
            tested = data["sha"]
            is_current = tested == head.commit or self._project.merges(tested, head.commit)
        else:
            head, path = Revision(data["ref"], data["sha"]), f"{self._project.root}/repository"
            branch = self._api.find(api.READ_PUSHES, f"{path}/branches/{quote(head.ref, safe='')}")
            is_current = bool(branch) and branch["commit"]["id"] == head.commit
            mr = self._merge_request_from(head) if is_current and not branch["default"] else None
        if not is_current:
            raise EventRefused("The pipeline's branch has a newer commit, or was deleted.")
        return ForgeEvent(
            "checks_failed",
            id=f"pipeline:{data['id']}",
            actor=(data["user"] or {}).get("username", ""),
            at=unix_time(data["finished_at"] or data["updated_at"]),
            thread=Thread("request", mr["iid"]) if mr else None,
            head=head,
            pipeline=str(data["id"]),
            pipeline_name=data.get("name") or head.ref,
        )

    def _merge_request_from(self, head: Revision) -> Any:
        path = f"{self._project.root}/merge_requests"
        query = {"state": "opened", "source_branch": head.ref, "sort": "asc"}
        listed = self._api.each(api.READ_PULL_REQUESTS, path, **query)
        return next((mr for mr in listed if head_of(mr) == head), None)
