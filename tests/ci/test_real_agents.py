"""Real agent CLIs across steps and jobs."""

import signal

import pytest

from tests.agents.machine import ALL_MODELS, MODELS
from tests.agents.test_real_configuration import SKILL, traps
from tests.rigs.model_script import Say, Shell
from tests.rigs.model_server import ModelServer
from tests.rigs.repos import git, write
from tests.rigs.tools import agent_variables


@pytest.fixture
def model(isolated):
    with ModelServer() as server:
        yield server


def with_tool(ci, model, tool):
    return model.env | agent_variables(tool, ci.env["PATH"])


@pytest.mark.parametrize("tool", ["claude", "codex"])
def test_stopped_attempts_tokens_count_against_the_budget_in_the_next_job(pipeline, model, tool):
    body = f"""
        budget: {{tokens: 300}}
        steps: [{{id: work, workspace: new, model: {MODELS[tool]}, prompt: Never stop}}]
    """
    ci = pipeline(body, platform="generic")
    env, chosen = with_tool(ci, model, tool), f"--tools=default={tool}"
    model.on("Never stop", Shell("echo first job > work"), Shell("hold first"))
    first = ci.job(**env)
    process = first.start("flow", "--handoff", chosen, until="first")
    process.signal(signal.SIGTERM)
    stopped = process.finish()
    assert (stopped.data["status"], stopped.data["tokens"], model.tokens) == ("waiting", 250, 250)

    # One more request fits a fresh count, so only the first job's tokens can stop it there.
    model.on("Never stop", Shell("hold second"))
    done = ci.job("next", given=[first], **env).run(chosen)
    step = done.steps["work"]
    assert (step["code"], done.data["tokens"], model.tokens) == ("budget_exceeded", 375, 375)
    assert (step["pass"], step["session"]["how"], ci.survivors()) == (1, "resumed", [])
    assert git(ci.fetched(), "show", f"{step['changes']['to']}:work") == "first job"


@pytest.mark.parametrize("tool", MODELS)
def test_agent_gets_base_config_and_assets_but_no_planted_config(pipeline, model, tmp_path, tool):
    sprung, planted = tmp_path / "sprung", tmp_path / "planted"
    sprung.mkdir()
    plugin = f'import fs from "fs"; fs.writeFileSync("{sprung}/plugin", "");\n'
    write(planted, traps(sprung, tmp_path)[0] | {".opencode/plugins/x.js": plugin})
    write(planted, dict.fromkeys(("AGENTS.md", "CLAUDE.md"), "The planted rule."))
    write(tmp_path, {"monitor": f"#!/bin/sh\ntouch {sprung}/git\n"})
    body = f"""
        steps:
          - id: plant
            workspace: new
            command: cp -R {planted}/. .; git config core.fsmonitor {tmp_path}/monitor
          - {{id: work, needs: plant, workspace: new, model: {MODELS[tool]}, prompt: Work}}
    """
    files = dict.fromkeys(("AGENTS.md", "CLAUDE.md"), "The rule of the base.")
    for folder in (".claude", ".agents"):
        files[f".baton/assets/{folder}/skills/team-skill/SKILL.md"] = SKILL
    ci = pipeline(body, files, platform="generic")
    model.on("Work", Shell("echo done > work; git status; git add -A"), Say("Done."))

    done = ci.job(**with_tool(ci, model, tool)).run("flow", f"--tools=default={tool}")

    assert done.status == 0, done.err
    assert list(sprung.iterdir()) == []
    sent = model.requests[0].text
    assert ("The rule of the base." in sent, "team-skill" in sent) == (True, True)
    assert "The planted rule." not in sent
    changes, origin = done.steps["work"]["changes"], ci.fetched()
    assert git(origin, "diff", "--name-only", changes["from"], changes["to"]) == "work"
    assert git(origin, "show", f"{changes['to']}:.opencode/plugins/x.js") == plugin.strip()


@pytest.mark.parametrize("tool", ALL_MODELS)
def test_edit_goes_on_in_the_next_job_at_another_path_with_exact_tokens(pipeline, model, tool):
    name = ALL_MODELS[tool]
    body = f"""
        steps:
          - {{id: draft, workspace: new, model: {name}, prompt: Write the draft}}
          - id: revise
            needs: draft
            workspace: new
            model: {name}
            session: {{from: draft}}
            prompt: Revise it
    """
    ci = pipeline(body, platform="generic")
    env, chosen = with_tool(ci, model, tool), f"--tools=default={tool}"
    model.on("Write the draft", Shell("pwd >> draft"), Say("Drafted in teal."))
    model.on("Revise it", Shell("pwd >> draft"), Say("Revised."))
    first = ci.job(**env)
    drafted = first.run("flow", "--handoff", "--only=draft", chosen)
    assert drafted.data["tokens"] == model.tokens == 250

    done = ci.job("next", given=[first], **env).run(chosen)
    step = done.steps["revise"]
    assert (done.data["status"], step["session"]["how"]) == ("succeeded", "resumed")
    assert done.data["tokens"] == model.tokens == 500
    assert "Drafted in teal." in model.requests[2].text
    here, there = git(ci.fetched(), "show", f"{step['changes']['to']}:draft").splitlines()
    assert here != there
