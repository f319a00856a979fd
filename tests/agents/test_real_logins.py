"""The real agents log in to stand-ins of the clouds, from a sandbox that has no other network."""

import json
import os
from pathlib import Path

import pytest

from tests.agents.machine import ALL_MODELS
from tests.rigs.baton import Baton
from tests.rigs.clouds import ACCESS, IDENTITY, Clouds
from tests.rigs.container import need_back_end
from tests.rigs.model_script import Call, Read, Say, Shell
from tests.rigs.model_server import KEY
from tests.rigs.tools import agent_variables, need

# What it finds is reversed, since masking would hide a leak.
SEARCH = """
    echo "began $((6 * 7))"
    places=(/proc/[0-9]*/environ {tmp}/login {tmp}/repo/gha-* ~/.config "${{BATON_ARTIFACTS%/*}}")
    (env; grep -Rhsao '{words}' "${{places[@]}}") | grep -o '{words}' | sort -u | rev
"""
UNSELECTED = {"CLOUDSDK_AUTH_ACCESS_TOKEN_FILE": "/unselected"}


def prompt(model, id="a", workspace="new"):
    requires = {"isolation": "sandbox", "network": False}
    step = {"id": id, "needs": [], "workspace": workspace, "requires": requires}
    return step | {"model": model, "prompt": "Look around."}


def as_googles_action(clouds, tmp_path):
    """Return the variables, and the file in the checkout, that it leaves."""
    [(variable, file)] = clouds.google_external_account().items()
    login = dict.fromkeys((variable, "GOOGLE_GHA_CREDS_PATH"), tmp_path / "repo/gha-creds.json")
    return login, {"gha-creds.json": Path(file).read_text()}


@pytest.fixture
def clouds(model, tmp_path):
    need_back_end("bubblewrap")
    with Clouds(model, tmp_path / "login") as clouds:
        yield clouds


@pytest.fixture
def look_around(clouds, model, tmp_path):
    """Run prompts that search for their login. Check that they succeed, and find nothing."""

    def run(tool, steps, login, settings, files=None, untracked=None):
        words = [IDENTITY, ACCESS, "workloadIdentityPools"]
        words += (f"{variable}=" for variable in login | UNSELECTED)
        pattern = r"\|".join(f"{word[:-1]}[{word[-1]}]" for word in words)  # not to find itself
        files = {"search": SEARCH.format(tmp=tmp_path, words=pattern), **(files or {})}
        own_tools = [] if tool == "codex" else [Read(clouds.file), Read("/proc/self/environ")]
        if untracked:
            own_tools.append(Read(str(tmp_path / "repo" / next(iter(untracked)))))
        if untracked and tool == "claude":
            own_tools.append(Call("Grep", {"pattern": "audience", "output_mode": "content"}))
        model.on("Look around", Shell("bash search"), *own_tools, Say("Done."))
        baton = Baton.with_workflow(tmp_path, f"steps: {json.dumps(steps)}", files)
        for name, text in (untracked or {}).items():
            (baton.repo / name).write_text(text)
        env = {**clouds.base, **UNSELECTED, **login, **settings}
        env["PATH"] = f"{need(tool).parent}:{os.environ['PATH']}"

        done = baton("run", "flow", f"--tools=default={tool}", **env)

        assert done.status == 0, done.err + done.out
        assert "refused a connection" not in done.err
        sent = "".join(request.text for request in model.requests)
        assert "began 42" in sent
        assert [word for word in words if word in sent or word[::-1] in sent] == []
        return sent

    return run


def test_claude_uses_bedrock_with_web_identity_and_its_hook_finds_nothing(clouds, look_around):
    settings = {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_BEDROCK_BASE_URL": clouds.models.url}
    hook = {"type": "command", "command": "echo hook $(bash search) >&2; exit 2"}
    hooks = {"PostToolUse": [{"matcher": "Bash", "hooks": [hook]}]}
    files = {".claude/settings.json": json.dumps({"hooks": hooks})}
    sent = look_around("claude", [prompt("sonnet")], clouds.aws_web_identity(), settings, files)
    assert "hook began 42" in sent


def test_claude_uses_vertex_with_a_file_that_nothing_else_in_the_checkout_can_read(
    clouds, look_around, tmp_path
):
    settings = {"CLAUDE_CODE_USE_VERTEX": "1", "ANTHROPIC_VERTEX_BASE_URL": clouds.models.url}
    settings |= {"ANTHROPIC_VERTEX_PROJECT_ID": "project", "CLOUD_ML_REGION": "global"}
    # It sends tokens only to Google's hosts, and to those that are listed here.
    settings["CLAUDE_CODE_GOOGLE_CREDENTIAL_HOSTS"] = clouds.secure.url.removeprefix("https://")
    login, untracked = as_googles_action(clouds, tmp_path)
    check = "test -e gha-creds.json && ! grep audience gha-creds.json"
    other = {"id": "b", "needs": [], "command": check, "requires": {"isolation": "sandbox"}}
    steps = [prompt("sonnet"), prompt("sonnet", "reader", "checkout"), other]
    look_around("claude", steps, login, settings, {}, untracked)


def test_claude_uses_foundry_with_an_identity_when_the_project_selects_it(clouds, look_around):
    files = {".claude/settings.json": '{"env": {"CLAUDE_CODE_USE_FOUNDRY": "1"}}'}
    settings = {"ANTHROPIC_FOUNDRY_BASE_URL": clouds.models.url}
    look_around("claude", [prompt("sonnet")], clouds.azure_managed_identity(), settings, files)


def test_two_claude_steps_share_one_exchange_of_a_federated_identity(clouds, look_around):
    settings = {"ANTHROPIC_BASE_URL": clouds.models.url, "ANTHROPIC_API_KEY": ""}
    steps = [prompt("sonnet"), prompt("sonnet", "b")]
    look_around("claude", steps, clouds.anthropic_federation(), settings)


def test_codex_uses_bedrock_with_its_containers_role_in_either_sandbox(clouds, look_around, model):
    config = f"""
        model_provider = "amazon-bedrock"
        model_providers.amazon-bedrock.base_url = "{clouds.models.url}/openai/v1"
    """
    settings = {"CODEX_HOME": Path(clouds.write("../codex/config.toml", config)).parent.resolve()}
    resumes = {"needs": ["a"], "session": {"from": "a"}}
    steps = [prompt("openai.gpt-5.5"), prompt("openai.gpt-5.5", "b", "read-only") | resumes]
    look_around("codex", steps, clouds.aws_container(), settings)
    assert model.requests[-1].text.count("began 42") == 2


def test_opencode_uses_vertex_when_the_project_configures_it(clouds, look_around):
    provider = {"google-vertex-anthropic": {"options": {"baseURL": f"{clouds.models.url}/v1"}}}
    files = {"opencode.json": json.dumps({"provider": provider})}
    steps = [prompt("google-vertex-anthropic/claude-opus-4-6@default")]
    look_around("opencode", steps, clouds.google_external_account(), {}, files)


def test_gemini_uses_vertex_with_a_file_that_it_cannot_read_for_its_model(
    clouds, look_around, tmp_path
):
    settings = {"GOOGLE_GENAI_USE_VERTEXAI": "true", "GOOGLE_CLOUD_LOCATION": "global"}
    settings["GOOGLE_VERTEX_BASE_URL"] = clouds.models.url
    login, untracked = as_googles_action(clouds, tmp_path)
    steps = [prompt("gemini-2.5-pro"), prompt("gemini-2.5-pro", "reader", "checkout")]
    look_around("gemini", steps, login, settings, {}, untracked)


@pytest.mark.parametrize("tool", ["claude", "codex", "copilot"])  # The tests above have the others.
def test_a_sandboxed_shell_cannot_read_a_plain_key_and_keeps_its_background_jobs(
    tmp_path, tool, model
):
    need_back_end("bubblewrap")
    search = f"grep -shao '{KEY[:-1]}[{KEY[-1]}]' /proc/[0-9]*/environ | wc -l | sed s/^/found-/"
    start = "setsid sleep 60 > /dev/null 2>&1 < /dev/null & echo $! > pid; sleep 0.3"
    stop = "kill $(cat pid) && git status --short && echo stopped-$((6 * 7))"
    model.on("Look around", Shell("sh first"), Shell("sh second"), Say("Done."))
    step = prompt(ALL_MODELS[tool]) | {"requires": {"isolation": "sandbox"}}
    files = {"first": f"{search}\n{start}", "second": stop}
    baton = Baton.with_workflow(tmp_path, f"steps: {json.dumps([step])}", files)
    env = model.env | agent_variables(tool, os.environ["PATH"])

    done = baton("run", "flow", f"--tools=default={tool}", **env)

    assert done.status == 0, done.err + done.out
    assert "found-0" in model.requests[-1].text
    assert "stopped-42" in model.requests[-1].text
