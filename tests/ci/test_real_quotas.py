"""Real agents that meet a usage limit in the middle of their work."""

import time

import pytest

from tests.agents.machine import MODELS
from tests.ci.test_real_agents import model, with_tool  # noqa: F401
from tests.rigs.model_script import Answer, Refuse, Say, Shell
from tests.rigs.model_server import KEY
from tests.rigs.repos import git

HOUR = 3600
RATE_LIMIT = Refuse(429, "Slow down", {"type": "rate_limit_error"}, {"retry-after": 2 * HOUR})
HALF = Shell("echo one > half; env | grep -E '^(RUST_LOG|BUN_|OPENCODE_PRINT|.*WATCHDOG)' >> half")


def plan_limit(tool):
    """The limit of a subscription, which ends in two hours."""
    reset = int(time.time()) + 2 * HOUR
    if tool == "codex":
        return Refuse(429, "Slow down", {"type": "usage_limit_reached", "resets_at": reset})
    prefix = "anthropic-ratelimit-unified"
    headers = {f"{prefix}-status": "rejected", f"{prefix}-reset": reset, "retry-after": 2 * HOUR}
    return RATE_LIMIT._replace(headers=headers | {f"{prefix}-representative-claim": "five_hour"})


@pytest.mark.parametrize("tool", MODELS)
def test_limit_parks_the_run_and_a_later_job_goes_on_in_the_session(pipeline, model, tool):  # noqa: F811
    body = f"""
        steps:
          - id: work
            workspace: new
            model: {MODELS[tool]}
            prompt: Mend the cart
            output: {{title: string}}
            commit: "{{{{ steps.work.outputs.title }}}}"
    """
    ci = pipeline(body, platform="generic")
    env, chosen = with_tool(ci, model, tool), f"--tools=default={tool}"
    if tool == "claude":
        env |= {"ANTHROPIC_API_KEY": "", "CLAUDE_CODE_OAUTH_TOKEN": KEY}
    model.on("Mend the cart", HALF, plan_limit(tool))
    first = ci.job(**env)
    done = first.run("flow", "--handoff", chosen)
    (parked,), session = done.data["parked"], done.steps["work"]["session"]
    assert (done.status, done.data["status"], parked["why"]) == (0, "waiting", "quota")
    assert parked["until"] - parked["since"] == pytest.approx(2 * HOUR, abs=120)
    assert "x-api-key" not in done.err

    ci.skip_minutes(125)
    model.on("Go on with your task", Shell("cat half > whole"), Answer({"title": "Mend it"}))
    done = ci.job("later", given=[first], **env).run(chosen)

    step = done.steps["work"]
    assert (done.data["status"], step["pass"], step["tokens"]) == ("succeeded", 1, model.tokens)
    assert (step["session"]["how"], step["session"]["id"]) == ("resumed", session["id"])
    origin, tip = ci.fetched(), step["changes"]["to"]
    assert git(origin, "show", f"{tip}:whole") == "one"
    assert git(origin, "log", "-1", "--format=%s", tip) == "Mend it"
    last = model.requests[-1]
    assert (last.text.count("Mend the cart"), "echo one" in last.text) == (1, True)
    assert not any(text in last.text for text in ("Slow down", "hit your", "turn_aborted"))


def test_fallback_to_another_model_and_then_another_tool(pipeline, model):  # noqa: F811
    body = f"""
        defaults:
          fallback: [{{model: claude-haiku-4-5}}, {{tool: codex, model: {MODELS["codex"]}}}]
        steps: [{{id: work, workspace: new, model: {MODELS["claude"]}, prompt: Mend the cart}}]
    """
    ci = pipeline(body, platform="generic")
    model.on("Mend the cart", Shell("echo first > notes"), RATE_LIMIT)
    model.on("Go on with your task", Shell("echo second >> notes"), RATE_LIMIT)
    model.on("Go on from there", Shell("echo third >> notes"), Say("Done."))

    done = ci.job(**with_tool(ci, model, "claude")).run("flow")

    step, used = done.steps["work"], [request.body["model"] for request in model.requests]
    assert used[::2] == [MODELS["claude"], "claude-haiku-4-5", MODELS["codex"]]
    assert (step["status"], step["session"]["how"]) == ("succeeded", "copied")
    assert "echo first" in model.requests[2].text
    assert "echo second" in model.requests[4].text
    notes = git(ci.fetched(), "show", f"{step['changes']['to']}:notes")
    assert notes.split() == ["first", "second", "third"]
