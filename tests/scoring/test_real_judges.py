"""Real agent CLIs judge, in the sandbox, against the scripted model."""

import pytest

from tests.agents.machine import MODELS
from tests.rigs.model_script import Answer, Say, Shell
from tests.rigs.model_server import ModelServer
from tests.rigs.tools import agent_variables
from tests.scoring.samples import results, scorer

LOOP = """
    steps:
      - id: repair
        workspace: new
        workflow:
          loop: {{max_iterations: 3, while: steps.test.outcome == 'failed'}}
          steps:
            - id: fix
              model: {model}
              prompt: "Repair it. The test said: {{{{ steps.test.log }}}}"
              scorers: [quality]
            - id: test
              needs: fix
              allow_failure: true
              command: test -e second.txt && echo all-is-well || {{ echo lacks-second; false; }}
"""


@pytest.fixture
def model(isolated):
    with ModelServer() as server:
        yield server


def with_tool(project, model, tool, body, keys=""):
    files = scorer(f"model: {MODELS[tool]}\n{keys}", sandboxed=True, tool=tool)
    baton = project(body, files | {".baton/config.yaml": f"tools: {{default: {tool}}}"})
    baton.env |= model.env | agent_variables(tool, baton.env["PATH"])
    return baton


def test_the_second_repair_pass_is_judged_from_its_own_range_and_prompt(project, model):
    tool = "claude"
    baton, asked = with_tool(project, model, tool, LOOP.format(model=MODELS[tool])), {}

    def judge(prompt):
        label = "good" if "+second-try" in prompt else "bad"
        asked[label] = prompt
        return Answer({"reason": f"It is {label}.", "label": label})

    model.on("The test said:", Shell("echo first-try > first.txt"), Say("Tried once."))
    model.on("said: lacks-second", Shell("echo second-try > second.txt"), Say("Tried twice."))
    model.on("Now answer with `reason`", judge)
    done = baton.run()

    second = done.steps["repair.fix"]
    [first] = second["passes"]
    assert (done.status, results(first), results(second)) == (
        *(0, {"quality": "bad"}, {"quality": "good"}),
    ), done.err
    span = second["changes"]
    assert span["from"] == first["changes"]["to"]
    for part in (f"{span['from']}..{span['to']}", "The test said: lacks-second", "Tried twice."):
        assert part in asked["good"]
    for part in ("first-try", "first.txt", "Tried once.", "all-is-well", "changes.diff"):
        assert part not in asked["good"]
    assert ("+first-try" in asked["bad"], "second" in asked["bad"]) == (True, False)
    judged = [score["tokens"] for each in (first, second) for score in each["scores"]]
    assert done.data["tokens"] == 500 == model.tokens - sum(judged)
    [score] = second["scores"]
    assert (score["tool"], score["decided_by"], score["cost_usd"] > 0) == (tool, "judge", True)


def test_a_judge_that_never_stops_runs_out_of_its_own_budget(project, model):
    body = """
        budget: {tokens: 260}
        steps: [{id: fix, workspace: new, prompt: Fix it, scorers: [quality]}]
    """
    baton = with_tool(project, model, "claude", body, "budget: {tokens: 300}")
    model.on("Fix it", Shell("echo fixed > a.txt"), Say("Done."))
    model.on("Now answer with `reason`", Shell("git log"))
    done = baton.run()
    [score] = done.steps["fix"]["scores"]
    assert (done.status, done.data["status"], done.data["tokens"]) == (0, "succeeded", 250)
    assert (score["code"], score["tokens"] > 300) == ("budget_exceeded", True)
