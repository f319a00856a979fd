"""The GitHub API transport (PyGithub), its error hints, and the permission for each call."""

import json
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import quote

import requests
from github import Auth, Github
from github.Requester import Requester

from providers.api import Api, ApiResponse, Fields, Permission, RetryPolicy
from providers.errors import ForgeErrorKind, ProviderError
from providers.repository import HostedRepository


def _permission(action: str, permission: str) -> Permission:
    return Permission(
        action,
        f"Add `{permission}` to the job's `permissions`, or give that to the token. "
        "A job for a fork's or Dependabot's pull request can only read.",
    )


def _by_kind(action: str, level: str) -> dict[str, Permission]:
    return {
        "issue": _permission(action.format("issue"), f"issues: {level}"),
        "request": _permission(action.format("pull request"), f"pull-requests: {level}"),
    }


READ_PULL_REQUESTS = _permission("read pull requests", "pull-requests: read")
OPEN_PULL_REQUEST = _permission("open the pull request", "pull-requests: write")
EDIT_PULL_REQUEST = _permission("edit the pull request", "pull-requests: write")
LABEL = _permission("label the pull request", "pull-requests: write")
READ_COMMENTS = {
    "issue": _permission("read comments", "issues: read"),
    "request": READ_PULL_REQUESTS,
}
READ_THREAD = _by_kind("read {}s", "read")
COMMENT = _by_kind("comment on the {}", "write")
REACT = _by_kind("react to the comment on the {}", "write")
CHANGE_LABELS = _by_kind("label the {}", "write")
CLOSE = _by_kind("close the {}", "write")
READ_LABELS = _permission("list labels", "issues: read` or `pull-requests: read")
OPEN_ISSUE = _permission("open the issue", "issues: write")
EDIT_ISSUE = _permission("edit the issue", "issues: write")
REVIEW = _permission("review the pull request", "pull-requests: write")
REPLY = _permission("reply in the review thread", "pull-requests: write")
RESOLVE = _permission("resolve the review thread", "contents: write` and `pull-requests: write")
REQUEST_REVIEWERS = _permission("request reviewers", "pull-requests: write")
READ_COMMITS = _permission("compare commits", "contents: read")
READ_RUN = _permission("read the pipeline", "actions: read")
READ_JOBS = _permission("read the pipeline's jobs and logs", "actions: read")
READ_CHECKS = _permission("read the commit's checks", "checks: read")
READ_STATUSES = _permission("read the commit's statuses", "statuses: read")
DISPATCH = _permission("start a pipeline", "actions: write")
CANCEL_RUN = _permission("cancel the pipeline", "actions: write")
READ_ARTIFACTS = _permission("read artifacts", "actions: read")
READ_APPROVALS = _permission("read who approved the environment", "actions: read")
READ_ACCOUNTS = Permission(
    "look up an account",
    "Give the token this repository, with `Metadata: read` or, if it is classic, the `repo` scope.",
)

# GraphQL reports errors in a 200 response. These are the statuses that REST has for them.
_GRAPHQL_STATUSES = {
    "FORBIDDEN": 403,
    "INSUFFICIENT_SCOPES": 403,
    "NOT_FOUND": 404,
    "RATE_LIMIT": 429,
    "RATE_LIMITED": 429,
    "INTERNAL": 500,
    "SERVICE_UNAVAILABLE": 503,
}
OPTIONAL = "optional_"  # A field with this alias prefix is null if not found, which is no error.


class GitHubApi(Api):
    token_hint = (
        "Give a valid token as `token`, GH_TOKEN or GITHUB_TOKEN. An App's token expires after "
        "one hour, so a longer run goes on in a new job with a new one."
    )
    hints = {  # noqa: RUF012
        "not permitted to create": 'Turn on "Allow GitHub Actions to create and approve pull '
        "requests\" in Settings > Actions > General, or give an App's token as `token`.",
        "Draft pull requests are not supported": "Remove `draft` from `deliver`.",
        "No commits between": "The target already has this branch's commits.",
        "head; invalid": "Push the branch to origin first.",
        "base; invalid": "The target must be a branch that exists on origin.",
        "SAML": "Authorize the token for the organization's single sign-on.",
        "is locked": "Unlock the conversation.",
        "Artifact has expired": "Raise `retention-days`.",
    }

    def __init__(self, repository: HostedRepository, token: str, retry_policy: RetryPolicy) -> None:
        super().__init__(repository, retry_policy)
        self._token = token
        self._requester = self._connect(retry_policy.write_gap)
        self._query_requester = self._connect(None)  # PyGithub takes every POST for a write.
        self.graphql_url = self._requester.graphql_url
        self.root = f"/repos/{quote(repository.path)}"

    @cached_property
    def settings(self) -> Any:
        """The repository, as GitHub describes it."""
        return self.get(READ_ACCOUNTS._replace(action="read the repository"), self.root)

    def run_path(self, pipeline: str) -> str:
        return f"{self.root}/actions/runs/{quote(pipeline, safe='')}"

    def graphql(self, permission: Permission, document: str, **variables: object) -> Any:
        """Run a query or an idempotent mutation, with retries. Errors are raised as for REST."""
        body = {"query": document, "variables": variables}
        return self.send(permission, "POST", self.graphql_url, body)["data"]

    def classify(self, reply: ApiResponse, message: str) -> ForgeErrorKind:
        if "by integration" in message:
            return ForgeErrorKind.NOT_FOR_APPS
        return super().classify(reply, message)

    def _connect(self, write_gap: float | None) -> Requester:
        return Github(
            auth=Auth.Token(self._token) if self._token else None,
            base_url=self.repository.api_url,
            timeout=self.retry_policy.timeout,
            user_agent="baton",
            retry=None,
            seconds_between_requests=None,
            seconds_between_writes=write_gap,
        ).requester

    def _send(self, verb: str, path: str, query: Fields, body: Fields | None) -> ApiResponse:
        is_graphql = path == self.graphql_url
        is_query = is_graphql and body is not None and body["query"].startswith("query")
        requester = self._query_requester if is_query else self._requester
        try:
            status, headers, text = requester.requestJson(
                verb, path, dict(query), self._headers(), body
            )
        except RuntimeError as error:  # PyGithub refuses to follow a redirect to another host.
            raise ProviderError(
                f"{self.repository.api_url} redirects to another address",
                "Set GITHUB_API_URL, or on your own machine GH_HOST, to the server's own address.",
            ) from error
        with suppress(ValueError):
            reply = ApiResponse(status, headers, json.loads(text))
            return _with_graphql_status(reply) if is_graphql and status == 200 else reply
        return ApiResponse(status, headers, None)

    def _stream(self, path: str) -> requests.Response:
        # PyGithub refuses the redirect to the artifact store. requests follows it, minus the token.
        def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
            request.headers["Authorization"] = f"Bearer {self._token}"
            return request

        return requests.get(
            self.repository.api_url + path,
            headers=self._headers(),
            auth=authorize,
            timeout=self.retry_policy.timeout,
            stream=True,
        )

    def _headers(self) -> dict[str, str]:
        if not self._token:
            raise ProviderError("There is no GitHub token", self.token_hint)
        return {"Accept": "application/vnd.github+json"}


def _with_graphql_status(reply: ApiResponse) -> ApiResponse:
    body = reply.data if isinstance(reply.data, dict) else {}
    errors = [each for each in body.get("errors") or () if not _is_missing_optional(each)]
    if body.get("data") and not errors:
        return reply
    error = (errors or [{}])[0]
    # A query that timed out has neither a type nor, as an invalid one has, extensions.
    usual = 422 if "type" in error or "extensions" in error else 502
    status = _GRAPHQL_STATUSES.get(error.get("type", ""), usual)
    return ApiResponse(status, reply.headers, {"message": error.get("message")})


def _is_missing_optional(error: Fields) -> bool:
    field = (error.get("path") or [""])[-1]
    return error.get("type") == "NOT_FOUND" and str(field).startswith(OPTIONAL)
