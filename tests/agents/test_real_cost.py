"""What the real tools cost, and a budget in dollars that stops them."""

import json
import os
import subprocess

import pytest

from runner.agents.meter import cost_of
from runner.agents.prices import Counts
from tests.agents.machine import ALL_MODELS, only_claude
from tests.rigs.baton import COMMAND, Baton, Done
from tests.rigs.model_script import Call, Say, Shell, Tokens
from tests.rigs.tools import agent_variables


def price(model, requests=1):
    return float(cost_of({}, Counts(*Tokens()), model) * requests)


@pytest.mark.parametrize("tool", ALL_MODELS)
def test_a_dollar_budget_stops_the_agent_within_one_request(tmp_path, tool, model):
    second = Shell("true" if tool == "opencode" else "sleep 60")
    model.on("Work", Shell("true"), second, Shell("sleep 60"), Say("Done."))
    step = {"id": "a", "prompt": "Work", "model": ALL_MODELS[tool], "workspace": "new"}
    steps = [step, step | {"id": "b", "needs": "a"}]
    flow = f"budget: {{usd: {price(ALL_MODELS[tool]) * 1.5:f}}}\nsteps: {json.dumps(steps)}"
    repo = Baton.with_workflow(tmp_path, flow, {}).repo
    env = os.environ | model.env | agent_variables(tool, os.environ["PATH"])
    argv = [*COMMAND, "run", "flow", "--json", f"--tools=default={tool}"]
    ended = subprocess.run(argv, cwd=repo, env=env, capture_output=True, text=True)
    done = Done(ended.returncode, ended.stdout, ended.stderr)

    assert done.data["failure"]["code"] == "budget_exceeded", ended.stderr
    assert done.steps["b"]["status"] == "skipped"
    # OpenCode tells of a request when its commands have ended, and may then send the next.
    assert len(model.requests) in ((2, 3) if tool == "opencode" else (2,))
    usage = done.steps["a"]["usage"]
    counted = usage["output"] // Tokens().output
    assert 2 <= counted <= len(model.requests)
    assert (usage["input"], usage["cache_reads"]) == (
        (105 if tool in ("codex", "gemini") else 100) * counted,
        30 * counted,
    )
    # Claude Code and OpenCode give their own figure, which must be the list price.
    assert done.data["cost_usd"] == price(ALL_MODELS[tool], counted)


@only_claude
@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_subagent_is_priced_by_its_own_model_as_it_works(machine, model, is_resumed):
    task = {"description": "Help", "prompt": "Inner job", "subagent_type": "general-purpose"}
    call = Call("Agent", {**task, "model": "haiku", "run_in_background": False})
    model.on("Begin", Say("Begun."))
    model.on("Outer job", call, Say("Outer done."))
    model.on("Inner job", Shell("sleep 0.5"), Say("Inner done."))
    session = machine.run("Begin").ref if is_resumed else None
    model.requests.clear()
    live = set()
    attempt = machine.run(
        "Outer job",
        stop_when=lambda attempt: live.add(attempt.spent.usage.get("cost_usd")),
        **{"session": session} if session else {},
    )

    first, inner, *_ = names = [request.body["model"] for request in model.requests]
    assert (attempt.spent.usage["model"], "haiku" in inner) == (first, True)
    assert round(price(first) + price(inner), 10) in live
    assert attempt.spent.usage["cost_usd"] == round(sum(map(price, names)), 10)


@only_claude
def test_the_price_that_claude_guesses_for_an_unknown_model_is_not_taken(machine, model):
    model.on("Work", Say("Done."))
    usage = machine.run("Work", model="mystery-1").spent.usage
    assert (usage["unpriced"], "cost_usd" in usage) == (["mystery-1"], False)


@pytest.mark.parametrize("tool", ALL_MODELS)
def test_a_model_with_no_price_is_refused_before_any_request(machine, model):
    config = {"provider": {"anthropic": {"models": {"mystery-1": {}}}}}
    (machine.cwd / "opencode.json").write_text(json.dumps(config))
    name = "anthropic/mystery-1" if machine.tool == "opencode" else "mystery-1"
    failure = machine.run("Work", model=name, usdLeft=1).failure
    assert (failure["code"], model.requests) == ("budget_unmeasured", [])
    assert f'prices: {{"{name}": ' in failure["message"]
