"""The GitLab API transport (python-gitlab), and the role and scope that each call needs."""

import re
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import requests
from gitlab import Gitlab, GitlabError

from providers.api import Api, ApiResponse, Fields, Permission, RetryPolicy, T, parse_response
from providers.errors import ForgeErrorKind, ProviderError
from providers.repository import HostedRepository
from providers.sanitize import sanitize_text


def permission(action: str, scope: str, role: str) -> Permission:
    return Permission(
        action,
        f"Give GITLAB_TOKEN the `{scope}` scope and at least the {role} role in this project "
        "(Settings > Access tokens).",
    )


READ_PULL_REQUESTS = permission("read merge requests", "read_api", "Reporter")
OPEN_PULL_REQUEST = permission("open the merge request", "api", "Developer")
EDIT_PULL_REQUEST = permission("edit the merge request", "api", "Developer")
LABEL = permission("label the merge request", "api", "Developer")
READ_COMMENTS = permission("read comments", "read_api", "Reporter")
COMMENT = permission("comment", "api", "Reporter")
READ_ARTIFACTS = permission("read artifacts", "read_api", "Developer")
READ_ACCOUNTS = permission("look up an account", "read_api", "Reporter")
READ_ISSUES = permission("read issues", "read_api", "Reporter")
READ_LABELS = permission("read labels", "read_api", "Reporter")
READ_PIPELINES = permission("read pipelines", "read_api", "Reporter")
READ_PUSHES = permission("read the project's pushes", "read_api", "Reporter")
OPEN_ISSUE = permission("open the issue", "api", "Reporter")
EDIT_ISSUE = permission("edit the issue", "api", "Reporter")
REACT = permission("react to the comment", "api", "Reporter")
RESOLVE = permission("resolve the thread", "api", "Developer")
CANCEL_PIPELINE = Permission(
    "cancel the pipeline",
    "Give GITLAB_TOKEN the `api` scope, and a role that may merge into the pipeline's branch.",
)
READ_JOB = Permission("ask who started this job", "Leave CI_JOB_TOKEN as the runner sets it.")
START_PIPELINE = Permission(
    "start the next pipeline",
    "This job's user, or else GITLAB_TOKEN with the `api` scope, must be allowed to merge into "
    "the branch baton-events. Run `baton doctor`.",
)

GRAPHQL = "/graphql"
# Rounds of retry pauses, 75 seconds in all. GitLab has taken 37 seconds to see a pushed branch.
_ROUNDS_FOR_A_BRANCH = 5
# Each note's webhook starts a pipeline. GitLab.com refuses an account's 26th in a minute on one
# commit, and disables a webhook after four refusals. The rest is left for other people's events.
NOTES_PER_MINUTE = 15
_NOTE_PATH = re.compile(r"/(discussions|notes(/\d+)?)$")


class GitLabApi(Api):
    token_hint = (
        "Set GITLAB_TOKEN to a valid access token with the `api` scope, for CI_JOB_TOKEN cannot "
        "do this. A protected variable reaches only protected branches."
    )
    hints = {  # noqa: RUF012
        "does not exist": "The branch and its target must both be on origin.",
        "Reference not found": "Run `baton sync --webhook`, which creates the branch.",
        "sufficient permission to run a pipeline": START_PIPELINE.hint,
    }

    def __init__(self, repository: HostedRepository, token: str, retry_policy: RetryPolicy) -> None:
        super().__init__(repository, retry_policy)
        self.has_token = bool(token)
        self._note_times: deque[float] = deque(maxlen=NOTES_PER_MINUTE)
        self._client = self._connect(token)
        # Keep the raw response: the library's exceptions omit the rate limit headers.
        self._client.session.hooks["response"].append(self._record_response)

    def retry_unknown_branch(self, attempt: Callable[[], T]) -> T:
        """Call `attempt`, and retry while GitLab does not yet see a branch that was just pushed."""
        for pause in self.retry_policy.pauses * _ROUNDS_FOR_A_BRANCH:
            try:
                return attempt()
            except ProviderError as error:
                if error.kind is not ForgeErrorKind.UNKNOWN_BRANCH:
                    raise
            self._stopped.wait(pause)
        return attempt()

    def graphql(self, permission: Permission, query: str, **variables: object) -> Any:
        """Return a query's data. GraphQL reports errors in the body of a 200."""
        reply = self.send(permission, "POST", GRAPHQL, {"query": query, "variables": variables})
        if reply.get("errors") or not reply.get("data"):
            said = "; ".join(str(error.get("message")) for error in reply.get("errors") or ())
            reason = " ".join(sanitize_text(said).split())[:400] or "no reason given"
            raise ProviderError(
                f"Could not {permission.action}: GitLab refused the query ({reason})",
                permission.hint,
            )
        return reply["data"]

    def classify(self, reply: ApiResponse, message: str) -> ForgeErrorKind:
        fields = reply.data.get("message") if isinstance(reply.data, dict) else None
        if isinstance(fields, dict) and any(
            "does not exist" in fields.get(name, ()) for name in ("source_branch", "target_branch")
        ):
            return ForgeErrorKind.UNKNOWN_BRANCH
        return super().classify(reply, message)

    def is_rate_limit(self, reply: ApiResponse, message: str) -> bool:
        # This limit has no status or header of its own.
        is_throttled = reply.status == 400 and "Too many pipelines created" in message
        return is_throttled or super().is_rate_limit(reply, message)

    def _connect(self, token: str) -> Gitlab:
        return Gitlab(self.repository.server_url, private_token=token or None, user_agent="baton")

    def _send(self, verb: str, path: str, query: Fields, body: Fields | None) -> ApiResponse:
        if verb in ("POST", "PUT") and _NOTE_PATH.search(path):
            self._pace_note()
        return parse_response(self._request(verb, path, query_data=dict(query), post_data=body))

    def _pace_note(self) -> None:
        times, minute = self._note_times, 60 * self.retry_policy.write_gap
        if len(times) == NOTES_PER_MINUTE and (wait := times[0] + minute - time.monotonic()) > 0:
            self._stopped.wait(wait)
        times.append(time.monotonic())

    def _stream(self, path: str) -> requests.Response:
        return self._request("GET", path, streamed=True)

    def _request(self, verb: str, path: str, **options: Any) -> requests.Response:
        if not self.has_token:
            raise ProviderError("There is no GitLab token", self.token_hint)
        root = self.repository.api_url
        with suppress(GitlabError):
            self._client.http_request(
                verb,
                (root.removesuffix("/v4") if path == GRAPHQL else root) + path,
                timeout=self.retry_policy.timeout,
                obey_rate_limit=False,
                retry_transient_errors=False,
                **options,
            )
        response = self._response
        # A redirect turns a write into a GET, whose success must not count as the write's.
        return response.history[0] if verb != "GET" and response.history else response

    def _record_response(self, response: requests.Response, **_: Any) -> None:
        self._response = response


class JobApi(GitLabApi):
    """A client for the few endpoints that accept CI_JOB_TOKEN."""

    token_hint = READ_JOB.hint

    def trigger(self, root: str, ref: str, inputs: Fields) -> Any:
        """Start a pipeline as this job's user. This endpoint wants the token in the body."""
        fields = {"token": self._client.job_token, "ref": ref, "inputs": inputs}
        return self.send(START_PIPELINE, "POST", f"{root}/trigger/pipeline", fields)

    def _connect(self, token: str) -> Gitlab:
        return Gitlab(self.repository.server_url, job_token=token or None, user_agent="baton")
