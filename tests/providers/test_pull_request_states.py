"""Asking either forge what became of many pull requests."""

import pytest

from providers.errors import ForgeErrorKind, ProviderError
from tests.providers.forges import client, make_read_only


def test_a_hundred_pull_requests_take_one_call(server, forge):
    make_read_only(server)
    expected = {}
    for number in range(1, 251):
        state = expected[number] = ("open", "merged", "closed")[number % 3]
        server.add_request(f"b{number}", number, open=state == "open", merged=state == "merged")
    server.add_request("not-asked-about", 300)
    assert dict(forge.pull_request_states(list(expected))) == expected
    assert len(server.calls) == 3
    assert not list(forge.pull_request_states([])) and len(server.calls) == 3


def test_one_that_is_gone_does_not_hide_the_others(server, forge):
    server.add_request("kept", 1, open=False, merged=True)
    server.delete(server.add_request("deleted", 2))
    server.add_issue(number=3)
    assert dict(forge.pull_request_states([1, 2, 3, 4])) == {1: "merged"}


def test_a_repository_that_the_token_cannot_see_is_an_error(server, forge):
    server.path = "some/other"
    with pytest.raises(ProviderError, match=r"Could not read (pull|merge) requests") as raised:
        list(forge.pull_request_states([1]))
    assert raised.value.kind is ForgeErrorKind.NOT_FOUND


def test_a_wrong_token_is_an_error(server):
    with pytest.raises(ProviderError) as raised:
        list(client(server, token="wrong").pull_request_states([1]))
    assert raised.value.kind is ForgeErrorKind.UNAUTHORIZED
