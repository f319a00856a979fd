"""What Baton finds out about an agent without starting it."""

import pytest

from runner.agents.installation import read_config
from runner.agents.registry import tool_info
from runner.language.definition import CustomTool
from tests.agents.machine import AgentMachine, write_files


def test_agent_is_found_on_path_but_not_in_a_relative_entry(tool, tmp_path, monkeypatch):
    write_files(tmp_path, {f"bin/{tool}": ""})
    (tmp_path / "bin" / tool).chmod(0o755)
    monkeypatch.chdir(tmp_path)
    found = tool_info(tool, {"PATH": f"{tmp_path}/bin"}, {})
    assert (found.installed, found.reads) == (True, (tmp_path / "bin",))
    assert not tool_info(tool, {"PATH": "bin"}, {}).installed


def test_custom_tool_counts_as_installed_and_an_unknown_tool_does_not():
    mine = tool_info("claude", {}, {"claude": CustomTool("x", ("MY_KEY",), tokens=False)})
    assert (mine.installed, mine.credentials) == (True, ("MY_KEY",))
    assert not tool_info("nothing", {}, {}).installed


@pytest.mark.parametrize(
    ("name", "env", "model", "expected"),
    [
        ("claude", {}, None, [("api.anthropic.com", 443)]),
        ("claude", {"ANTHROPIC_BASE_URL": "http://gw:81/x"}, None, [("gw", 81)]),
        ("claude", {"ANTHROPIC_BASE_URL": "http://gw:port"}, None, []),
        ("claude", {"CLAUDE_CODE_USE_BEDROCK": "0"}, None, [("api.anthropic.com", 443)]),
        ("codex", {}, None, [("api.openai.com", 443)]),
        ("codex", {"OPENAI_BASE_URL": "http://gw/v1"}, None, [("gw", 80)]),
        ("opencode", {}, "openai/gpt", [("api.openai.com", 443)]),
        ("opencode", {"ANTHROPIC_BASE_URL": "https://gw"}, "anthropic/x", [("gw", 443)]),
        ("opencode", {}, None, [("api.anthropic.com", 443), ("api.openai.com", 443)]),
    ],
)
def test_model_endpoint_follows_the_environment(name, env, model, expected):
    keys = {"ANTHROPIC_API_KEY": "k", "OPENAI_API_KEY": "k"}
    assert list(tool_info(name, keys | env, {}, model).endpoints) == expected


def test_agent_keeps_only_the_credentials_that_it_uses():
    for off in ({}, {"CLAUDE_CODE_USE_BEDROCK": "false"}):
        assert "AWS_SECRET_ACCESS_KEY" not in tool_info("claude", off, {}).secrets
    bedrock = tool_info("claude", {"CLAUDE_CODE_USE_BEDROCK": "1"}, {})
    assert "AWS_SECRET_ACCESS_KEY" in bedrock.secrets
    assert tool_info("opencode", {}, {}, "openai/gpt").credentials == ("OPENAI_API_KEY",)


@pytest.mark.parametrize(("name", "key"), [("claude", "ANTHROPIC"), ("codex", "CODEX")])
def test_sandbox_exposes_the_login_only_without_an_api_key(name, key, tmp_path):
    write_files(tmp_path, {".claude/.credentials.json": "{}", ".codex/auth.json": "{}"})
    env = {"HOME": str(tmp_path)}
    assert len(tool_info(name, env, {}).writes) == 1
    assert tool_info(name, {**env, f"{key}_API_KEY": "k"}, {}).writes == ()


def test_read_config_accepts_a_bom_comments_and_trailing_commas(tmp_path):
    text = '\ufeff{\r\n// one\r\n"url": "http://a/*b*/,]", /* two */ "list": [1, ],\r\n}'
    write_files(tmp_path, {"c.jsonc": text})
    assert read_config(tmp_path / "c.jsonc") == {"url": "http://a/*b*/,]", "list": [1]}


def test_opencode_gateway_url_can_come_from_a_variable(tmp_path):
    text = (
        '{"provider": {"corp": {"options": {"baseURL": "{env:GATEWAY}/v1", "timeout": {env:T}}}}}'
    )
    write_files(tmp_path, {".config/opencode/config.json": text})
    env = {"HOME": str(tmp_path), "GATEWAY": "https://gw", "T": "5"}
    assert tool_info("opencode", env, {}, "corp/big").endpoints == (("gw", 443),)


@pytest.mark.parametrize(
    ("name", "file", "text"),
    [
        ("claude", "work [tree]/.claude/settings.json", '{"model": "a"\n"permissions": {}}'),
        ("codex", "home/.codex/config.toml", 'model = "a"\nmodel_provider = corp'),
        ("opencode", "work [tree]/opencode.json", '{"model": "corp/a"\n"provider": {}}'),
        ("opencode", "home/.config/opencode/opencode.json", '{"model": "corp/a"\n"provider": {}}'),
    ],
)
def test_malformed_agent_settings_fail_the_step(name, file, text, tmp_path):
    machine = AgentMachine(tmp_path, name)
    write_files(tmp_path, {file: text})
    assert not tool_info(name, machine.env, {}).installed
    message = machine.run("Go").failure["message"]
    assert message.startswith(f"Cannot read {tmp_path / file}: ")
    assert "line 2" in message
