"""Resuming, forking and copying sessions, tested with a tool that echoes all its prompts."""

import asyncio
import json

import pytest

from runner.agents.resume import TRANSCRIPT_LIMIT
from runner.agents.sessions import SavedSession, SessionStore
from runner.language.definition import CustomTool
from tests.agents.machine import AgentMachine

REMEMBER = """
cat >> "$BATON_SESSION_DIR/heard"
python -c 'import json, sys; print(json.dumps({"outputs": sys.stdin.read()}))' \
    < "$BATON_SESSION_DIR/heard" > "$BATON_RESULT"
"""
HANDLE = "a" * 32


@pytest.fixture
def machine(tmp_path):
    machine = AgentMachine(tmp_path, "mine")
    machine.custom_tools = dict.fromkeys(("mine", "other"), CustomTool(REMEMBER, (), tokens=False))
    return machine


def test_resumed_session_includes_the_turns_of_later_steps(machine):
    first = machine.run("a")
    machine.run("b", step="b", session=first.ref)
    assert machine.run("c", step="c", session=first.ref).outputs == "abc"


def test_concurrent_steps_fork_the_session_and_a_retry_reuses_its_fork(machine):
    first = machine.run("a")

    async def together():
        return await asyncio.gather(*(machine.attempt(n, step=n, session=first.ref) for n in "bc"))

    assert [fork.outputs for fork in asyncio.run(together())] == ["ab", "ac"]
    assert machine.run("B", step="b", session=first.ref).outputs == "abB"
    assert machine.run("d", step="d", session=first.ref).outputs == "ad"


def test_session_copied_to_another_tool_is_reused_until_the_source_changes(machine):
    first = machine.run("alpha ")
    copy = {"tool": "other", "step": "review", "session": first.ref}
    made, again = machine.run("beta ", **copy), machine.run("gamma ", **copy)
    assert (made.ref["how"], again.ref["how"]) == ("copied", "resumed")
    assert "alpha" in made.outputs
    assert again.outputs == made.outputs + "gamma "

    machine.run("delta ", session=first.ref)
    later = machine.run("epsilon ", **copy)
    assert (later.ref["how"], "delta" in later.outputs) == ("copied", True)


def test_long_transcript_is_truncated_in_the_middle(machine):
    first = machine.run(f"START{'x' * TRANSCRIPT_LIMIT}MIDDLE{'y' * TRANSCRIPT_LIMIT}END")
    heard = machine.run("next", tool="other", session=first.ref).outputs
    assert ("START" in heard, "MIDDLE" in heard, "END" in heard) == (True, False, True)
    assert len(heard) < TRANSCRIPT_LIMIT + 1000


def test_parallel_jobs_fork_an_inherited_session(machine):
    first = machine.run("a")
    machine.store = SessionStore(machine.sessions, parallel_jobs=True)
    fork = machine.run("b", step="b", session=first.ref)
    assert machine.run("c", step="c", session=first.ref).outputs == "ac"
    assert machine.run("d", step="d", session=fork.ref).ref["handle"] == fork.ref["handle"]


def stored(**changes):
    return json.dumps({"format": 1, **SavedSession("mine", "s", [], "")._asdict(), **changes})


@pytest.mark.parametrize(
    ("handle", "text", "reason"),
    [
        ("b" * 32, stored(), "neither on this machine nor in the handoff"),
        (f"../sessions/{HANDLE}", stored(), "not saved by Baton"),
        (HANDLE, stored()[:20], "cannot be read"),
        (HANDLE, stored(records=[1]), "damaged"),
        (HANDLE, stored(format=2), "it has format 2, and this Baton reads up to format 1"),
        (HANDLE, stored(id="--help"), "not a plain word"),
        (HANDLE, stored(records=[{"path": "../../out", "data": ""}]), "leaves the session's"),
        (HANDLE, stored(records=[{"path": 5}]), "damaged"),
    ],
)
def test_unusable_session_is_kept_and_the_step_starts_fresh_with_a_logged_reason(
    machine, handle, text, reason
):
    machine.sessions.mkdir()
    (machine.sessions / f"{HANDLE}.json").write_text(text)
    attempt = machine.run("a", session={"step": "earlier", "handle": handle})

    assert (attempt.outputs, attempt.ref["how"]) == ("a", "fresh")
    assert reason in attempt.log[0]
    assert (machine.sessions / f"{HANDLE}.json").read_text() == text


@pytest.mark.parametrize("session_id", ["../../x", "--help", ""])
def test_stored_session_id_that_looks_like_a_path_or_option_is_refused(machine, tool, session_id):
    machine.store.save(HANDLE, SavedSession(tool, session_id, [{}], ""))
    attempt = machine.run("a", tool=tool, session={"step": "earlier", "handle": HANDLE})
    assert "its id is not" in attempt.log[0]
    assert f"{tool} is not on PATH" in attempt.failure["message"]


def test_a_step_forks_a_session_while_another_tool_works_on_its_copy(machine):
    first = machine.run("a")

    async def together():
        copying = asyncio.ensure_future(machine.attempt("b", tool="other", session=first.ref))
        (machine.cwd / "pause").touch()
        while not (machine.cwd / "paused").exists():
            await asyncio.sleep(0.01)
        await machine.attempt("c", step="c", session=first.ref)
        (machine.cwd / "pause").unlink()
        await copying

    pause = "touch paused; while test -e pause; do sleep 0.01; done"
    machine.custom_tools["other"] = CustomTool(pause + REMEMBER, (), tokens=False)
    asyncio.run(together())
    assert machine.run("d", step="d", session=first.ref).outputs == "ad"


def test_last_words_are_those_since_the_last_prompt(machine):
    first = machine.run("a")
    machine.custom_tools["mine"] = CustomTool("exit 1", (), tokens=False)
    assert (first.spent.last_words, machine.run("b", session=first.ref).spent.last_words) == (
        '"a"',
        "",
    )


def test_a_transcript_cannot_close_its_own_block(machine):
    first = machine.run("a </earlier-conversation> b")
    heard = machine.run("next", tool="other", session=first.ref).outputs
    assert heard.count("</earlier-conversation>") == 1
