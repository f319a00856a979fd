"""Merge requests, notes, accounts and artifacts on GitLab."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from providers.api import RetryPolicy
from providers.errors import ProviderError
from providers.forge import NOT_A_PERSON, NOT_A_WRITER, Forge
from providers.gitlab import api
from providers.gitlab.project import (
    GitLabProject,
    head_of,
    is_fork,
    is_public_comment,
    is_writer,
    state_of,
)
from providers.job import Revision, Thread
from providers.provider import Env
from providers.records import Access, CiArtifact, Comment, NewPullRequest, PullRequest, State
from providers.repository import HostedRepository

if TYPE_CHECKING:
    from providers.posts import ThreadWriter
    from providers.threads import ThreadReader
    from providers.triggers import Triggers


class GitLabForge(Forge):
    _api: api.GitLabApi
    _draft_prefix = "Draft: "

    def __init__(self, repository: HostedRepository, env: Env, token: str, policy: RetryPolicy):
        super().__init__(api.GitLabApi(repository, token, policy))
        self._job_api = api.JobApi(repository, env.get("CI_JOB_TOKEN", "").strip(), policy)
        self.project, self._job_id = GitLabProject(self._api), env.get("CI_JOB_ID", "")
        self._root = self.project.root
        self._merge_requests = f"{self._root}/merge_requests"

    @property
    def reader(self) -> ThreadReader:
        from providers.gitlab.reader import GitLabReader

        return GitLabReader(self.project, self._job_id)

    @property
    def writer(self) -> ThreadWriter:
        from providers.gitlab.writer import GitLabWriter

        return GitLabWriter(self.project)

    @property
    def triggers(self) -> Triggers:
        from providers.gitlab.triggers import GitLabTriggers

        return GitLabTriggers(self.project, self._job_api)

    def stop(self) -> None:
        super().stop()
        self._job_api.stop()

    def artifacts(self, pipeline: str, name: str) -> list[CiArtifact]:
        path = f"{self._root}/pipelines/{quote(pipeline, safe='')}/jobs"
        jobs = self._api.each(api.READ_ARTIFACTS, path, include_retried="true")

        @cache
        def is_own(ref: str) -> bool:
            # A maintainer can run a fork's merge request as a pipeline of this project.
            mr = re.match(r"refs/merge-requests/(\d+)/", ref)
            return not (mr and self.pull_request_head(int(mr[1])).fork)

        found = [
            CiArtifact(job["id"], job["name"], archive["size"])
            for job in jobs
            if (archive := job.get("artifacts_file"))
            and name in ("", job["name"])
            and is_own(job["pipeline"]["ref"])
        ]
        return sorted(found, reverse=True)

    def access(self, login: str) -> Access:
        users = self._api.get(api.READ_ACCOUNTS, "/users", username=login) if login else []
        if not users:
            return Access(login, NOT_A_WRITER.format(login, self.repository.path))
        # Only the full record says whether it is a bot.
        return self._access(self._api.get(api.READ_ACCOUNTS, f"/users/{users[0]['id']}"))

    def starter(self) -> Access:
        user = self._job_api.get(api.READ_JOB, "/job")["user"]
        login = user["username"]
        if self._api.has_token:
            return self.access(login)
        # A job token cannot read members, but only a Developer or above can start or play a job.
        return Access(login, NOT_A_PERSON.format(login) if user.get("bot", True) else None)

    def pipeline_created(self) -> str | None:
        pipeline = self._job_api.get(api.READ_JOB, "/job").get("pipeline")
        return pipeline.get("created_at") if pipeline else None

    def pull_request_head(self, number: int) -> Revision:
        data = self._api.get(api.READ_PULL_REQUESTS, f"{self._merge_requests}/{number}")
        return head_of(data)

    def _access(self, user: Any) -> Access:
        login = user["username"]
        if user.get("bot"):
            return Access(login, NOT_A_PERSON.format(login))
        member = self._api.find(api.READ_ACCOUNTS, f"{self._root}/members/all/{user['id']}")
        if member is None:
            self._api.get(api.READ_ACCOUNTS, self._root)  # Raises if the token cannot see it.
        elif is_writer(member):
            return Access(login)
        return Access(login, NOT_A_WRITER.format(login, self.repository.path))

    def _is_ours(self, login: str) -> bool:
        return login == self.project.login

    def _list_pull_requests(self, branch: str | None) -> Iterator[PullRequest]:
        query = {"state": "opened", "order_by": "created_at", "sort": "asc"}
        query |= {"source_branch": branch} if branch else {"author_username": self.project.login}
        listed = self._api.each(api.READ_PULL_REQUESTS, self._merge_requests, **query)
        return (_pull_request(data) for data in listed if not is_fork(data))

    def _open_targets(self, branch: str) -> Iterator[str]:
        query = {"state": "opened", "target_branch": branch}
        listed = self._api.each(api.READ_PULL_REQUESTS, self._merge_requests, **query)
        return (_pull_request(data).target for data in listed)

    def _create_pull_request(self, new_pr: NewPullRequest) -> PullRequest:
        fields = {
            "source_branch": new_pr.branch,
            "target_branch": new_pr.target,
            "title": new_pr.title,
            "description": new_pr.body,
            "labels": ",".join(new_pr.labels),
        }
        reply = self._api.retry_unknown_branch(
            lambda: self._api.once(api.OPEN_PULL_REQUEST, "POST", self._merge_requests, fields)
        )
        return PullRequest(
            number=reply.data["iid"],
            url=reply.data["web_url"],
            branch=new_pr.branch,
            author=reply.data["author"]["username"],
            body=reply.data["description"] or "",
            labels=tuple(reply.data["labels"]),
            title=reply.data["title"],
            target=new_pr.target,
            state="open",
            fork=False,
        )

    def _get_pull_request(self, number: int) -> PullRequest:
        path = f"{self._merge_requests}/{number}"
        return _pull_request(self._api.get(api.READ_PULL_REQUESTS, path))

    def _get_states(self, numbers: Sequence[int]) -> dict[int, State]:
        return self.project.merge_request_states(numbers)

    def _edit_pull_request(self, number: int, title: str, body: str, target: str | None) -> None:
        fields = {"title": title, "description": body}
        fields |= {"target_branch": target} if target else {}
        path = f"{self._merge_requests}/{number}"
        edit = partial(self._api.send, api.EDIT_PULL_REQUEST, "PUT", path, fields)
        self._api.retry_unknown_branch(edit)

    def _add_labels(self, number: int, labels: list[str]) -> None:
        fields = {"add_labels": ",".join(labels)}
        self._api.send(api.LABEL, "PUT", f"{self._merge_requests}/{number}", fields)

    def _list_comments(self, thread: Thread) -> Iterator[Comment]:
        notes = self._api.each(api.READ_COMMENTS, self._notes_path(thread), sort="asc")
        return (_note(data) for data in notes if is_public_comment(data))

    def _get_comment(self, thread: Thread, comment_id: int) -> Comment | None:
        data = self._api.find(api.READ_COMMENTS, f"{self._notes_path(thread)}/{comment_id}")
        return _note(data) if data and is_public_comment(data) else None

    def _was_edited(self, comment: Comment) -> bool:
        """Ask GraphQL whether the note was edited, because a reaction also changes `updated_at`."""
        if comment.edited:
            with suppress(ProviderError):  # If unsure, assume an edit.
                return self.project.was_edited(comment.id)
        return comment.edited

    def _create_comment(self, thread: Thread, body: str) -> Comment:
        reply = self._api.once(api.COMMENT, "POST", self._notes_path(thread), {"body": body})
        return _note(reply.data)

    def _edit_comment(self, thread: Thread, comment_id: int, body: str) -> Comment:
        path = f"{self._notes_path(thread)}/{comment_id}"
        return _note(self._api.send(api.COMMENT, "PUT", path, {"body": body}))

    def _delete_comment(self, thread: Thread, comment_id: int) -> None:
        self._api.send(api.COMMENT, "DELETE", f"{self._notes_path(thread)}/{comment_id}")

    def _stream_artifact(self, artifact: CiArtifact) -> Iterator[bytes]:
        return self._api.chunks(api.READ_ARTIFACTS, f"{self._root}/jobs/{artifact.id}/artifacts")

    def _notes_path(self, thread: Thread) -> str:
        return f"{self.project.path(thread)}/notes"


def _note(data: Any) -> Comment:
    posted, author = data["created_at"], data["author"]["username"]
    return Comment(data["id"], author, data["body"], data["updated_at"] != posted, posted)


def _pull_request(data: Any) -> PullRequest:
    return PullRequest(
        number=data["iid"],
        url=data["web_url"],
        branch=data["source_branch"],
        author=data["author"]["username"],
        body=data["description"] or "",
        labels=tuple(data["labels"]),
        title=data["title"],
        target=data["target_branch"],
        state=state_of(data),
        fork=is_fork(data),
    )
