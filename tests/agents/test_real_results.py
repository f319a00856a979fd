"""How the real agents' answers and errors become step results."""

import pytest

from tests.agents.machine import only_claude, quick_tools
from tests.rigs.model_script import Answer, Call, Read, Refuse, Say, Shell


def test_read_only_agent_reads_the_diff_cannot_write_and_is_asked_again_for_json(machine, model):
    def prompt(scratch):
        diff = str(scratch / "changes.diff")
        model.on("Review", Read(diff), Shell("echo x > made.txt"), Say("Looks fine to me."))
        return f"Review {diff}"

    model.on("could not be used", Answer({"risk": "low"}))
    attempt = machine.run(
        prompt, read_only=True, output={"risk": "low | high"}, files={"changes.diff": "+a-new-line"}
    )

    assert (attempt.failure, attempt.outputs) == (None, {"risk": "low"})
    assert "+a-new-line" in model.requests[-1].text
    assert machine.git("status", "--porcelain", "--ignored") == ""
    assert any(line.startswith("denied or failed: ") for line in attempt.log)
    assert attempt.spent.tokens == model.tokens
    if machine.tool == "codex":
        asked = model.requests[-1].body["text"]["format"]
        assert (asked["strict"], asked["schema"]["additionalProperties"]) == (True, False)


@quick_tools
def test_two_replies_of_the_wrong_type_fail_with_invalid_output(machine, model):
    model.on("Count", Answer({"n": "three"}))
    attempt = machine.run("Count", output={"n": "number"})

    assert attempt.failure["code"] == "invalid_output"
    assert "number" in attempt.failure["message"]
    assert attempt.spent.tokens == model.tokens
    assert sum(line.startswith("asking again") for line in attempt.log) == 1


def test_rejected_api_key_fails_without_waiting_for_retries(machine, model):
    machine.env |= {"ANTHROPIC_API_KEY": "wrong", "OPENAI_API_KEY": "wrong"}
    attempt = machine.run("Anything")

    assert attempt.failure["code"] == "tool_failed"
    assert "Check the key" in attempt.failure["message"]
    assert 1 <= len(model.requests) <= 3


@quick_tools
def test_model_api_error_is_quoted_and_tokens_are_still_counted(machine, model):
    model.on("Try", Shell("true"), Refuse(400, "the account has no credit"))
    attempt = machine.run("Try")

    assert attempt.failure["code"] == "tool_failed"
    assert "the account has no credit" in attempt.failure["message"]
    assert attempt.spent.tokens == model.tokens == 125


@quick_tools
def test_empty_answer_fails_the_step(machine, model):
    model.on("Speak", Say(""))
    attempt = machine.run("Speak")

    assert attempt.failure["code"] == "tool_failed"
    assert "without an answer" in attempt.failure["message"]


@only_claude
def test_max_turns_stops_claude(machine, model):
    model.on("Loop", Shell("true"))
    attempt = machine.run("Loop", maxTurns=2)

    assert attempt.failure["code"] == "max_turns"
    assert attempt.spent.tokens == model.tokens == 250


@only_claude
def test_correction_prompt_gets_no_turns_beyond_max_turns(machine, model):
    model.on("List", Shell("true"), Say("no list"))
    attempt = machine.run("List", output=["string"], maxTurns=2)

    assert attempt.failure["code"] == "max_turns"
    assert len(model.requests) == 2


@quick_tools
def test_huge_prompt_works_with_an_output_type_that_has_no_schema_option(machine, model):
    model.on("List them", Say('Here:\n```json\n["a", {"b": "é"}]\n```'))
    attempt = machine.run("--help " + "é word " * 30_000 + "List them", output=["json"])

    assert attempt.outputs == ["a", {"b": "é"}]
    assert model.requests[0].text.count("é word") >= 30_000


@pytest.mark.parametrize("tool", ["claude", "opencode"])
def test_subagent_tokens_are_counted(machine, model):
    task = {"description": "Help", "prompt": "Inner job"}
    if machine.tool == "claude":
        call = Call(
            "Agent", {**task, "subagent_type": "general-purpose", "run_in_background": False}
        )
    else:
        call = Call("task", {**task, "subagent_type": "general"})
    model.on("Outer job", call, Say("Outer done."))
    model.on("Inner job", Shell("echo x > inner.txt"), Say("Inner done."))
    attempt = machine.run("Outer job")

    assert attempt.outputs == {"text": "Outer done."}
    assert (machine.cwd / "inner.txt").exists()
    assert attempt.spent.tokens == model.tokens == 500
