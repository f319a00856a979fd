"""Which session a step gets, shown with a tool that only remembers its prompts."""

import asyncio
import json

import pytest

from runner.agents.resume import TRANSCRIPT_LIMIT
from runner.agents.sessions import SavedSession, SessionStore
from runner.language.definition import CustomTool
from tests.agents.desk import Desk

REMEMBER = """
cat >> "$BATON_SESSION_DIR/heard"
python -c 'import json, sys; print(json.dumps({"outputs": sys.stdin.read()}))' \
    < "$BATON_SESSION_DIR/heard" > "$BATON_RESULT"
"""
HANDLE = "a" * 32


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path, "mine")
    desk.custom_tools = dict.fromkeys(("mine", "other"), CustomTool(REMEMBER, (), tokens=False))
    return desk


def test_a_step_takes_a_session_as_the_last_step_left_it(desk):
    first = desk.run("a")
    desk.run("b", step="b", session=first.ref)
    assert desk.run("c", step="c", session=first.ref).outputs == "abc"


def test_steps_at_the_same_time_each_get_a_fork_and_a_retry_reuses_its_own(desk):
    first = desk.run("a")

    async def together():
        return await asyncio.gather(*(desk.attempt(n, step=n, session=first.ref) for n in "bc"))

    assert [fork.outputs for fork in asyncio.run(together())] == ["ab", "ac"]
    assert desk.run("B", step="b", session=first.ref).outputs == "abB"
    assert desk.run("d", step="d", session=first.ref).outputs == "ad"


def test_a_copy_is_reused_until_its_source_moves_on(desk):
    first = desk.run("alpha ")
    copy = {"tool": "other", "step": "review", "session": first.ref}
    made, again = desk.run("beta ", **copy), desk.run("gamma ", **copy)
    assert (made.ref["how"], again.ref["how"]) == ("copied", "resumed")
    assert "alpha" in made.outputs
    assert again.outputs == made.outputs + "gamma "

    desk.run("delta ", session=first.ref)
    later = desk.run("epsilon ", **copy)
    assert (later.ref["how"], "delta" in later.outputs) == ("copied", True)


def test_a_long_conversation_is_cut_from_the_middle(desk):
    first = desk.run(f"START{'x' * TRANSCRIPT_LIMIT}MIDDLE{'y' * TRANSCRIPT_LIMIT}END")
    heard = desk.run("next", tool="other", session=first.ref).outputs
    assert ("START" in heard, "MIDDLE" in heard, "END" in heard) == (True, False, True)
    assert len(heard) < TRANSCRIPT_LIMIT + 1000


def test_parallel_jobs_leave_an_inherited_session_as_it_is(desk):
    first = desk.run("a")
    desk.store = SessionStore(desk.sessions, parallel_jobs=True)
    fork = desk.run("b", step="b", session=first.ref)
    assert desk.run("c", step="c", session=first.ref).outputs == "ac"
    assert desk.run("d", step="d", session=fork.ref).ref["handle"] == fork.ref["handle"]


def stored(**changes):
    return json.dumps({"format": 1, **SavedSession("mine", "s", [], "")._asdict(), **changes})


@pytest.mark.parametrize(
    ("handle", "text", "reason"),
    [
        ("b" * 32, stored(), "neither on this machine nor in the handoff"),
        (f"../sessions/{HANDLE}", stored(), "not saved by Baton"),
        (HANDLE, stored()[:20], "cannot be read"),
        (HANDLE, stored(records=[1]), "damaged"),
        (HANDLE, stored(format=2), "format 2, from a newer Baton"),
        (HANDLE, stored(id="--help"), "not a plain word"),
        (HANDLE, stored(records=[{"path": "../../out", "data": ""}]), "leaves the session's"),
        (HANDLE, stored(records=[{"path": 5}]), "damaged"),
    ],
)
def test_a_session_that_cannot_be_had_is_left_alone_and_the_log_says_why(
    desk, handle, text, reason
):
    desk.sessions.mkdir()
    (desk.sessions / f"{HANDLE}.json").write_text(text)
    attempt = desk.run("a", session={"step": "earlier", "handle": handle})

    assert (attempt.outputs, attempt.ref["how"]) == ("a", "fresh")
    assert reason in attempt.log[0]
    assert (desk.sessions / f"{HANDLE}.json").read_text() == text


@pytest.mark.parametrize("session_id", ["../../x", "--help", ""])
def test_a_stored_id_never_becomes_a_path_or_an_option(desk, tool, session_id):
    desk.store.save(HANDLE, SavedSession(tool, session_id, [{}], ""))
    attempt = desk.run("a", tool=tool, session={"step": "earlier", "handle": HANDLE})
    assert "its id is not" in attempt.log[0]
    assert f"{tool} is not on PATH" in attempt.failure["message"]
