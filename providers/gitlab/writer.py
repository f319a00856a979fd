"""Write comments, reviews, labels and issues on GitLab."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote

from providers.api import Fields
from providers.errors import ProviderError, ignoring_not_found
from providers.gitlab import api
from providers.gitlab.project import GitLabProject, thread_info
from providers.job import Thread
from providers.posts import CloseReason, InlineComment, PositionRefused, ThreadWriter
from providers.threads import ReviewThread, ThreadComment, ThreadInfo
from providers.times import iso_time

logger = logging.getLogger(__name__)

_EDIT = {"issue": api.EDIT_ISSUE, "request": api.EDIT_PULL_REQUEST}
_ADD_REVIEWERS = """mutation($path: ID!, $iid: String!, $names: [String!]!) {
  result: mergeRequestSetReviewers(
    input: {projectPath: $path, iid: $iid, reviewerUsernames: $names, operationMode: APPEND}
  ) { errors }
}"""
_REQUEST_CHANGES = """mutation($path: ID!, $iid: String!) {
  result: mergeRequestRequestChanges(input: {projectPath: $path, iid: $iid}) { errors }
}"""


class GitLabWriter(ThreadWriter):
    reviews_are_comments = True

    def __init__(self, project: GitLabProject) -> None:
        self._project, self._api = project, project.api

    def create_comment(self, thread: Thread, body: str) -> ThreadComment:
        return self._create_note(thread, f"{self._project.path(thread)}/notes", body)

    def edit_comment(self, thread: Thread, comment_id: int, body: str) -> None:
        path = f"{self._project.path(thread)}/notes/{comment_id}"
        self._api.send(api.COMMENT, "PUT", path, {"body": body})

    def delete_comment(self, thread: Thread, comment_id: int) -> None:
        path = f"{self._project.path(thread)}/notes/{comment_id}"
        with ignoring_not_found():
            self._api.send(api.COMMENT, "DELETE", path)

    def create_review(
        self,
        number: int,
        commit: str,
        body: str,
        comments: Sequence[InlineComment],
        *,
        request_changes: bool,
    ) -> ThreadComment:
        """Post plain discussions: publishing drafts would also publish a crashed job's."""
        thread = Thread("request", number)
        if comments:
            version = self._project.version(number, commit)
            refused = [c for c in comments if not (version and self._discuss(thread, version, c))]
            if refused:
                raise PositionRefused(refused)
        if request_changes:
            self._request_changes(number)
        return self.create_comment(thread, body)

    def suggestion_info(self, lines: int) -> str:
        return f"suggestion:-{lines - 1}+0"

    def delete_inline_comment(self, number: int, thread: ReviewThread, comment_id: int) -> None:
        self.delete_comment(Thread("request", number), comment_id)

    def create_reply(self, number: int, thread: ReviewThread, body: str) -> ThreadComment:
        path = f"{self._discussion_path(number, thread)}/notes"
        return self._create_note(Thread("request", number), path, body)

    def resolve(self, number: int, thread: ReviewThread) -> None:
        path = self._discussion_path(number, thread)
        self._api.send(api.RESOLVE, "PUT", path, {"resolved": True})

    def labels(self) -> Iterator[str]:
        path = f"{self._project.root}/labels"
        listed = self._api.each(api.READ_LABELS, path, include_ancestor_groups="true")
        return (label["name"] for label in listed)

    def change_labels(self, thread: Thread, add: Sequence[str], remove: Sequence[str]) -> None:
        """On paid tiers, GitLab replaces a scoped label such as `a::b` when `a::c` is added."""
        fields = {"add_labels": _joined(add), "remove_labels": _joined(remove)}
        if fields := {name: value for name, value in fields.items() if value}:
            self._edit(thread, fields)

    def own_issues(self, *, since: float | None = None) -> Iterator[ThreadInfo]:
        query = {"author_username": self._project.login, "confidential": "false"}
        query |= {"state": "opened"} if since is None else {"created_after": iso_time(since)}
        path = f"{self._project.root}/issues"
        listed = self._api.each(api.READ_ISSUES, path, order_by="created_at", sort="desc", **query)
        return (thread_info(Thread("issue", data["iid"]), data) for data in listed)

    def create_issue(self, title: str, body: str, labels: Sequence[str]) -> ThreadInfo:
        fields = {"title": title, "description": body, "labels": _joined(labels)}
        data = self._api.once(api.OPEN_ISSUE, "POST", f"{self._project.root}/issues", fields).data
        return thread_info(Thread("issue", data["iid"]), data)

    def edit_issue(self, number: int, title: str, body: str) -> None:
        self._edit(Thread("issue", number), {"title": title, "description": body})

    def close(self, thread: Thread, reason: CloseReason) -> None:
        """GitLab records no reason."""
        self._edit(thread, {"state_event": "close"})

    def request_reviewers(self, number: int, reviewers: Sequence[str]) -> list[str]:
        def missing() -> list[str]:
            listed = self._project.thread(Thread("request", number))["reviewers"]
            present = {user["username"].casefold() for user in listed}
            return [name for name in reviewers if name.casefold() not in present]

        if names := missing():
            # REST can only replace the list. GitLab silently skips those whom it will not add.
            self._mutate(_ADD_REVIEWERS, number, names=names)
            return missing()
        return []

    def _edit(self, thread: Thread, fields: Fields) -> None:
        if thread.kind == "issue":
            self._project.thread(thread)  # Leave a confidential or moved issue as it is.
        self._api.send(_EDIT[thread.kind], "PUT", self._project.path(thread), fields)

    def _create_note(self, thread: Thread, path: str, body: str) -> ThreadComment:
        note = self._api.once(api.COMMENT, "POST", path, {"body": body}).data
        if "id" not in note:
            raise ProviderError(
                "GitLab took the whole comment as quick actions, and posted nothing",
                "Start no line of it with a slash.",
            )
        return self._project.comment(thread, note)

    def _discuss(self, thread: Thread, version: Any, comment: InlineComment) -> bool:
        """Start a discussion on the comment's last line. Return whether GitLab accepted that."""
        position = {
            "position_type": "text",
            **{f"{end}_sha": version[f"{end}_commit_sha"] for end in ("base", "start", "head")},
            "old_path": comment.old_path,
            "new_path": comment.path,
            "new_line": comment.end_line,
        }
        if comment.old_end_line is not None:  # An unchanged line needs both numbers.
            position["old_line"] = comment.old_end_line
        path = f"{self._project.path(thread)}/discussions"
        try:
            self._api.once(api.COMMENT, "POST", path, {"body": comment.body, "position": position})
        except ProviderError as error:
            if error.status != 400:
                raise
            return False
        return True

    def _request_changes(self, number: int) -> None:
        """Only a reviewer can, and only from GitLab 17.10. Otherwise the review is ordinary."""
        login = self._project.login
        mr = self._project.thread(Thread("request", number))
        try:
            if mr["author"]["username"] != login and not self.request_reviewers(number, [login]):
                self._mutate(_REQUEST_CHANGES, number)
        except ProviderError as error:
            if (error.status or 0) >= 429:  # An outage is not a refusal.
                raise
            logger.debug("review: changes were not requested: %s", error.reason)

    def _mutate(self, mutation: str, number: int, **variables: object) -> None:
        where = {"path": self._api.repository.path, "iid": str(number)}
        self._api.graphql(api.EDIT_PULL_REQUEST, mutation, **where, **variables)

    def _discussion_path(self, number: int, thread: ReviewThread) -> str:
        path = self._project.path(Thread("request", number))
        return f"{path}/discussions/{quote(thread.id, safe='')}"


def _joined(labels: Sequence[str]) -> str:
    """GitLab would split a name at a comma, and create a label for each part."""
    for label in labels:
        if "," in label:
            reason = f"The label {label!r} has a comma, which GitLab does not allow"
            raise ProviderError(reason, "Give each label by itself.")
    return ",".join(labels)
