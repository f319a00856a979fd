"""Event handling of the built-in agents, with scripted output in place of the real CLIs."""

import json

import pytest

from runner.agents.codex.tool import strict_schema
from runner.agents.opencode.tool import OpenCode
from runner.language.types import json_schema, parse_type
from tests.agents.machine import SECRET, AgentMachine, write_files

INIT = {
    "type": "system",
    "subtype": "init",
    "session_id": "00000000-0000-0000-0000-000000000000",
    "model": "m",
    "claude_code_version": "1",
}
DONE = {"type": "result", "subtype": "success", "is_error": False, "result": "Done."}


def run_scripted(tmp_path, tool, *events, then="", **lease):
    machine = AgentMachine(tmp_path, tool)
    lines = "\n".join(event if isinstance(event, str) else json.dumps(event) for event in events)
    script = f"#!/bin/sh\ncat {tmp_path}/events\n{then}"
    write_files(tmp_path, {"events": lines, f"bin/{tool}": script})
    (tmp_path / "bin" / tool).chmod(0o755)
    machine.env["PATH"] += f":{tmp_path}/bin"
    return machine.run("Go", **lease)


@pytest.mark.parametrize(
    ("name", "event"),
    [
        ("claude", {**DONE, "is_error": True, "result": "It broke"}),
        ("codex", {"type": "turn.failed", "error": {"message": "It broke"}}),
        ("opencode", {"type": "error", "error": {"name": "E", "data": {"message": "It broke"}}}),
    ],
)
def test_error_event_fails_the_step_even_if_the_agent_exits_0(tmp_path, name, event):
    failure = run_scripted(tmp_path, name, event).failure
    assert failure == {"code": "tool_failed", "message": f"{name} failed: It broke."}


def test_agent_without_an_answer_fails_with_its_stderr(tmp_path, tool):
    attempt = run_scripted(tmp_path, tool, then="echo unknown option >&2")
    assert attempt.failure["message"] == f"{tool} ended without an answer. unknown option"
    assert (attempt.spent.tokens, attempt.spent.session) == (None, None)


@pytest.mark.parametrize(("text", "reason"), [("", "stop"), ("Let me look.", "tool-calls")])
def test_opencode_answer_needs_both_text_and_a_stop_reason(tmp_path, text, reason):
    tokens = {"input": 1, "output": 2, "reasoning": 4, "cache": {"read": 8, "write": 16}}
    finish = {"id": "p", "reason": reason, "tokens": tokens, "cost": 0}
    events = [{"type": "text", "part": {"text": text}}, {"type": "step_finish", "part": finish}]
    attempt = run_scripted(tmp_path, "opencode", *events)
    assert "without an answer" in attempt.failure["message"]
    assert attempt.spent.tokens == 23


def test_interactive_agent_that_exits_before_any_reply_fails(tmp_path, tool):
    failure = run_scripted(tmp_path, tool, interactive=True).failure
    assert failure["message"] == f"{tool} was left before the model replied."


def test_sandboxed_interactive_claude_keeps_its_session_out_of_the_shared_home(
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
    assert run_scripted(tmp_path, "claude", *turns, then=save, **lease).outputs == {"text": "Hi"}


def test_number_of_recorded_denials_is_limited(tmp_path):
    denials = [{"tool_use_id": n, "tool_name": "Read", "tool_input": {}} for n in range(500)]
    assert (
        len(run_scripted(tmp_path, "claude", INIT, DONE | {"permission_denials": denials}).denied)
        == 100
    )


def test_nonzero_exit_fails_the_step_even_after_an_answer(tmp_path):
    assert (
        "status 9" in run_scripted(tmp_path, "claude", INIT, DONE, then="exit 9").failure["message"]
    )


def test_malformed_events_are_ignored(tmp_path):
    junk = ["a banner", "[1]", "[" * 100_000, {"type": "assistant", "message": 5}]
    assert run_scripted(tmp_path, "claude", INIT, *junk, DONE).outputs == {"text": "Done."}


def test_log_line_is_masked_before_it_is_truncated(tmp_path):
    text = "x\n" * 115 + SECRET + "y" * 500
    said = {"type": "assistant", "message": {"role": "assistant", "content": text}}
    [line] = run_scripted(tmp_path, "claude", INIT, said, DONE).log
    assert line == "says: " + "x " * 115 + "<REDACTED:…"


def test_masked_thinking_block_is_stored_as_plain_text(tmp_path):
    blocks = [{"type": "thinking", "thinking": text, "signature": "s"} for text in ("Hm", SECRET)]
    records = [
        {"type": "user", "message": {"role": "user", "content": "Go"}},
        {"type": "assistant", "message": {"role": "assistant", "content": blocks}},
    ]
    lines = "".join(json.dumps(record) + "\n" for record in records)
    write_files(tmp_path, {f"projects/p/{INIT['session_id']}.jsonl": lines + '{"cut": "of'})
    run_scripted(
        tmp_path, "claude", INIT, DONE, then=f"mkdir ~/.claude; mv {tmp_path}/projects ~/.claude"
    )

    [stored] = (tmp_path / "sessions").iterdir()
    kept = json.loads(stored.read_text())["records"][-1]["message"]["content"]
    assert kept == [blocks[0], {"type": "text", "text": "<REDACTED:PASSWORD>"}]


def test_strict_schema_closes_every_object_or_returns_none():
    nested = strict_schema(json_schema(parse_type({"tasks": [{"id": "string"}]})))
    assert nested["properties"]["tasks"]["items"]["additionalProperties"] is False
    assert strict_schema(json_schema(parse_type({"tasks": [{"any": "json"}]}))) is None


def test_opencode_database_is_not_polled_before_its_session_starts(tmp_path, monkeypatch):
    had_ended = []
    monkeypatch.setattr(OpenCode, "poll", lambda _: had_ended.append((tmp_path / "end").exists()))
    run_scripted(tmp_path, "opencode", then=f"sleep 1.5; touch {tmp_path}/end")
    assert had_ended and all(had_ended)
