"""Prompt steps with the real tools, through the command line."""

import os
import subprocess

import pytest

from tests.agents.machine import only_claude
from tests.rigs.baton import COMMAND, Baton, Done
from tests.rigs.container import CONTAINER, need_back_end
from tests.rigs.model_script import Say, Shell
from tests.rigs.repos import git
from tests.rigs.tools import need

only_codex = pytest.mark.parametrize("tool", ["codex"])


@pytest.fixture
def run(tmp_path, tool, model):
    def run(step, files, *prefix):
        repo = Baton.with_workflow(tmp_path, f"steps: [{step}]", files).repo
        env = os.environ | model.env | {"PATH": f"{need(tool).parent}:{os.environ['PATH']}"}
        argv = [*prefix, *COMMAND, "run", "flow", "--json", f"--tools=default={tool}"]
        done = subprocess.run(argv, cwd=repo, env=env, capture_output=True, text=True)
        print(done.stderr)
        return Done(done.returncode, done.stdout, done.stderr).steps["a"], repo

    return run


@only_codex
@pytest.mark.parametrize("requires", ["{}", "{isolation: sandbox}"])
def test_codex_reads_and_cannot_write_in_a_container(run, model, requires):
    need_back_end("Landlock")
    model.on("Review", Shell("cat NOTES && mktemp"), Shell("touch made"), Say("Fine."))
    step = f"{{id: a, prompt: Review, requires: {requires}}}"
    result, repo = run(step, {"NOTES": "noted-5\n"}, *CONTAINER)

    assert result["status"] == "succeeded"
    assert "noted-5" in model.requests[-1].text
    assert result["denied"] == ["exec_command touch made"]
    assert not (repo / "made").exists()


@only_codex
def test_codex_fails_with_the_cause_if_neither_sandbox_works(run, model):
    need_back_end("Landlock")
    result, _ = run("{id: a, prompt: Review}", {}, *CONTAINER, "--old-kernel")

    assert (result["status"], model.requests) == ("failed", [])
    assert "user namespaces" in result["message"]
    assert "Landlock" in result["message"]


@only_claude
def test_step_stopped_by_its_budget_reports_cost_and_denied_calls(run, model):
    model.on("Work", Shell("touch made"), Shell("sleep 0.2"))
    files = {".claude/settings.json": '{"permissions": {"deny": ["Bash(touch *)"]}}'}
    result, _ = run("{id: a, prompt: Work, workspace: new, budget: {tokens: 300}}", files)

    assert result["status"] == "failed"
    assert result["denied"] == ["Bash touch made"]
    assert result["usage"]["cost_usd"] > 0


@pytest.mark.parametrize(
    ("tool", "keys", "limit"),
    [
        ("claude", "max_turns: 2", "max_turns"),
        ("codex", "model: gpt-5.5, budget: {usd: 0.002}", "budget"),
    ],
)
def test_step_that_ends_its_turn_at_a_limit_keeps_its_edits_and_session(run, model, keys, limit):
    model.on("Work", Shell("echo x >> made"))
    step = f"{{id: a, prompt: Work, workspace: new, on_limit: end_turn, {keys}}}"
    result, repo = run(step, {})

    assert (result["status"], result["limit"]) == ("succeeded", limit)
    assert (result["session"]["how"], result["outputs"]) == ("fresh", {"text": ""})
    assert git(repo, "show", f"{result['changes']['to']}:made").startswith("x")


@only_claude
def test_a_missing_key_is_named_as_the_pipeline_passes_it(run):
    config = {".baton/config.yaml": "ci: {keys: {claude: [CLAUDE_CODE_OAUTH_TOKEN]}}"}
    result, _ = run("{id: a, prompt: Review}", config, "env", "ANTHROPIC_API_KEY=")
    assert "CLAUDE_CODE_OAUTH_TOKEN is not set" in result["message"]
