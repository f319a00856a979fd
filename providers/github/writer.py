"""Write comments, reviews, labels and issues on GitHub."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import Any
from urllib.parse import quote

from providers.api import Permission
from providers.errors import ProviderError, ignoring_not_found
from providers.github import api, issues, queries
from providers.github.payloads import author
from providers.job import Thread
from providers.posts import CloseReason, InlineComment, PositionRefused, ThreadWriter
from providers.threads import ReviewThread, ThreadComment, ThreadInfo
from providers.times import iso_time, unix_time


class GitHubWriter(ThreadWriter):
    def __init__(self, client: api.GitHubApi, own_logins: Callable[[], set[str]]) -> None:
        self._api, self._own_logins = client, own_logins
        self._issues, self._pulls = f"{client.root}/issues", f"{client.root}/pulls"
        self._checked: set[int] = set()

    def create_comment(self, thread: Thread, body: str) -> ThreadComment:
        path = f"{self._path(thread)}/comments"
        return _comment(self._api.once(api.COMMENT[thread.kind], "POST", path, {"body": body}).data)

    def edit_comment(self, thread: Thread, comment_id: int, body: str) -> None:
        path = f"{self._issues}/comments/{comment_id}"
        self._api.send(api.COMMENT[thread.kind], "PATCH", path, {"body": body})

    def delete_comment(self, thread: Thread, comment_id: int) -> None:
        self._delete(api.COMMENT[thread.kind], f"{self._issues}/comments/{comment_id}")

    def create_review(
        self,
        number: int,
        commit: str,
        body: str,
        comments: Sequence[InlineComment],
        *,
        request_changes: bool,
    ) -> ThreadComment:
        # GitHub answers 422 alike to a change request on one's own pull request, a line outside
        # the diff and a commit that it no longer has. So ask for less, until it accepts.
        events = ["REQUEST_CHANGES", "COMMENT"] if request_changes else ["COMMENT"]
        pinned = {"commit_id": commit, "comments": [_position(each) for each in comments]}
        tries = [
            {"event": e, **more} for more in [pinned, {}][: 1 if comments else 2] for e in events
        ]
        path = f"{self._pulls}/{number}/reviews"
        for fields in tries:
            try:
                reply = self._api.once(api.REVIEW, "POST", path, {"body": body, **fields})
                return _comment(reply.data)
            except ProviderError as error:
                if error.status != 422 or (fields is tries[-1] and not comments):
                    raise
        raise PositionRefused(comments)

    def withdraw_review(self, number: int, review_id: int) -> None:
        body = {"body": "This repeated the review above."}  # A submitted one cannot be deleted.
        self._api.send(api.REVIEW, "PUT", f"{self._pulls}/{number}/reviews/{review_id}", body)

    def suggestion_info(self, lines: int) -> str:
        return "suggestion"  # It replaces the comment's whole range.

    def delete_inline_comment(self, number: int, thread: ReviewThread, comment_id: int) -> None:
        self._delete(api.REVIEW, f"{self._pulls}/comments/{comment_id}")

    def create_reply(self, number: int, thread: ReviewThread, body: str) -> ThreadComment:
        path = f"{self._pulls}/{number}/comments/{thread.comments[0].id}/replies"
        return _comment(self._api.once(api.REPLY, "POST", path, {"body": body}).data)

    def resolve(self, number: int, thread: ReviewThread) -> None:
        self._api.graphql(api.RESOLVE, queries.RESOLVE, id=thread.id)

    def labels(self) -> Iterator[str]:
        listed = self._api.each(api.READ_LABELS, f"{self._api.root}/labels")
        return (label["name"] for label in listed)

    def change_labels(self, thread: Thread, add: Sequence[str], remove: Sequence[str]) -> None:
        # In a URL these would name the list, and deleting that removes every label.
        if unsafe := {"", ".", ".."}.intersection(remove):
            raise ProviderError(f"The label '{min(unsafe)}' cannot be removed", "Rename it.")
        permission, path = api.CHANGE_LABELS[thread.kind], f"{self._path(thread)}/labels"
        if add:
            self._api.send(permission, "POST", path, {"labels": list(add)})
        for label in remove:
            self._delete(permission, f"{path}/{quote(label, safe='')}")

    def own_issues(self, *, since: float | None = None) -> Iterator[ThreadInfo]:
        filters = {"state": "open", "sort": "created", "direction": "desc"}
        if since is not None:
            filters |= {"state": "all", "since": iso_time(since)}
        permission, logins = api.READ_THREAD["issue"], self._own_logins()
        lists = (
            map(issues.thread_info, self._api.each(permission, self._issues, creator=x, **filters))
            for x in sorted(logins)
        )
        merged = heapq.merge(*lists, key=lambda each: -each.created)
        for info in takewhile(lambda each: each.created >= int(since or 0), merged):
            if info.thread.kind == "issue" and info.author in logins:
                yield info

    def create_issue(self, title: str, body: str, labels: Sequence[str]) -> ThreadInfo:
        fields = {"title": title, "body": body, "labels": list(labels)}
        try:
            reply = self._api.once(api.OPEN_ISSUE, "POST", self._issues, fields)
        except ProviderError as error:
            if error.status != 410:
                raise
            raise ProviderError(
                error.reason, "Turn on Issues in Settings > General.", 410
            ) from error
        return issues.thread_info(reply.data)

    def edit_issue(self, number: int, title: str, body: str) -> None:
        path = self._path(Thread("issue", number))
        self._api.send(api.EDIT_ISSUE, "PATCH", path, {"title": title, "body": body})

    def close(self, thread: Thread, reason: CloseReason) -> None:
        if thread.kind == "request":
            path, fields = f"{self._pulls}/{thread.number}", {"state": "closed"}
        else:
            path, fields = self._path(thread), {"state": "closed", "state_reason": reason}
        self._api.send(api.CLOSE[thread.kind], "PATCH", path, fields)

    def request_reviewers(self, number: int, reviewers: Sequence[str]) -> list[str]:
        if not reviewers:
            return []
        names = {each: each.removeprefix("@") for each in reviewers}
        fields = {
            "reviewers": [name for name in names.values() if "/" not in name],
            "team_reviewers": [name.partition("/")[2] for name in names.values() if "/" in name],
        }
        path = f"{self._pulls}/{number}/requested_reviewers"
        try:
            data = self._api.send(api.REQUEST_REVIEWERS, "POST", path, fields)
        except ProviderError as error:
            if error.status != 422:
                raise
            if len(names) == 1:
                return list(names)
            # One account that is no collaborator fails the whole call.
            return [each for each in names if self.request_reviewers(number, [each])]
        added = {user["login"].casefold() for user in data.get("requested_reviewers") or ()}
        return [
            each for each, name in names.items() if "/" not in name and name.casefold() not in added
        ]

    def _path(self, thread: Thread) -> str:
        """Return the thread's path, once it is clear that no write would follow a moved issue."""
        if thread.kind == "issue" and thread.number not in self._checked:
            try:
                issues.fetch_issue(self._api, thread.number)
            except ProviderError as error:
                if error.status not in (403, 404):  # The write then names what it needs.
                    raise
            self._checked.add(thread.number)
        return f"{self._issues}/{thread.number}"

    def _delete(self, permission: Permission, path: str) -> None:
        with ignoring_not_found():
            self._api.send(permission, "DELETE", path)


def _position(comment: InlineComment) -> dict[str, object]:
    fields = {"path": comment.path, "body": comment.body, "line": comment.end_line, "side": "RIGHT"}
    is_range = comment.line != comment.end_line
    return fields | ({"start_line": comment.line, "start_side": "RIGHT"} if is_range else {})


def _comment(data: Any) -> ThreadComment:
    created = unix_time(data.get("submitted_at") or data["created_at"])
    return ThreadComment(data["id"], author(data), data["body"], data["html_url"], created, None)
