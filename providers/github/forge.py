"""Pull requests, comments, accounts and artifacts on GitHub."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from providers.api import RetryPolicy
from providers.errors import ForgeErrorKind, ProviderError
from providers.forge import NOT_A_PERSON, NOT_A_WRITER, Forge
from providers.github import api, queries
from providers.github.payloads import JOB_ACCOUNT, author, pull_request_head
from providers.job import Revision, Thread, env_str
from providers.provider import Env
from providers.records import (
    Access,
    CiArtifact,
    Comment,
    EnvironmentApproval,
    NewPullRequest,
    PullRequest,
    State,
)
from providers.repository import HostedRepository
from providers.triggers import CommentRef, Triggers

if TYPE_CHECKING:
    from providers.posts import ThreadWriter
    from providers.threads import ThreadReader


class GitHubForge(Forge):
    _api: api.GitHubApi

    def __init__(self, repository: HostedRepository, env: Env, token: str, policy: RetryPolicy):
        super().__init__(api.GitHubApi(repository, token, policy))
        self._env = env
        self._root = self._api.root
        self._pulls = f"{self._root}/pulls"

    @cached_property
    def reader(self) -> "ThreadReader":
        from providers.github.reader import GitHubReader

        return GitHubReader(self._api, self._env.get("GITHUB_RUN_ID", ""))

    @cached_property
    def writer(self) -> "ThreadWriter":
        from providers.github.writer import GitHubWriter

        return GitHubWriter(self._api, lambda: {JOB_ACCOUNT, self._login})

    @cached_property
    def triggers(self) -> Triggers:
        from providers.github.triggers import GitHubTriggers

        return GitHubTriggers(self._api)

    def artifacts(self, pipeline: str, name: str) -> list[CiArtifact]:
        path = f"{self._api.run_path(pipeline)}/artifacts"
        # Filter by name on the server: a large matrix has many pages of artifacts.
        query = {"name": name} if name else {}
        listed = self._api.each(api.READ_ARTIFACTS, path, "artifacts", **query)
        named = (d for d in listed if (d["name"] == name if name else d["name"][:6] == "baton-"))
        usable = (d for d in named if not d["expired"] and _is_own(d))
        return sorted(map(_artifact, usable), reverse=True)

    def access(self, login: str) -> Access:
        if login.endswith("[bot]"):
            return Access(login, NOT_A_PERSON.format(login))
        path = f"{self._root}/collaborators/{quote(login, safe='')}/permission"
        data = self._api.find(api.READ_ACCOUNTS, path)
        if data is None:
            self._api.get(api.READ_ACCOUNTS, self._root)  # Raises if the token cannot see it.
        if data is None or data["permission"] not in ("admin", "write"):
            return Access(login, NOT_A_WRITER.format(login, self.repository.path))
        is_person = (data["user"] or {}).get("type") == "User"
        return Access(login, None if is_person else NOT_A_PERSON.format(login))

    def starter(self) -> Access:
        rerun_by = self._env.get("GITHUB_TRIGGERING_ACTOR")
        return self.access(rerun_by or env_str(self._env, "GITHUB_ACTOR"))

    def approvals(self) -> list[EnvironmentApproval]:
        reviews = self._api.get(api.READ_APPROVALS, f"{self._pipeline_path()}/approvals")
        return [_approval(review) for review in reviews if review["state"] == "approved"]

    def pipeline_created(self) -> str | None:
        data = self._api.find(api.READ_APPROVALS, self._pipeline_path())
        return data["created_at"] if data else None

    def pull_request_head(self, number: int) -> Revision:
        return pull_request_head(self._api.get(api.READ_PULL_REQUESTS, f"{self._pulls}/{number}"))

    def _is_ours(self, login: str) -> bool:
        # One job of a run may use the job's own token, and another an App's.
        return login == JOB_ACCOUNT or login == self._login

    @cached_property
    def _login(self) -> str:
        try:
            return str(self._api.get(api.READ_ACCOUNTS, "/user")["login"])
        except ProviderError as error:
            if error.kind is not ForgeErrorKind.NOT_FOR_APPS:
                raise
        # App tokens, including the job's own, can only get their login through GraphQL.
        data = self._api.graphql(api.READ_ACCOUNTS, "query { viewer { login } }")
        return str(data["viewer"]["login"]).removesuffix("[bot]") + "[bot]"

    def _list_pull_requests(self, branch: str | None) -> Iterator[PullRequest]:
        query = {"state": "open", "sort": "created", "direction": "asc"}
        if branch:
            query["head"] = f"{self.repository.path.partition('/')[0]}:{branch}"
        for data in self._api.each(api.READ_PULL_REQUESTS, self._pulls, **query):
            head = pull_request_head(data)
            # GitHub ignores a `head` filter whose owner it does not know, as after a rename.
            if not head.fork and branch in (None, head.ref):
                yield _pull_request(data)

    def _open_targets(self, branch: str) -> Iterator[str]:
        listed = self._api.each(api.READ_PULL_REQUESTS, self._pulls, state="open", base=branch)
        return (data["base"]["ref"] for data in listed)

    def _create_pull_request(self, new_pr: NewPullRequest) -> PullRequest:
        fields = {
            "head": new_pr.branch,
            "base": new_pr.target,
            "title": new_pr.title,
            "body": new_pr.body,
            "draft": new_pr.draft,
        }
        reply = self._api.once(api.OPEN_PULL_REQUEST, "POST", self._pulls, fields)
        return _pull_request(reply.data)

    def _get_pull_request(self, number: int) -> PullRequest:
        return _pull_request(self._api.get(api.READ_PULL_REQUESTS, f"{self._pulls}/{number}"))

    def _get_states(self, numbers: Sequence[int]) -> dict[int, State]:
        owner, _, name = self.repository.path.partition("/")
        query = queries.states(numbers)
        data = self._api.graphql(api.READ_PULL_REQUESTS, query, owner=owner, name=name)
        return {pr["number"]: pr["state"].lower() for pr in data["repository"].values() if pr}

    def _edit_pull_request(self, number: int, title: str, body: str, target: str | None) -> None:
        fields = {"title": title, "body": body} | ({"base": target} if target else {})
        self._api.send(api.EDIT_PULL_REQUEST, "PATCH", f"{self._pulls}/{number}", fields)

    def _add_labels(self, number: int, labels: list[str]) -> None:
        path = f"{self._root}/issues/{number}/labels"
        self._api.send(api.LABEL, "POST", path, {"labels": labels})

    def _list_comments(self, thread: Thread) -> Iterator[Comment]:
        path = self._comments_path(thread)
        return map(_comment, self._api.each(api.READ_COMMENTS[thread.kind], path))

    def _get_comment(self, thread: Thread, comment_id: int) -> Comment | None:
        data = self._api.find(api.READ_COMMENTS[thread.kind], self._comment_path(comment_id))
        here = data and data["issue_url"].endswith(f"/issues/{thread.number}")
        if here:
            return _comment(data)
        return self._get_review_text(thread, comment_id) if thread.kind == "request" else None

    def _get_review_text(self, thread: Thread, comment_id: int) -> Comment | None:
        from providers.github.comments import fetch_comment

        for ref in CommentRef(comment_id, "review_comment"), CommentRef(comment_id, "review"):
            if found := fetch_comment(self._api, thread, ref):
                is_edited = found.edited is not None
                return Comment(comment_id, found.author, found.body, is_edited, found.posted)
        return None

    def _create_comment(self, thread: Thread, body: str) -> Comment:
        permission, path = api.COMMENT[thread.kind], self._comments_path(thread)
        return _comment(self._api.once(permission, "POST", path, {"body": body}).data)

    def _edit_comment(self, thread: Thread, comment_id: int, body: str) -> Comment:
        permission, path = api.COMMENT[thread.kind], self._comment_path(comment_id)
        return _comment(self._api.send(permission, "PATCH", path, {"body": body}))

    def _delete_comment(self, thread: Thread, comment_id: int) -> None:
        self._api.send(api.COMMENT[thread.kind], "DELETE", self._comment_path(comment_id))

    def _stream_artifact(self, artifact: CiArtifact) -> Iterator[bytes]:
        path = f"{self._root}/actions/artifacts/{artifact.id}/zip"
        return self._api.chunks(api.READ_ARTIFACTS, path)

    def _pipeline_path(self) -> str:
        return f"{self._root}/actions/runs/{env_str(self._env, 'GITHUB_RUN_ID')}"

    def _comments_path(self, thread: Thread) -> str:
        return f"{self._root}/issues/{thread.number}/comments"

    def _comment_path(self, comment_id: int) -> str:
        return f"{self._root}/issues/comments/{comment_id}"


def _is_own(artifact: Any) -> bool:
    run = artifact.get("workflow_run") or {}
    home = run.get("repository_id")
    return home is not None and run.get("head_repository_id") == home


def _artifact(data: Any) -> CiArtifact:
    sha256 = (data.get("digest") or "").partition("sha256:")[2] or None
    return CiArtifact(data["id"], data["name"], data["size_in_bytes"], sha256)


def _approval(review: Any) -> EnvironmentApproval:
    environments = tuple(each.get("name", "") for each in review["environments"])
    return EnvironmentApproval(author(review), review["comment"], environments)


def _pull_request(data: Any) -> PullRequest:
    return PullRequest(
        number=data["number"],
        url=data["html_url"],
        branch=data["head"]["ref"],
        author=author(data),
        body=data["body"] or "",
        labels=tuple(label["name"] for label in data["labels"]),
        title=data["title"],
        target=data["base"]["ref"],
        state="merged" if data.get("merged_at") else data["state"],
        fork=pull_request_head(data).fork,
    )


def _comment(data: Any) -> Comment:
    posted, body = data["created_at"], data.get("body") or ""
    return Comment(data["id"], author(data), body, data["updated_at"] != posted, posted)
