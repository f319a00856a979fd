"""Classifying a forge's error responses."""

import pytest

from providers.api import ApiResponse, RetryPolicy
from providers.errors import ForgeErrorKind as Kind
from providers.github.api import GitHubApi
from providers.gitlab.api import GitLabApi
from providers.repository import from_origin


@pytest.mark.parametrize(
    ("api", "status", "message", "kind"),
    [
        (GitHubApi, 401, "Bad credentials", Kind.UNAUTHORIZED),
        (GitHubApi, 404, "Not Found", Kind.NOT_FOUND),
        (GitHubApi, 422, "A pull request already exists for a:b", Kind.ALREADY_EXISTS),
        (GitHubApi, 403, "Resource not accessible by integration", Kind.NOT_FOR_APPS),
        (GitHubApi, 422, "No commits between main and b", Kind.OTHER),
        (GitLabApi, 409, "Another open merge request already exists", Kind.ALREADY_EXISTS),
        (GitLabApi, 400, {"source_branch": ["does not exist"]}, Kind.UNKNOWN_BRANCH),
        (GitLabApi, 400, {"milestone": ["does not exist"]}, Kind.OTHER),
    ],
)
def test_error_response_is_classified(api, status, message, kind):
    client = api(from_origin("git@github.com:a/b", {}), "", RetryPolicy())  # it makes no call
    assert client.classify(ApiResponse(status, {}, {"message": message}), str(message)) is kind
