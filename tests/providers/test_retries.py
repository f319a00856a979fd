"""Retries and error hints: network failures never cause duplicate pull requests or comments."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from providers.errors import ProviderError
from providers.records import NewPullRequest
from tests.providers.forges import ISSUE, NO_WAIT, client, github_only, gitlab_only
from tests.rigs.forge_server import Reply

pytestmark = pytest.mark.slow

NEW_PR = NewPullRequest("baton/r1/fix", "main", "Fix it", labels=("bot",), key="nightly")


def run_whole_job(server, target, retry_policy=NO_WAIT):
    """Make every kind of call, check the result, and return how many calls it took."""
    for state in (
        server.requests,
        server.comments,
        server.artifacts,
        server.calls,
        server.store_calls,
    ):
        state.clear()
    server.add_artifact("baton", 7, {"run.json": "{}"})
    answer = server.add_comment(42, "writer", "/baton approve")
    forge = client(server, retry_policy)
    assert forge.starter().refusal is None
    assert forge.answer(ISSUE, answer.id).command.verb == "approve"
    forge.download(forge.artifacts("7", "baton")[0], target)
    forge.set_status_comment(ISSUE, "r1", "running")
    assert len(server.comments) == 2
    opened = forge.open_pull_request(NEW_PR)
    forge.set_status_comment(ISSUE, "r1", "done")
    [pr], [_, status] = server.requests, server.comments
    assert (pr.number, pr.labels) == (opened.number, ["bot"])
    assert status.body.endswith("done")
    assert (target / "run.json").read_text() == "{}"
    return len(server.calls) + len(server.store_calls)


@pytest.mark.parametrize("fault", ["lost", "502-after", "cut", "late"])
def test_lost_or_late_response_at_any_call_causes_no_duplicates(server, tmp_path, fault):
    calls = run_whole_job(server, tmp_path / "clean")
    assert calls > 12
    for at in range(calls):
        server.inject(fault, at)
        run_whole_job(server, tmp_path / str(at))


def test_timeout_at_any_call_causes_no_duplicates(server, tmp_path):
    def attempt(at):
        with type(server)() as own:
            own.inject("timeout", at)
            return run_whole_job(own, tmp_path / str(at), NO_WAIT._replace(timeout=1))

    calls = run_whole_job(server, tmp_path / "clean")
    with ThreadPoolExecutor(calls) as pool:
        assert min(pool.map(attempt, range(calls))) > calls


def test_job_succeeds_when_every_call_fails_three_times(server, tmp_path):
    tries = Counter()

    def fault(call):
        tries[key := (call.verb, call.path, str(call.query))] += 1
        if call.path[1:].isdigit():  # The artifact store: a failure here also repeats the API call.
            return None
        return ("429", "502", "lost", None)[(tries[key] - 1) % 4]

    server.fault = fault
    assert run_whole_job(server, tmp_path / "got") > 45


def test_outage_is_reported_after_five_tries(server, forge):
    server.fault = lambda call: "502"
    with pytest.raises(ProviderError, match=r"answered 502.*Try again later"):
        forge.open_pull_request(NEW_PR)
    assert len(server.calls) == 5


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (429, {"Retry-After": "3600"}),
        (403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "99999999999"}),
        (429, {"RateLimit-Remaining": "0", "RateLimit-Reset": "99999999999"}),
    ],
)
def test_long_rate_limit_is_reported_without_waiting(server, forge, status, headers):
    server.fault = lambda call: Reply(status, {"message": "Limit exceeded"}, headers)
    with pytest.raises(ProviderError, match=r"Try again in \d+ seconds"):
        forge.list_run_ids(ISSUE)
    assert len(server.calls) == 1


def test_rate_limit_without_a_reset_time_defaults_to_a_minute(server):
    server.fault = lambda call: Reply(429, {})
    with pytest.raises(ProviderError, match="Try again in 60 seconds"):
        client(server, NO_WAIT._replace(longest_pause=59)).list_run_ids(ISSUE)


def test_short_rate_limit_is_waited_for_until_the_job_stops(server, forge):
    server.fault = lambda call: Reply(429, {}, {"Retry-After": "80"})
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(forge.list_run_ids, ISSUE)
        while not server.calls:
            time.sleep(0.01)
        with pytest.raises(TimeoutError):
            waiting.result(0.1)
        forge.stop()
        assert isinstance(waiting.exception(40), ProviderError)
    assert len(server.calls) == 1


def test_html_page_instead_of_json_hints_at_the_api_url(server, forge):
    server.fault = lambda call: Reply(200, b"<html>Sign in</html>")
    with pytest.raises(ProviderError, match="is the API"):
        forge.find_pull_request("b")


def test_redirect_to_another_host_never_gets_the_token(server, forge):
    artifact = server.add_artifact("page", 7, b"<html>")
    moved = Reply(301, None, {"Location": f"{server.store_url}/{artifact.id}"})
    server.fault = lambda call: moved if call.path.startswith("/api") else None
    with pytest.raises(ProviderError):
        forge.find_pull_request("b")
    assert server.token not in repr(server.store_calls)


@github_only
def test_rate_limit_on_login_lookup_is_not_mistaken_for_an_app_token(server, forge):
    server.add_comment(42, "writer", "<!-- baton:1 run=r1 -->")
    limited = Reply(403, {"message": "API rate limit exceeded"}, {"Retry-After": "3600"})
    server.fault = lambda call: limited if call.path.endswith("/user") else None
    with pytest.raises(ProviderError, match="rate limit"):
        forge.set_status_comment(ISSUE, "r1", "x")
    assert len(server.comments) == 1


@gitlab_only
def test_redirected_write_is_an_error(server, forge):
    server.fault = lambda call: call.verb == "POST" and Reply(301, None, {"Location": call.path})
    with pytest.raises(ProviderError, match=r"301.*has not moved"):
        forge.open_pull_request(NEW_PR)


@pytest.mark.parametrize("token", ["", "expired", "two\nlines"])
def test_missing_or_bad_token_gives_a_hint_and_is_not_quoted(server, token):
    with pytest.raises(ProviderError, match=r"_TOKEN|token alone") as caught:
        client(server, token=token).open_pull_request(NEW_PR)
    assert "lines" not in str(caught.value) and "expired" not in str(caught.value)


def test_token_for_another_repository_is_an_error_not_an_access_refusal(server):
    forge = client(server, GITHUB_REPOSITORY="acme/other", CI_PROJECT_PATH="acme/other")
    with pytest.raises(ProviderError, match=r"404.*Give"):
        forge.access("writer")


def test_missing_branch_error_mentions_origin(server, forge):
    server.has_branch = lambda name: name == "main"
    with pytest.raises(ProviderError, match="origin"):
        forge.open_pull_request(NEW_PR)


@github_only
@pytest.mark.parametrize(
    ("permission", "level", "needed", "act"),
    [
        ("pull-requests", "read", "write", lambda forge: forge.open_pull_request(NEW_PR)),
        ("pull-requests", "none", "read", lambda forge: forge.pull_request_head(1)),
        ("issues", "read", "write", lambda forge: forge.set_status_comment(ISSUE, "r1", "x")),
        ("issues", "none", "read", lambda forge: forge.list_run_ids(ISSUE)),
        ("actions", "none", "read", lambda forge: forge.artifacts("7", "baton")),
        ("actions", "none", "read", lambda forge: forge.approvals()),
    ],
)
def test_github_names_the_missing_permission(server, forge, permission, level, needed, act):
    server.permissions[permission] = level
    with pytest.raises(ProviderError, match=f"not accessible.*`{permission}: {needed}`"):
        act(forge)


@github_only
def test_github_names_the_setting_that_lets_jobs_open_pull_requests(server, forge):
    server.actions_may_open_requests = False
    with pytest.raises(ProviderError, match="Allow GitHub Actions to create and approve"):
        forge.open_pull_request(NEW_PR)


@gitlab_only
def test_gitlab_names_the_missing_scope_and_role(server, forge):
    server.permissions["scope"] = "read_api"
    with pytest.raises(ProviderError, match=r"insufficient_scope.*`api` scope"):
        forge.set_status_comment(ISSUE, "r1", "x")
    server.permissions["scope"], server.accounts[server.login].role = "api", "read"
    with pytest.raises(ProviderError, match=r"403.*Developer role"):
        forge.open_pull_request(NEW_PR)
