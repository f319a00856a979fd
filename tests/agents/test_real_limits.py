"""How the real agents show their providers' errors, and which of those are a quota."""

import socket
import time

import pytest

from runner.agents import builtin
from tests.agents.machine import only_claude, quick_tools
from tests.rigs.model_script import Refuse, Say, Shell

HOUR = 3600
RATE_LIMIT = Refuse(429, "Slow down", {"type": "rate_limit_error"}, {"retry-after": HOUR})
NO_CREDIT = {
    "claude": Refuse(400, "Your credit balance is too low", {"type": "invalid_request_error"}),
    "codex": Refuse(429, "Pay", {"type": "insufficient_quota", "code": "insufficient_quota"}),
}


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(builtin, "RETRY_SECONDS", 0.1)
    monkeypatch.setattr(builtin, "FIRST_CONTACT_SECONDS", 0.1)


@quick_tools
def test_attempt_that_got_nowhere_leaves_the_session_as_it_was(machine, model):
    model.on("First", Say("Done."))
    model.on("Second", RATE_LIMIT)
    session = machine.run("First").ref
    before = machine.stored()
    attempt = machine.run("Second", session=session)

    assert attempt.failure["code"] == "quota"
    assert HOUR <= attempt.failure["retry_after"] <= HOUR * 1.25
    assert (attempt.spent.session, machine.stored()) == (None, before)


@quick_tools
def test_exhausted_credit_is_a_limit_with_no_end(machine, model, tool):
    model.on("Work", NO_CREDIT[tool])
    failure = machine.run("Work").failure
    assert (failure["code"], "retry_after" in failure) == ("quota", False)


@pytest.mark.parametrize("tool", ["codex"])
def test_rate_limit_that_codex_does_not_retry_is_a_limit(machine, model):
    model.on("Work", Refuse(429))
    assert machine.run("Work").failure["code"] == "quota"


@only_claude
def test_monthly_spend_limit_lasts_until_the_date_in_its_message(machine, model):
    day = time.strftime("%Y-%m-%d", time.gmtime(time.time() + 72 * HOUR))
    text = f"specified API usage limits. You will regain access on {day} at 00:00 UTC."
    model.on("Work", Refuse(400, f"You have reached your {text}"))
    assert 47 * HOUR < machine.run("Work").failure["retry_after"] <= 72 * HOUR


@quick_tools
def test_outage_ends_the_tools_own_retries(machine, model, impatient):
    model.on("Work", Shell("true"), Refuse(529, "Overloaded", {"type": "overloaded_error"}))
    attempt = machine.run("Work")

    assert (attempt.failure["code"], "met an outage" in attempt.failure["message"]) == (
        "quota",
        True,
    )
    assert attempt.spent.session
    assert "turn_aborted>" not in machine.stored()


def test_url_where_nothing_has_ever_answered_fails_the_step(machine, impatient):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        machine.env |= dict.fromkeys(("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"), f"http://{address}")
        failure = machine.run("Work").failure

    assert failure["code"] == "tool_failed"
    assert f"{address}. Check its base URL" in failure["message"]


@quick_tools
def test_connection_lost_after_a_reply_is_an_outage(machine, model, impatient):
    def goes_down(attempt):
        if attempt.counts and model.socket.fileno() != -1:
            model.shutdown()
            model.server_close()

    model.on("Work", Shell("sleep 1"), Shell("sleep 1"))
    assert machine.run("Work", stop_when=goes_down).failure["code"] == "quota"


@quick_tools
def test_limit_that_the_agent_only_prints_does_not_count(machine, model):
    log = 'Request completed method=POST url=x/responses status=429 headers={"retry-after": "999"}'
    said = f"API Error: 429 You've hit your usage limit\n0 DEBUG codex_http_client::client: {log}"
    (machine.cwd / "said").write_text(said)
    model.on("Work", Shell("cat said; cat said >&2; false"), Say(said))
    assert machine.run("Work").outputs == {"text": said}


@quick_tools
def test_bad_request_is_no_quota(machine, model):
    model.on("Work", Refuse(400, "prompt is too long", {"type": "invalid_request_error"}))
    assert machine.run("Work").failure["code"] == "tool_failed"


@quick_tools
def test_session_moves_to_another_model_and_back_to_the_tools_own(machine, model, tool):
    other = {"claude": "claude-haiku-4-5", "codex": "gpt-5.5"}[tool]
    model.on("Work", Shell("true"), RATE_LIMIT)
    model.on("Go on with your task", Shell("true"), RATE_LIMIT)
    first = machine.run("Work", model=None)
    own = model.requests[0].body["model"]

    model.refusals = {own: RATE_LIMIT}
    second = machine.run("Work", model=other, session=first.ref, continues="session")
    assert second.spent.tokens

    model.refusals = {other: RATE_LIMIT}
    model.on("Go on with your task", Say("Done."))
    third = machine.run("Work", model=None, session=second.ref, continues="session")
    assert (third.outputs, model.requests[-1].body["model"]) == ({"text": "Done."}, own)
