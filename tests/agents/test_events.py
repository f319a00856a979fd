"""Endings that the real tools cannot be made to give at will, played by a script."""

import json

import pytest

from runner.agents.json_output import strict_schema
from runner.agents.opencode.tool import OpenCode
from runner.language.types import json_schema, parse_type
from tests.agents.desk import SECRET, Desk, write_files

INIT = {
    "type": "system",
    "subtype": "init",
    "session_id": "00000000-0000-0000-0000-000000000000",
    "model": "m",
    "claude_code_version": "1",
}
DONE = {"type": "result", "subtype": "success", "is_error": False, "result": "Done."}


def play(tmp_path, tool, *events, then="", **lease):
    desk = Desk(tmp_path, tool)
    lines = "\n".join(event if isinstance(event, str) else json.dumps(event) for event in events)
    script = f"#!/bin/sh\ncat {tmp_path}/events\n{then}"
    write_files(tmp_path, {"events": lines, f"bin/{tool}": script})
    (tmp_path / "bin" / tool).chmod(0o755)
    desk.env["PATH"] += f":{tmp_path}/bin"
    return desk.run("Go", **lease)


@pytest.mark.parametrize(
    ("name", "event"),
    [
        ("claude", {**DONE, "is_error": True, "result": "It broke"}),
        ("codex", {"type": "turn.failed", "error": {"message": "It broke"}}),
        ("opencode", {"type": "error", "error": {"name": "E", "data": {"message": "It broke"}}}),
    ],
)
def test_an_error_fails_the_step_though_the_tool_exits_0(tmp_path, name, event):
    failure = play(tmp_path, name, event).failure
    assert failure == {"code": "tool_failed", "message": f"{name} failed: It broke."}


def test_silence_fails_with_what_the_tool_wrote_to_standard_error(tmp_path, tool):
    attempt = play(tmp_path, tool, then="echo unknown option >&2")
    assert attempt.failure["message"] == f"{tool} ended without an answer. unknown option"
    assert (attempt.spent.tokens, attempt.spent.session) == (None, None)


@pytest.mark.parametrize(("text", "reason"), [("", "stop"), ("Let me look.", "tool-calls")])
def test_opencode_has_answered_only_with_text_and_a_stop(tmp_path, text, reason):
    tokens = {"input": 1, "output": 2, "reasoning": 4, "cache": {"read": 8, "write": 16}}
    finish = {"id": "p", "reason": reason, "tokens": tokens, "cost": 0}
    events = [{"type": "text", "part": {"text": text}}, {"type": "step_finish", "part": finish}]
    attempt = play(tmp_path, "opencode", *events)
    assert "without an answer" in attempt.failure["message"]
    assert attempt.spent.tokens == 23


def test_an_interactive_tool_that_is_left_before_any_reply_fails(tmp_path, tool):
    failure = play(tmp_path, tool, interactive=True).failure
    assert failure["message"] == f"{tool} was left before the model replied."


def test_an_interactive_claude_in_a_sandbox_keeps_its_session_out_of_the_shared_home(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    said = {"content": [{"type": "text", "text": "Hi"}]}
    turns = [{"type": role, "message": {"role": role, **said}} for role in ("user", "assistant")]
    save = f"""
        for word; do case $word in --session-id=*) id=${{word#*=}};; esac; done
        mkdir -p "${{CLAUDE_CONFIG_DIR:?}}/projects/p"
        cp {tmp_path}/events "$CLAUDE_CONFIG_DIR/projects/p/$id.jsonl"
    """
    lease = {"interactive": True, "confine": {"isolation": "sandbox"}}
    assert play(tmp_path, "claude", *turns, then=save, **lease).outputs == {"text": "Hi"}


def test_denied_calls_are_bounded_in_number(tmp_path):
    denials = [{"tool_use_id": n, "tool_name": "Read", "tool_input": {}} for n in range(500)]
    assert len(play(tmp_path, "claude", INIT, DONE | {"permission_denials": denials}).denied) == 100


def test_an_answer_does_not_excuse_a_crash(tmp_path):
    assert "status 9" in play(tmp_path, "claude", INIT, DONE, then="exit 9").failure["message"]


def test_junk_among_the_events_does_no_harm(tmp_path):
    junk = ["a banner", "[1]", "[" * 100_000, {"type": "assistant", "message": 5}]
    assert play(tmp_path, "claude", INIT, *junk, DONE).outputs == {"text": "Done."}


def test_a_log_line_is_masked_before_it_is_cut(tmp_path):
    text = "x\n" * 115 + SECRET + "y" * 500
    said = {"type": "assistant", "message": {"role": "assistant", "content": text}}
    [line] = play(tmp_path, "claude", INIT, said, DONE).log
    assert line == "says: " + "x " * 115 + "<REDACTED:…"


def test_thinking_that_was_masked_loses_its_signature(tmp_path):
    blocks = [{"type": "thinking", "thinking": text, "signature": "s"} for text in ("Hm", SECRET)]
    records = [
        {"type": "user", "message": {"role": "user", "content": "Go"}},
        {"type": "assistant", "message": {"role": "assistant", "content": blocks}},
    ]
    lines = "".join(json.dumps(record) + "\n" for record in records)
    write_files(tmp_path, {f"projects/p/{INIT['session_id']}.jsonl": lines + '{"cut": "of'})
    play(tmp_path, "claude", INIT, DONE, then=f"mkdir ~/.claude; mv {tmp_path}/projects ~/.claude")

    [stored] = (tmp_path / "sessions").iterdir()
    kept = json.loads(stored.read_text())["records"][-1]["message"]["content"]
    assert kept == [blocks[0], {"type": "text", "text": "<REDACTED:PASSWORD>"}]


def test_a_strict_schema_closes_every_object_or_is_not_offered():
    nested = strict_schema(json_schema(parse_type({"tasks": [{"id": "string"}]})))
    assert nested["properties"]["tasks"]["items"]["additionalProperties"] is False
    assert strict_schema(json_schema(parse_type({"tasks": [{"any": "json"}]}))) is None


def test_a_tool_s_database_is_not_opened_while_it_may_be_making_it(tmp_path, monkeypatch):
    had_ended = []
    monkeypatch.setattr(OpenCode, "poll", lambda _: had_ended.append((tmp_path / "end").exists()))
    play(tmp_path, "opencode", then=f"sleep 1.5; touch {tmp_path}/end")
    assert had_ended and all(had_ended)
