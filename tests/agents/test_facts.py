"""What is known of a tool before it is started."""

import tomllib

import pytest

from runner.agents.codex_settings import as_toml
from runner.agents.machine import read_config
from runner.agents.tools import BUILT_IN, facts
from runner.agents.versions import PACKAGES
from runner.language.definition import CustomTool
from tests.agents.desk import write_files


def test_every_built_in_tool_is_pinned():
    assert list(PACKAGES) == list(BUILT_IN)


def test_a_tool_is_found_on_the_given_path_but_not_in_a_relative_folder(
    tool, tmp_path, monkeypatch
):
    write_files(tmp_path, {f"bin/{tool}": ""})
    (tmp_path / "bin" / tool).chmod(0o755)
    monkeypatch.chdir(tmp_path)
    found = facts(tool, {"PATH": f"{tmp_path}/bin"}, {})
    assert (found.installed, found.reads) == (True, (tmp_path / "bin",))
    assert not facts(tool, {"PATH": "bin"}, {}).installed


def test_a_custom_tool_is_always_installed_and_an_unknown_one_never():
    mine = facts("claude", {}, {"claude": CustomTool("x", ("MY_KEY",), tokens=False)})
    assert (mine.installed, mine.credentials, mine.counts_tokens) == (True, ("MY_KEY",), False)
    assert not facts("nothing", {}, {}).installed


@pytest.mark.parametrize(
    ("name", "env", "model", "expected"),
    [
        ("claude", {}, None, [("api.anthropic.com", 443)]),
        ("claude", {"ANTHROPIC_BASE_URL": "http://gw:81/x"}, None, [("gw", 81)]),
        ("claude", {"ANTHROPIC_BASE_URL": "http://gw:port"}, None, []),
        ("codex", {}, None, [("api.openai.com", 443)]),
        ("codex", {"OPENAI_BASE_URL": "http://gw/v1"}, None, [("gw", 80)]),
        ("opencode", {}, "openai/gpt", [("api.openai.com", 443)]),
        ("opencode", {"ANTHROPIC_BASE_URL": "https://gw"}, "anthropic/x", [("gw", 443)]),
        ("opencode", {}, None, [("api.anthropic.com", 443), ("api.openai.com", 443)]),
    ],
)
def test_the_endpoint_follows_the_environment(name, env, model, expected):
    keys = {"ANTHROPIC_API_KEY": "k", "OPENAI_API_KEY": "k"}
    assert list(facts(name, keys | env, {}, model).endpoints) == expected


def test_a_tool_keeps_only_the_credentials_that_it_will_use():
    assert "AWS_SECRET_ACCESS_KEY" not in facts("claude", {}, {}).credentials
    bedrock = facts("claude", {"CLAUDE_CODE_USE_BEDROCK": "1"}, {})
    assert "AWS_SECRET_ACCESS_KEY" in bedrock.credentials
    assert facts("opencode", {}, {}, "openai/gpt").credentials == ("OPENAI_API_KEY",)


@pytest.mark.parametrize(("name", "key"), [("claude", "ANTHROPIC"), ("codex", "CODEX")])
def test_a_sandbox_opens_the_login_only_where_there_is_no_key(name, key, tmp_path):
    write_files(tmp_path, {".claude/.credentials.json": "{}", ".codex/auth.json": "{}"})
    env = {"HOME": str(tmp_path)}
    assert len(facts(name, env, {}).writes) == 1
    assert facts(name, {**env, f"{key}_API_KEY": "k"}, {}).writes == ()


def test_configuration_is_read_as_people_save_it(tmp_path):
    text = '\ufeff{\r\n// one\r\n"url": "http://a/*b*/,]", /* two */ "list": [1, ],\r\n}'
    write_files(tmp_path, {"c.jsonc": text})
    assert read_config(tmp_path / "c.jsonc") == {"url": "http://a/*b*/,]", "list": [1]}


def test_any_text_survives_codexs_configuration_file():
    text = 'a "b" \\ \n\r\x00\x7f\u2028 😀 = [x]'
    config = {"text": text, "a.b": {text: [{"on": True}, 1.5], "empty": {}}}
    assert tomllib.loads(as_toml(config)) == config
