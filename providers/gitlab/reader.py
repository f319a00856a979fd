"""Read GitLab's issues, merge requests and failed jobs."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any
from urllib.parse import quote

from providers.errors import ProviderError
from providers.gitlab import api
from providers.gitlab.checks import HeadChecks
from providers.gitlab.feedback import feedback_in
from providers.gitlab.project import (
    LISTS,
    READ,
    GitLabProject,
    head_of,
    is_public_comment,
    is_writer,
    members_only,
    thread_info,
)
from providers.gitlab.trace import trace_lines
from providers.job import Thread
from providers.threads import (
    Checks,
    FailedJob,
    Feedback,
    PullRequestRefs,
    ReviewThread,
    ThreadComment,
    ThreadEdits,
    ThreadInfo,
    ThreadQuery,
    ThreadReader,
)
from providers.times import iso_time, unix_time

_MEMBERS_AT_ONCE = 100
_USERS = "query($names: [String!]) { users(usernames: $names) { nodes { id username bot } } }"


class GitLabReader(ThreadReader):
    numbers_kinds_apart = True

    def __init__(self, project: GitLabProject, own_job: str = "") -> None:
        self._project, self._api = project, project.api
        self._checks = HeadChecks(project, own_job)

    def find(self, number: int) -> list[Thread]:
        found = []
        for thread in Thread("issue", number), Thread("request", number):
            data = self._api.find(READ[thread.kind], self._project.path(thread))
            if data and not data.get("confidential"):
                found.append(thread)
        if not found:
            self._api.get(api.READ_ISSUES, self._project.root)  # Raises if the token cannot see it.
        return found

    def members_only(self, *, logs: bool) -> str:
        return members_only(self._api.get(api.READ_ISSUES, self._project.root), logs=logs)

    def info(self, thread: Thread) -> ThreadInfo:
        return thread_info(thread, self._project.thread(thread))

    def edits(self, thread: Thread) -> ThreadEdits:
        self._project.thread(thread)
        notes = self._project.system_notes(thread)

        def last(*actions: str) -> float | None:
            return max((note.at for note in notes if note.action in actions), default=None)

        # An edit that also ticks a checkbox is recorded only as a change to that task.
        return ThreadEdits(title=last("title"), body=last("description", "task"))

    def comments(self, thread: Thread) -> Iterator[ThreadComment]:
        self._project.thread(thread)  # The notes of a confidential issue are not marked.
        path, read = f"{self._project.path(thread)}/notes", self._comment_reader(thread)
        for note in self._api.each(api.READ_COMMENTS, path, sort="asc", order_by="created_at"):
            if is_public_comment(note) and not note.get("position"):
                yield read(note)

    def review_threads(self, number: int) -> Iterator[ReviewThread]:
        thread = Thread("request", number)
        head = self._project.thread(thread)["sha"]
        path, read = f"{self._project.path(thread)}/discussions", self._comment_reader(thread)
        for discussion in self._api.each(api.READ_COMMENTS, path):
            notes = list(filter(is_public_comment, discussion["notes"]))
            if notes and (position := notes[0].get("position")):
                # GitLab moves a position to each new head, until its line changes.
                is_current = position["head_sha"] == head
                yield ReviewThread(
                    id=discussion["id"],
                    path=position["new_path"] or position["old_path"],
                    line=position.get("new_line") if is_current else None,
                    resolved=all(note.get("resolved") for note in notes),
                    comments=tuple(map(read, notes)),
                )

    def refs(self, number: int) -> PullRequestRefs:
        data = self._project.thread(Thread("request", number))
        diff = data.get("diff_refs") or {}  # Empty for a moment after it is opened.
        return PullRequestRefs(
            head=head_of(data),
            fetch_ref=f"refs/merge-requests/{number}/head",
            target=data["target_branch"],
            merge_base=diff.get("base_sha") if diff.get("head_sha") == data["sha"] else None,
            draft=data["draft"],
        )

    def search(self, query: ThreadQuery) -> Iterator[ThreadInfo]:
        if query.kind == "issue" and query.state == "merged":
            return
        path = f"{self._project.root}/{LISTS[query.kind]}"
        labels = {label.casefold() for label in query.labels}
        for data in self._api.each(READ[query.kind], path, **_filters(query)):
            info = thread_info(Thread(query.kind, data["iid"]), data)
            is_hidden = data.get("confidential") or data.get("moved_to_id")
            in_state = query.state != "closed" or info.state != "open"
            if in_state and not is_hidden and labels <= set(map(str.casefold, info.labels)):
                yield info

    def writers(self, logins: set[str]) -> set[str]:
        names, found = sorted(filter(None, logins)), set()
        path = f"{self._project.root}/members/all"
        for start in range(0, len(names), _MEMBERS_AT_ONCE):
            batch = names[start : start + _MEMBERS_AT_ONCE]
            # The list of members does not say which are bots.
            users = self._api.graphql(api.READ_ACCOUNTS, _USERS, names=batch)["users"]["nodes"]
            if ids := [user["id"].rpartition("/")[2] for user in users if not user["bot"]]:
                members = self._api.each(api.READ_ACCOUNTS, path, user_ids=",".join(ids))
                found |= {each["username"].casefold() for each in members if is_writer(each)}
        return {login for login in logins if login.casefold() in found}

    def failed_jobs(self, pipeline: str) -> Iterator[FailedJob]:
        return self._failed_jobs(pipeline, "")

    def checks(self, number: int, commit: str) -> Checks:
        return self._checks.of(number, commit)

    def feedback(self, thread: Thread) -> Iterator[Feedback]:
        path = self._project.path(thread)
        if thread.kind == "request":
            discussions = self._api.each(api.READ_COMMENTS, f"{path}/discussions")
        else:
            self._project.thread(thread)  # The notes of a confidential issue are not marked.
            notes = self._api.each(api.READ_COMMENTS, f"{path}/notes")
            discussions = ({"notes": [note | {"resolvable": False}]} for note in notes)
        yield from feedback_in(discussions, self._comment_reader(thread))

    def job_log(self, job: FailedJob) -> Iterator[str]:
        if (message := self._checks.message_of(job)) is not None:
            yield from message.splitlines()
            return
        path = f"{self._project.root}/jobs/{quote(job.id, safe='')}/trace"

        def start() -> Iterator[bytes]:
            chunks = self._api.chunks(api.READ_PIPELINES, path)
            return chain([next(chunks, b"")], chunks)

        yield from trace_lines(self._api.retrying(start))

    def _failed_jobs(self, pipeline: str, prefix: str) -> Iterator[FailedJob]:
        """Include child pipelines. Those of other projects may be private, so they are not read."""
        path = self._project.pipeline_path(pipeline)
        for job in self._api.each(api.READ_PIPELINES, f"{path}/jobs", scope="failed"):
            if not job["allow_failure"]:
                yield FailedJob(str(job["id"]), prefix + job["name"], job["web_url"])
        for job in self._api.each(api.READ_PIPELINES, f"{path}/bridges", scope="failed"):
            if job["allow_failure"]:
                continue
            child, name = job["downstream_pipeline"], prefix + job["name"]
            is_child = child and child["project_id"] == job["pipeline"]["project_id"]
            inner = list(self._failed_jobs(str(child["id"]), f"{name} / ")) if is_child else []
            yield from inner or [FailedJob(str(job["id"]), name, (child or job)["web_url"])]

    def _comment_reader(self, thread: Thread) -> Callable[[Any], ThreadComment]:
        """Reacting and resolving change `updated_at` too, so ask once which were real edits."""

        @cache
        def edit_times() -> dict[int, float | None]:
            with suppress(ProviderError):  # If unsure, assume an edit.
                return self._project.edit_times(thread)
            return {}

        def read(note: Any) -> ThreadComment:
            if note["updated_at"] == note["created_at"]:
                return self._project.comment(thread, note)
            updated = unix_time(note["updated_at"])
            edited = edit_times().get(note["id"], updated)
            # GraphQL rounds down to the second, which could put an edit before the event.
            is_last_change = edited is not None and edited == int(updated)
            return self._project.comment(thread, note, updated if is_last_change else edited)

        return read


def _filters(query: ThreadQuery) -> dict[str, str]:
    """Narrow the list as far as GitLab can. `search` checks the state and the labels again."""
    state = {"open": "opened", "closed": "closed" if query.kind == "issue" else "all"}
    # GitLab splits at commas, and gives "None", "Any" and "scope::*" a meaning.
    labels = [name for name in query.labels if not re.search(r"(?i)^(none|any)$|,|\*$", name)]
    filters = {
        "state": state.get(query.state, query.state),
        "order_by": "updated_at",
        "sort": "desc",
        "labels": ",".join(labels),
        "search": " ".join(query.search.replace('"', " ").split()),
        "updated_after": "" if query.since is None else iso_time(query.since),
        "confidential": "false" if query.kind == "issue" else "",
    }
    return {name: value for name, value in filters.items() if value}
