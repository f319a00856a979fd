"""Custom tools that speak ACP."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from runner.agents.acp import tool as acp_tool
from runner.agents.acp.usage import turn_counts
from runner.agents.prices import Counts
from runner.language.definition import CustomTool
from tests.agents.machine import SECRET, AgentMachine
from tests.rigs.baton import Baton
from tests.rigs.model_script import Say, Shell

TOY = Path(__file__).with_name("toy_acp.py")


class Toy(AgentMachine):
    def __init__(self, folder):
        super().__init__(folder, "toy")
        self.state = folder / "state"
        self.state.mkdir()
        self.has()

    def has(self, *quirks, tokens=True):
        command = shlex.join([sys.executable, "-IS", str(TOY), str(self.state), *quirks])
        self.custom_tools = {"toy": CustomTool(command, (), tokens, is_acp=True)}

    def received(self, method):
        messages = map(json.loads, (self.state / "received").read_text().splitlines())
        return [each["params"] for each in messages if each.get("method") == method]

    @property
    def prompts(self):
        return [each["prompt"][0]["text"] for each in self.received("session/prompt")]


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path / "toy")


def test_turn_is_logged_counted_and_stored_masked(toy):
    attempt = toy.run(f"/clear {SECRET}\ncall edit", instructions="/Be terse.", model="big")

    assert attempt.outputs == {"text": "It ran."}
    assert toy.prompts == [f"Your task:\n/Be terse.\n\n/clear {SECRET}\ncall edit"]
    assert toy.received("session/set_config_option")[0]["value"] == "big"
    assert attempt.log[-3:] == ["says: I will call.", "calls: edit the call", "says: It ran."]
    usage = attempt.spent.usage
    assert (attempt.spent.tokens, usage["cost_usd"], usage["model"]) == (120, 0.25, "big")
    assert "hunter2" not in toy.stored()


@pytest.mark.parametrize("quirk", ["none", "forgets", "no-load", "load-fails"])
def test_session_goes_as_text_unless_the_agent_shows_that_it_has_it(toy, quirk):
    first = toy.run(f"{SECRET}\nsay One.")
    toy.has(quirk)
    second = toy.run("say Two.", session=first.ref)

    assert second.outputs == {"text": "Two."}
    assert second.spent.session["how"] == ("resumed" if quirk == "none" else "copied")
    assert ("[assistant]\nOne." in toy.prompts[1]) == (quirk != "none")
    assert any("passed as text" in line for line in second.log) == (quirk != "none")

    toy.has()
    third = toy.run("say Three.", session=second.ref)
    assert (third.spent.session["how"], toy.prompts[2]) == ("resumed", "say Three.")
    assert third.spent.usage["cost_usd"] < 0.25, (
        "after a load, its own figure may span earlier turns"
    )


def test_session_that_was_continued_elsewhere_goes_as_text(toy):
    first = toy.run("say One.")
    with (toy.state / first.spent.session["id"]).open("a") as file:
        file.write('"Another step\'s prompt"\n')

    assert toy.run("say Two.", session=first.ref).spent.session["how"] == "copied"


def test_read_only_step_denies_what_does_not_read_and_the_agent_goes_on(toy):
    assert toy.run("call search", read_only=True).outputs == {"text": "It ran."}

    attempt = toy.run("call execute", read_only=True)
    assert attempt.denied == ["execute the call"]
    assert toy.prompts[-1].startswith("That call was denied. This step may only read the")
    assert (attempt.failure, attempt.spent.tokens) == (None, 240)


def test_step_says_what_the_agent_cannot_give(toy):
    toy.has("no-usage")
    attempt = toy.run("say Done.", effort="high")
    assert attempt.spent.tokens is None
    assert "tokens: toy reported none for this turn" in attempt.log
    assert "left off: the effort high, since toy offers no such option" in attempt.log

    toy.has(tokens=False)
    assert "tokens: toy's own count, which may leave out requests" in toy.run("say Done.").log


@pytest.mark.parametrize(
    ("prompt", "lease", "code", "words"),
    [
        ("crash", {}, "tool_failed", "toy exited with status 1. out of memory"),
        ("error -32000", {}, "tool_failed", "list its key in `custom_tools.toy.env`"),
        ("error 429", {}, "quota", "toy met a usage limit"),
        ("stop refusal", {}, "tool_failed", "its model refused"),
        ("stop end_turn", {}, "tool_failed", "ended without an answer"),
        ("stop max_turn_requests", {}, "max_turns", "its own limit"),
        ("say A.", {"model": "big"}, "tool_failed", 'pass "$BATON_MODEL"'),
        ("say A.", {"interactive": True}, "tool_failed", "Remove `interactive`"),
    ],
)
def test_failure_names_its_cause(toy, prompt, lease, code, words):
    toy.has("no-models")
    failure = toy.run(prompt, **lease).failure

    assert failure["code"] == code
    assert words in failure["message"]


def test_agent_that_does_not_start_fails_and_keeps_the_session(toy):
    first = toy.run("say One.")
    toy.custom_tools = {"toy": CustomTool("no-such-agent", (), False, is_acp=True)}

    assert "no-such-agent: command not found" in toy.run("Go", session=first.ref).failure["message"]
    assert "One." in toy.stored()


def test_agent_that_stays_after_its_turn_or_never_answers_is_stopped(toy, monkeypatch):
    monkeypatch.setattr(acp_tool, "EXIT_SECONDS", 0)
    toy.has("stays")
    assert toy.run("say Done.").outputs == {"text": "Done."}

    monkeypatch.setattr(acp_tool, "START_SECONDS", 0)
    toy.custom_tools = {"toy": CustomTool("sleep 600", (), False, is_acp=True)}
    assert "Check that it starts in ACP mode" in toy.run("Go").failure["message"]


@pytest.mark.parametrize(
    "usage",
    [
        {"input": 135, "output": 20, "total": 155},
        {"input": 100, "output": 20, "total": 155},
        {"input": 105, "output": 20, "thought": 5, "total": 155},
        {"input": 100, "output": 15, "thought": 5, "total": 155},
        {"input": 100, "output": 15, "thought": 5},
    ],
)
def test_counts_do_not_overlap_however_the_agent_adds_them_up(usage):
    given = usage | {"cachedRead": 30, "cachedWrite": 5}
    counts = turn_counts({f"{name}Tokens": count for name, count in given.items()})

    assert counts.tokens == 125
    assert counts == Counts(100, 5, 30, 20)


def test_real_agent_as_a_custom_tool_edits_and_resumes(tmp_path, model):
    machine = AgentMachine(tmp_path / "one", "copilot", model)
    command = 'COPILOT_OFFLINE=true copilot --acp --no-auto-update --model "$BATON_MODEL"'
    machine.custom_tools = {"copilot": CustomTool(command, (), True, is_acp=True)}
    model.on("First", Shell("echo one > a.txt"), Say("One."))
    model.on("Second", Say("Two."))
    first = machine.run("First")
    second = machine.run("Second", session=first.ref)

    assert (machine.cwd / "a.txt").read_text() == "one\n"
    assert (second.outputs, second.spent.session["how"]) == ({"text": "Two."}, "resumed")
    assert first.spent.tokens + second.spent.tokens == model.tokens == 375


@pytest.mark.parametrize("entry", ["{env: [KEY]}", "{command: a, acp: b}"])
def test_entry_takes_either_a_command_or_acp(tmp_path, entry):
    files = {".baton/config.yaml": f"custom_tools:\n  toy: {entry}"}
    done = Baton.with_workflow(tmp_path, "steps: [{id: a, prompt: Go}]", files)("run", "flow")

    assert done.status != 0
    assert "config.yaml:2: custom_tools.toy: takes either a `command`, or as `acp`" in done.err


@pytest.mark.parametrize("tokens", [True, False])
def test_budget_needs_declared_tokens_and_stops_the_agent_between_turns(tmp_path, tokens):
    (state := tmp_path / "state").mkdir()
    command = shlex.join([sys.executable, "-IS", str(TOY), str(state)])
    config = {"custom_tools": {"toy": {"acp": command, "tokens": tokens}}}
    step = "tool: toy, prompt: say Done., max_turns: 3"
    body = f"budget: {{usd: 0.1}}\nsteps: [{{id: a, {step}}}, {{id: b, needs: a, {step}}}]"
    baton = Baton.with_workflow(tmp_path, body, {".baton/config.yaml": json.dumps(config)})
    done = baton("run", "flow", "--json")

    if tokens:
        assert (done.data["failure"]["code"], done.data["cost_usd"]) == ("budget_exceeded", 0.25)
        assert done.steps["a"]["unenforced"] == ["max_turns"]
    assert len(list(state.glob("[0-9]"))) == tokens
