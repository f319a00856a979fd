"""How OpenCode's permission rules are collected and ordered."""

import json
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from runner.agents.opencode import permissions, settings
from runner.errors import BatonError
from tests.agents.machine import write_files

PROJECT, HOME = "work/opencode.json", "home/.config/opencode/opencode.json"
NO_PUSH = {"bash": {"git push *": "deny"}}


def decide(folder, files, env=(), **step):
    """Return the action that OpenCode would take for `git push x`: the last matching rule wins."""
    write_files(folder, {name: json.dumps(content) for name, content in files.items()})
    env = {"HOME": str(folder / "home"), **dict(env)}
    config = settings.for_step(env, folder / "work", folder / "own")
    step = {"read_only": False, "interactive": False} | step
    config |= permissions.for_step(config, Path("/scratch"), **step)
    agent = config["agent"].get(config["default_agent"], {})
    return [
        action
        for rules in (config["permission"], agent.get("permission", {}))
        for tool, rule in rules.items()
        for pattern, action in (rule if isinstance(rule, dict) else {"*": rule}).items()
        if fnmatchcase("bash", tool) and fnmatchcase("git push x", pattern)
    ][-1]


@pytest.mark.parametrize(
    ("config", "action"),
    [
        ({}, "allow"),
        ({"permission": "deny"}, "deny"),
        ({"permission": {"ba*": "deny"}}, "deny"),
        ({"permission": {"bash": "allow", "*": "deny"}}, "deny"),
        ({"permission": {"*": "deny", "bash": "allow"}}, "allow"),
        ({"permission": {"bash": "ask"}}, "allow"),
        ({"permission": {"bash": {"git *": "ask"}}}, "deny"),
        ({"permission": {"bash": {"git *": "deny", "*": "ask"}}}, "deny"),
        ({"tools": {"bash": False}}, "deny"),
        ({"agent": {"build": {"permission": NO_PUSH}}}, "deny"),
        ({"mode": {"build": {"tools": {"bash": False}}}}, "deny"),
        ({"agent": {"docs": {"permission": NO_PUSH}}}, "allow"),
        ({"agent": {"docs": {"permission": NO_PUSH}}, "default_agent": "docs"}, "deny"),
    ],
)
def test_every_opencode_rule_syntax_is_applied(tmp_path, config, action):
    assert decide(tmp_path, {PROJECT: config}) == action


def test_opencode_rules_are_read_from_the_home_and_the_environment(tmp_path):
    assert decide(tmp_path / "a", {HOME: {"permission": NO_PUSH}, PROJECT: {}}) == "deny"
    assert decide(tmp_path / "b", {}, {"OPENCODE_PERMISSION": json.dumps(NO_PUSH)}) == "deny"
    content = {"OPENCODE_CONFIG_CONTENT": json.dumps({"permission": NO_PUSH})}
    assert decide(tmp_path / "c", {}, content) == "deny"


def test_project_deny_rule_overrides_a_user_allow_rule(tmp_path):
    home = {"permission": {"bash": {"*": "ask", "git *": "allow"}}}
    assert decide(tmp_path, {HOME: home, PROJECT: {"permission": {"bash": "deny"}}}) == "deny"


def test_ask_rule_is_kept_in_an_interactive_step(tmp_path):
    assert decide(tmp_path, {PROJECT: {"permission": {"bash": "ask"}}}, interactive=True) == "ask"


def test_misspelled_permission_action_fails_and_names_its_file(tmp_path):
    with pytest.raises(BatonError, match=f"{PROJECT}, the permission for bash is 'denied'"):
        decide(tmp_path, {PROJECT: {"permission": {"bash": "denied"}}})
