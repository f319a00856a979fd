"""Read GitHub's issues, pull requests, reviews, checks and logs."""

import heapq
import io
import re
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any
from urllib.parse import quote

from providers.api import Permission
from providers.errors import ProviderError
from providers.github import api, feedback, issues, queries
from providers.github.checks import CommitChecks
from providers.github.comments import is_shown, shown_comments
from providers.github.payloads import GHOST, dig, optional_time, pull_request_head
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
from providers.times import unix_time

# A job's token has 1,000 requests an hour. Accounts past these limits do not count as writers.
FEW_ACCOUNTS = 20  # Up to this many are looked up one by one.
MAX_LOOKUPS = 100  # The same, for a token that may not list the collaborators.
MAX_COLLABORATORS = 5000

MAX_LINE_CHARACTERS = 1 << 16
_LOG_PREFIX = re.compile(r"\ufeff?(?:\d{4}-\d\d-\d\dT[\d:.]+Z ?)?(?:##\[(\w+)\])?")
_LOG_LEVELS = {"error": "Error: ", "warning": "Warning: ", "notice": "Notice: "}


class GitHubReader(ThreadReader):
    def __init__(self, client: api.GitHubApi, own_pipeline: str) -> None:
        self._api = client
        self._checks = CommitChecks(client, own_pipeline)
        self._is_writer: dict[str, bool] = {}
        self._collaborators: set[str] | None = None

    def find(self, number: int) -> list[Thread]:
        try:
            return [issues.thread_info(issues.fetch_issue(self._api, number)).thread]
        except ProviderError as error:
            if error.status in issues.GONE:
                return [Thread("issue", number)]  # `info` then says what became of it.
            if error.status == 404:
                return []
            raise

    def info(self, thread: Thread) -> ThreadInfo:
        if thread.kind == "request":
            return issues.thread_info(self._pull_request(thread.number))
        info = issues.thread_info(issues.fetch_issue(self._api, thread.number))
        if info.thread != thread:
            reason = f"#{thread.number} is a pull request, not an issue"
            raise issues.missing(reason, "Check the number.")
        return info

    def edits(self, thread: Thread) -> ThreadEdits:
        permission, document = api.READ_THREAD[thread.kind], queries.EDITS[thread.kind]
        data = self._api.graphql(permission, document, **self._where(thread.number))
        found = data["repository"]["thread"]
        renamed = (unix_time(node["createdAt"]) for node in found["renames"]["nodes"])
        return ThreadEdits(max(renamed, default=None), optional_time(found["lastEditedAt"]))

    def comments(self, thread: Thread) -> Iterator[ThreadComment]:
        permission, where = api.READ_COMMENTS[thread.kind], self._where(thread.number)
        reviews = []
        if thread.kind == "request":
            listed = self._nodes(permission, queries.REVIEWS, where)
            # They are listed in the order in which they were begun.
            reviews = sorted(
                shown_comments(r for r in listed if r["submittedAt"] and r["body"]), key=_age
            )
        comments = shown_comments(self._nodes(permission, queries.COMMENTS[thread.kind], where))
        yield from heapq.merge(comments, reviews, key=_age)

    def review_threads(self, number: int) -> Iterator[ReviewThread]:
        for node, nodes in self._review_threads(number):
            is_on_new_line = (node["subjectType"], node["diffSide"]) == ("LINE", "RIGHT")
            line = node["line"] if is_on_new_line and not node["isOutdated"] else None
            comments = tuple(shown_comments(nodes))
            yield ReviewThread(node["id"], node["path"], line, node["isResolved"], comments)

    def refs(self, number: int) -> PullRequestRefs:
        data = self._pull_request(number)
        head, base = pull_request_head(data), data["base"]
        merge_base = self._merge_base(base["sha"], head.commit)
        is_draft = bool(data.get("draft"))
        return PullRequestRefs(head, f"refs/pull/{number}/head", base["ref"], merge_base, is_draft)

    def search(self, query: ThreadQuery) -> Iterator[ThreadInfo]:
        return issues.search(self._api, query)

    def writers(self, logins: set[str]) -> set[str]:
        people = {login for login in logins if login != GHOST and not login.endswith("[bot]")}
        unknown = sorted(people - self._is_writer.keys())
        if len(unknown) > FEW_ACCOUNTS and self._collaborators is None:
            self._collaborators = self._list_writers()
        if self._collaborators is not None:
            self._is_writer |= {login: login.casefold() in self._collaborators for login in unknown}
        else:
            self._is_writer |= {login: self._may_write(login) for login in unknown[:MAX_LOOKUPS]}
        return {login for login in people if self._is_writer.get(login)}

    def failed_jobs(self, pipeline: str) -> Iterator[FailedJob]:
        return self._checks.failed_jobs(pipeline)

    def checks(self, number: int, commit: str) -> Checks:
        return self._checks.read(number, commit)

    def feedback(self, thread: Thread) -> Iterator[Feedback]:
        permission, where = api.READ_COMMENTS[thread.kind], self._where(thread.number)
        comments = self._nodes(permission, queries.COMMENTS[thread.kind], where)
        found = list(feedback.in_conversation(comments))
        if thread.kind == "request":
            found += feedback.in_reviews(self._nodes(permission, queries.REVIEWS, where))
            for node, replies in self._review_threads(thread.number):
                found += feedback.in_review_thread(node, replies)
        yield from sorted(found, key=lambda each: (each.at, each.comment.id))

    def job_log(self, job: FailedJob) -> Iterator[str]:
        if report := self._checks.report(job):
            yield from report
            return
        # A download that breaks is started again, so no line is given out before it is complete.
        with tempfile.TemporaryFile() as file:

            def download() -> None:
                file.seek(0)
                file.truncate()
                path = f"{self._api.root}/actions/jobs/{quote(job.id, safe='')}/logs"
                file.writelines(self._api.chunks(api.READ_JOBS, path))

            try:
                self._api.retrying(download)
            except ProviderError as error:
                if error.status != 410:
                    raise
                reason = f"The log of {job.name} has expired or was deleted"
                raise issues.missing(reason, "Run that job again.", 410) from error
            file.seek(0)
            text = io.TextIOWrapper(file, "utf-8", "replace", newline="\n")
            yield from _log_lines(iter(lambda: text.readline(MAX_LINE_CHARACTERS), ""))

    def _review_threads(self, number: int) -> Iterator[tuple[Any, Iterator[Any]]]:
        """Yield the node of each thread, with those of its comments."""
        permission = api.READ_PULL_REQUESTS
        for node in self._nodes(permission, queries.REVIEW_THREADS, self._where(number)):
            first, page = node["comments"]["nodes"], node["comments"]["pageInfo"]
            # Without its first comment, a thread would seem to be its second author's.
            if not first or not is_shown(first[0]):
                continue
            where = {"id": node["id"], "after": page["endCursor"]}
            rest = self._nodes(permission, queries.REPLIES, where) if page["hasNextPage"] else ()
            yield node, chain(first, rest)

    def _pull_request(self, number: int) -> Any:
        data = self._api.find(api.READ_PULL_REQUESTS, f"{self._api.root}/pulls/{number}")
        if data is None:
            reason = f"Pull request #{number} does not exist, or the token cannot see it"
            raise issues.missing(reason, f"Check the number. {api.READ_PULL_REQUESTS.hint}")
        return data

    def _merge_base(self, base: str, head: str) -> str | None:
        path = f"{self._api.root}/compare/{base}...{head}"
        try:
            # Only the first page has the changed files, which can be large.
            reply = self._api.once(api.READ_COMMITS, "GET", path, None, per_page=1, page=2)
        except ProviderError:
            return None  # Git can find it too.
        return str(reply.data["merge_base_commit"]["sha"])

    def _where(self, number: int) -> dict[str, object]:
        owner, _, name = self._api.repository.path.partition("/")
        return {"owner": owner, "name": name, "number": number}

    def _nodes(
        self, permission: Permission, document: str, variables: dict[str, object]
    ) -> Iterator[Any]:
        while True:
            data = self._api.graphql(permission, document, **variables)
            page = data.get("repository", data)["thread"]["page"]
            yield from filter(None, page["nodes"])
            if not page["pageInfo"]["hasNextPage"]:
                return
            variables = variables | {"after": page["pageInfo"]["endCursor"]}

    def _may_write(self, login: str) -> bool:
        path = f"{self._api.root}/collaborators/{quote(login, safe='')}/permission"
        data = self._api.find(api.READ_ACCOUNTS, path)
        return dig(data, "permission") in ("admin", "write") and dig(data, "user", "type") == "User"

    def _list_writers(self) -> set[str] | None:
        path = f"{self._api.root}/collaborators"
        listed = self._api.each(api.READ_ACCOUNTS, path, permission="push")
        try:
            return {
                user["login"].casefold()
                for user in islice(listed, MAX_COLLABORATORS)
                if user["type"] == "User" and dig(user, "permissions", "push")
            }
        except ProviderError as error:
            if error.status in (403, 404):
                return None
            raise


def _age(comment: ThreadComment) -> float:
    return comment.created


def _log_lines(lines: Iterable[str]) -> Iterator[str]:
    for line in lines:
        prefix = _LOG_PREFIX.match(line)
        assert prefix
        if prefix[1] != "endgroup":
            yield _LOG_LEVELS.get(prefix[1], "") + line[prefix.end() :].rstrip("\r\n")
