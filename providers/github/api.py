"""The GitHub API transport (PyGithub), its error hints, and the permission for each call."""

import json
from contextlib import suppress

import requests
from github import Auth, Github

from providers.api import Api, ApiResponse, Fields, Permission, RetryPolicy
from providers.errors import ForgeErrorKind, ProviderError
from providers.repository import HostedRepository


def _permission(action: str, permission: str) -> Permission:
    return Permission(
        action,
        f"Add `{permission}` to the job's `permissions`, or give that to the token. "
        "A job for a fork's or Dependabot's pull request can only read.",
    )


READ_PULL_REQUESTS = _permission("read pull requests", "pull-requests: read")
OPEN_PULL_REQUEST = _permission("open the pull request", "pull-requests: write")
EDIT_PULL_REQUEST = _permission("edit the pull request", "pull-requests: write")
LABEL = _permission("label the pull request", "pull-requests: write")
READ_COMMENTS = {
    "issue": _permission("read comments", "issues: read"),
    "request": READ_PULL_REQUESTS,
}
COMMENT = {
    "issue": _permission("comment on the issue", "issues: write"),
    "request": _permission("comment on the pull request", "pull-requests: write"),
}
READ_ARTIFACTS = _permission("read artifacts", "actions: read")
READ_APPROVALS = _permission("read who approved the environment", "actions: read")
READ_ACCOUNTS = Permission(
    "look up an account",
    "Give the token this repository, with `Metadata: read` or, if it is classic, the `repo` scope.",
)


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
        self._requester = Github(
            auth=Auth.Token(token) if token else None,
            base_url=repository.api_url,
            timeout=retry_policy.timeout,
            user_agent="baton",
            retry=None,
            seconds_between_requests=None,
            seconds_between_writes=retry_policy.write_gap,
        ).requester
        self.graphql_url = self._requester.graphql_url

    def classify(self, reply: ApiResponse, message: str) -> ForgeErrorKind:
        if "by integration" in message:
            return ForgeErrorKind.NOT_FOR_APPS
        return super().classify(reply, message)

    def _send(self, verb: str, path: str, query: Fields, body: Fields | None) -> ApiResponse:
        try:
            status, headers, text = self._requester.requestJson(
                verb, path, dict(query), self._headers(), body
            )
        except RuntimeError as error:  # PyGithub refuses to follow a redirect to another host.
            raise ProviderError(
                f"{self.repository.api_url} redirects to another address",
                "Set GITHUB_API_URL, or on your own machine GH_HOST, to the server's own address.",
            ) from error
        with suppress(ValueError):
            return ApiResponse(status, headers, json.loads(text))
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
