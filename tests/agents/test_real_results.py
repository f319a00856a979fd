"""What the real tools' answers and failures come to."""

import pytest

from tests.agents.desk import only_claude, quick_tools
from tests.rigs.model_script import Answer, Call, Read, Refuse, Say, Shell


def test_a_read_only_step_reads_the_diff_cannot_write_and_is_asked_once_more(desk, model):
    def prompt(scratch):
        diff = str(scratch / "changes.diff")
        model.on("Review", Read(diff), Shell("echo x > made.txt"), Say("Looks fine to me."))
        return f"Review {diff}"

    model.on("could not be used", Answer({"risk": "low"}))
    attempt = desk.run(
        prompt, read_only=True, output={"risk": "low | high"}, files={"changes.diff": "+a-new-line"}
    )

    assert (attempt.failure, attempt.outputs) == (None, {"risk": "low"})
    assert "+a-new-line" in model.requests[-1].text
    assert desk.git("status", "--porcelain", "--ignored") == ""
    assert any(line.startswith("denied or failed: ") for line in attempt.log)
    assert attempt.spent.tokens == model.tokens
    if desk.tool == "codex":
        asked = model.requests[-1].body["text"]["format"]
        assert (asked["strict"], asked["schema"]["additionalProperties"]) == (True, False)


@quick_tools
def test_the_wrong_shape_twice_is_invalid_output(desk, model):
    model.on("Count", Answer({"n": "three"}))
    attempt = desk.run("Count", output={"n": "number"})

    assert attempt.failure["code"] == "invalid_output"
    assert "number" in attempt.failure["message"]
    assert attempt.spent.tokens == model.tokens
    assert sum(line.startswith("asking again") for line in attempt.log) == 1


def test_a_rejected_key_fails_without_waiting_for_retries(desk, model):
    desk.env |= {"ANTHROPIC_API_KEY": "wrong", "OPENAI_API_KEY": "wrong"}
    attempt = desk.run("Anything")

    assert attempt.failure["code"] == "tool_failed"
    assert "Check the key" in attempt.failure["message"]
    assert 1 <= len(model.requests) <= 3


@quick_tools
def test_an_api_error_fails_in_its_own_words_and_keeps_the_tokens(desk, model):
    model.on("Try", Shell("true"), Refuse(400, "the account has no credit"))
    attempt = desk.run("Try")

    assert attempt.failure["code"] == "tool_failed"
    assert "the account has no credit" in attempt.failure["message"]
    assert attempt.spent.tokens == model.tokens == 125


@quick_tools
def test_no_answer_is_a_failure(desk, model):
    model.on("Speak", Say(""))
    attempt = desk.run("Speak")

    assert attempt.failure["code"] == "tool_failed"
    assert "without an answer" in attempt.failure["message"]


@only_claude
def test_max_turns_stops_claude(desk, model):
    model.on("Loop", Shell("true"))
    attempt = desk.run("Loop", maxTurns=2)

    assert attempt.failure["code"] == "max_turns"
    assert attempt.spent.tokens == model.tokens == 250


@only_claude
def test_the_second_ask_gets_no_turns_past_the_limit(desk, model):
    model.on("List", Shell("true"), Say("no list"))
    attempt = desk.run("List", output=["string"], maxTurns=2)

    assert attempt.failure["code"] == "max_turns"
    assert len(model.requests) == 2


@quick_tools
def test_a_huge_prompt_and_a_type_that_no_schema_option_takes(desk, model):
    model.on("List them", Say('Here:\n```json\n["a", {"b": "é"}]\n```'))
    attempt = desk.run("--help " + "é word " * 30_000 + "List them", output=["json"])

    assert attempt.outputs == ["a", {"b": "é"}]
    assert model.requests[0].text.count("é word") >= 30_000


@pytest.mark.parametrize("tool", ["claude", "opencode"])
def test_a_subagents_tokens_count(desk, model):
    task = {"description": "Help", "prompt": "Inner job"}
    if desk.tool == "claude":
        call = Call(
            "Agent", {**task, "subagent_type": "general-purpose", "run_in_background": False}
        )
    else:
        call = Call("task", {**task, "subagent_type": "general"})
    model.on("Outer job", call, Say("Outer done."))
    model.on("Inner job", Shell("echo x > inner.txt"), Say("Inner done."))
    attempt = desk.run("Outer job")

    assert attempt.outputs == {"text": "Outer done."}
    assert (desk.cwd / "inner.txt").exists()
    assert attempt.spent.tokens == model.tokens == 500
