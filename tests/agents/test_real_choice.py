"""What the real tools send when a step chooses their model, effort and arguments."""

import pytest

from tests.agents.machine import only_claude
from tests.rigs.model_script import Say

# For each tool: a model, the field of a request that has its effort, arguments and their trace.
CHOICES = {
    "claude": ("claude-opus-4-6", "output_config", ["--append-system-prompt", "Rule 7"], "Rule 7"),
    "codex": ("gpt-5.5", "reasoning", ["-c", 'developer_instructions="Rule 7"'], "Rule 7"),
    "opencode": ("openai/gpt-5.5", "reasoning", ["--file", "notes.txt"], "Rule 7"),
}


@pytest.mark.parametrize("tool", CHOICES)
def test_model_effort_and_arguments_reach_the_request(machine, tool, model):
    name, field, arguments, trace = CHOICES[tool]
    (machine.cwd / "notes.txt").write_text("Rule 7")
    machine.env["CLAUDE_CODE_EFFORT_LEVEL"] = "medium"
    model.on("Go", Say("Done."))
    attempt = machine.run("Go", model=name, effort="low", toolArgs=arguments)

    (request,) = model.requests
    assert attempt.outputs == {"text": "Done."}
    assert (request.body["model"], request.body[field]["effort"]) == (name.split("/")[-1], "low")
    assert trace in request.text


@only_claude
@pytest.mark.parametrize(
    "arguments", [["--settings", "{}"], ["--output-format=text"], ["--"], ["-m", "x"]]
)
def test_an_argument_that_baton_sets_too_is_refused_before_the_start(machine, model, arguments):
    attempt = machine.run("Go", toolArgs=arguments)
    assert f"has {arguments[0].split('=')[0]}, which Baton sets" in attempt.failure["message"]
    assert model.requests == []
