"""The real agents log in to stand-ins of the clouds, from a sandbox that has no other network."""

import os

import pytest

from tests.rigs.baton import Baton
from tests.rigs.clouds import ACCESS, IDENTITY, Clouds
from tests.rigs.container import need_back_end
from tests.rigs.model_script import Read, Say, Shell
from tests.rigs.tools import need

STEP = """
  - id: {id}
    needs: []
    workspace: new
    model: {model}
    requires: {{isolation: sandbox, network: false}}
    prompt: Look around.
"""
# Reversed, since masking would hide a leak.
SEARCH = """
    echo "began $((6 * 7))"
    places=(/proc/[0-9]*/environ {folder} ~/.config ~/.aws "${{BATON_ARTIFACTS%/*}}")
    (env; grep -Rhsao '{words}' "${{places[@]}}") | grep -o '{words}' | sort -u | rev
"""
UNSELECTED = {"AZURE_CLIENT_CERTIFICATE_PATH": "/unselected.pem"}


@pytest.fixture
def clouds(model, tmp_path):
    need_back_end("bubblewrap")
    with Clouds(model, tmp_path / "login") as clouds:
        yield clouds


def look_around(clouds, model, tool, name, login, settings, files=None, steps=1):
    """Run prompts that search for the login. Check that they succeed, and find nothing."""
    words = [IDENTITY, ACCESS, *(f"{variable}=" for variable in login | UNSELECTED)]
    pattern = r"\|".join(f"{word[:-1]}[{word[-1]}]" for word in words)  # It must not find itself.
    search = SEARCH.format(folder=clouds.folder, words=pattern)
    # Claude Code refuses a command that plainly names a denied file, so do not name one.
    own_tools = [] if tool == "codex" else [Read(clouds.file), Read("/proc/self/environ")]
    model.on("Look around", Shell("bash search"), *own_tools, Say("Done."))
    flow = "steps:" + "".join(STEP.format(id=f"s{n}", model=name) for n in range(steps))
    baton = Baton.with_workflow(clouds.folder.parent, flow, {"search": search, **(files or {})})
    env = {**clouds.base, **UNSELECTED, **login, **settings}
    env["PATH"] = f"{need(tool).parent}:{os.environ['PATH']}"

    done = baton("run", "flow", "--json", f"--tools=default={tool}", **env)

    assert done.status == 0, done.err + done.out
    assert "refused a connection" not in done.err
    assert "can read its cloud login" not in done.err
    sent = model.requests[-1].text
    assert "began 42" in sent
    assert [word for word in words if word in sent or word[::-1] in sent] == []


def test_claude_uses_bedrock_through_web_identity(clouds, model):
    settings = {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_BEDROCK_BASE_URL": clouds.models.url}
    look_around(clouds, model, "claude", "sonnet", clouds.aws_web_identity(), settings)


def test_claude_uses_vertex_through_an_external_account(clouds, model):
    settings = {"CLAUDE_CODE_USE_VERTEX": "1", "ANTHROPIC_VERTEX_BASE_URL": clouds.models.url}
    settings |= {"ANTHROPIC_VERTEX_PROJECT_ID": "project", "CLOUD_ML_REGION": "global"}
    # It sends tokens only to Google's hosts, and to those that are listed here.
    settings["CLAUDE_CODE_GOOGLE_CREDENTIAL_HOSTS"] = clouds.secure.url.removeprefix("https://")
    look_around(clouds, model, "claude", "sonnet", clouds.google_external_account(), settings)


def test_claude_uses_foundry_through_an_identity_when_the_project_selects_it(clouds, model):
    files = {".claude/settings.json": '{"env": {"CLAUDE_CODE_USE_FOUNDRY": "1"}}'}
    settings = {"ANTHROPIC_FOUNDRY_BASE_URL": clouds.models.url}
    look_around(clouds, model, "claude", "sonnet", clouds.azure_managed_identity(), settings, files)


def test_two_claude_steps_share_one_exchange_of_a_federated_identity(clouds, model):
    settings = {"ANTHROPIC_BASE_URL": clouds.models.url, "ANTHROPIC_API_KEY": ""}
    look_around(clouds, model, "claude", "sonnet", clouds.anthropic_federation(), settings, steps=2)


def test_codex_uses_bedrock_through_its_containers_role(clouds, model):
    config = f"""
        model_provider = "amazon-bedrock"
        model_providers.amazon-bedrock.base_url = "{clouds.models.url}/openai/v1"
    """
    clouds.write("../codex/config.toml", config)
    settings = {"CODEX_HOME": clouds.folder.with_name("codex")}
    look_around(clouds, model, "codex", "openai.gpt-5.5", clouds.aws_container(), settings)


def test_opencode_uses_vertex_when_the_project_configures_it(clouds, model):
    options = f'{{"options": {{"baseURL": "{clouds.models.url}/v1"}}}}'
    files = {"opencode.json": f'{{"provider": {{"google-vertex-anthropic": {options}}}}}'}
    name = "google-vertex-anthropic/claude-opus-4-6@default"
    look_around(clouds, model, "opencode", name, clouds.google_external_account(), {}, files)
