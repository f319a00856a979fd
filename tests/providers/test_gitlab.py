"""Where GitLab's API is less obliging than it looks."""

import pytest

from providers.api import RetryPolicy
from providers.errors import ProviderError
from providers.records import NewPullRequest
from tests.providers.forges import ISSUE, client, gitlab_only
from tests.rigs.forge_server import Reply

pytestmark = gitlab_only

PROPOSAL = NewPullRequest("baton/r1/a", "main", "A change")


@pytest.fixture
def patient(server, monkeypatch):
    """A client with the real pauses, which only move the server's clock."""
    forge, pauses = client(server, RetryPolicy()), []
    monkeypatch.setattr(forge._api._stopped, "wait", pauses.append)
    server.clock = lambda: sum(pauses)
    return forge


@pytest.mark.parametrize("lag", [0, 37, 60])
def test_a_request_is_opened_once_gitlab_has_learnt_of_its_branch(server, patient, lag):
    server.branch_lag = lag
    assert patient.open_pull_request(PROPOSAL).branch == PROPOSAL.branch
    assert len(server.requests) == 1
    assert lag <= server.clock() <= lag + 8


def test_a_branch_that_never_comes_is_given_up(server, patient):
    server.has_branch = lambda name: False
    with pytest.raises(ProviderError, match=r"does not exist.*must both be on origin"):
        patient.open_pull_request(PROPOSAL)
    assert server.clock() == 75


def test_another_refusal_is_not_waited_for(server, patient):
    refusal = Reply(400, {"message": {"title": ["does not exist"]}})
    server.fault = lambda call: refusal if call.verb == "POST" else None
    with pytest.raises(ProviderError):
        patient.open_pull_request(PROPOSAL)
    assert server.clock() == 0


def test_a_stop_ends_the_wait_for_a_branch(server):
    forge = client(server, RetryPolicy(pauses=(600,)))
    server.fault = lambda call: forge.stop() if call.verb == "POST" else None
    with pytest.raises(ProviderError, match="stopping"):
        forge.open_pull_request(PROPOSAL)


@pytest.mark.parametrize("edits", [0, 1])
def test_a_reaction_is_no_edit_and_hides_none(server, forge, edits):
    note = server.add_comment(42, "writer", "/baton approve", edits=edits)
    server.reactions.add(note.id)
    answer = forge.answer(ISSUE, note.id)
    assert (bool(answer.command), "edited" in (answer.refusal or "")) == (not edits, bool(edits))


@pytest.mark.parametrize(
    "reply",
    [
        Reply(404, {"message": "Not Found"}),
        Reply(200, {"data": {"note": None}}),
        Reply(200, {"data": {"note": {"lastEditedBy": None}}, "errors": [{"message": "No"}]}),
    ],
)
def test_a_changed_note_counts_as_edited_where_graphql_does_not_tell(server, forge, reply):
    note = server.add_comment(42, "writer", "/baton approve")
    server.reactions.add(note.id)
    server.fault = lambda call: reply if call.path == "/api/graphql" else None
    assert "has been edited" in forge.answer(ISSUE, note.id).refusal


def test_a_personal_tokens_owner_may_answer_but_nothing_that_baton_posts_does(server, forge):
    server.use_personal_token()
    own = server.add_comment(42, "writer", "/baton approve")
    status = forge.set_status(ISSUE, "r1", "/baton approve")
    forge.reply(ISSUE, "1", "/baton approve")
    assert {note.author for note in server.comments} == {"writer"}
    answers = [bool(forge.answer(ISSUE, note.id).command) for note in server.comments]
    assert answers == [True, False, False]
    assert forge.set_status(ISSUE, "r1", "Done.").id == status.id
    assert own.body == "/baton approve"


def test_a_personal_tokens_owner_keeps_their_own_requests(server, forge):
    server.use_personal_token()
    theirs = server.add_request("by-hand", author="writer", body="Mine")
    assert forge.open_pull_request(PROPOSAL._replace(key="k")).number != theirs.number
    assert (theirs.body, theirs.labels) == ("Mine", [])
