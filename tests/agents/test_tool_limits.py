import pytest

from runner.agents.codex import tool_guard
from runner.agents.opencode import permissions
from runner.agents.tool_limits import ToolLimits

LIMITS = ToolLimits(
    ["Read", "Bash(git diff:*)", "Bash(npm test)", "Edit(docs/**)", "Task(a, b)", "mcp__x"],
    ["Read(.env)", "Bash(git diff --output*)", "WebFetch"],
)


@pytest.mark.parametrize(
    ("tool", "argument", "is_allowed"),
    [
        ("Bash", "git diff", True),
        ("Bash", "git diff 'a; b' 2>&1 && npm test", True),
        ("Bash", "git difftool", False),
        ("Bash", "npm test -- x", False),
        ("Bash", "git diff; rm x", False),
        ("Bash", "git diff\nrm x", False),
        ("Bash", "git diff & rm x", False),
        ("Bash", 'git diff "$(rm x)"', False),
        ("Bash", "git diff `rm x`", False),
        ("Bash", "git diff > x", False),
        ("Bash", "git diff 'open", False),
        ("Bash", "git diff --output=x", False),
        ("Read", "/project/src/a.py", True),
        ("Read", "/project/src/.env", False),
        ("Edit", "docs/a/b.md", True),
        ("Edit", "docs/../a.py", False),
        ("Write", "docs/a.md", False),
        ("Agent", "b", True),
        ("Task", "c", False),
        ("WebFetch", "https://example.com", False),
    ],
)
def test_a_call_must_fit_an_allowed_rule_and_no_denied_one(tool, argument, is_allowed):
    assert LIMITS.allows(tool, argument, "/project") is is_allowed


@pytest.mark.parametrize(
    ("command", "is_allowed"),
    [
        ("sed -n 1,20p a.py | head -n 5", True),
        ('rg -n "def main$" src && ls', True),
        ("sed -i s/a/b/ a.py", False),
        ("sed -n '1e touch x' a.py", False),
        ("sed -n 1p -i a.py", False),
        ("rg --pre ./run x", False),
        ("cat a > b", False),
        ("git diff && touch x", False),
        ("cat a | tee b", False),
        ("find . -name a -delete", False),
        ("apply_patch <<'E'\n*** Begin Patch\nE", False),
        ("python3 a.py", False),
    ],
)
def test_codex_reads_and_searches_through_a_few_commands(command, is_allowed):
    limits = ToolLimits(["Read", "Grep", "Glob", "Bash(git diff:*)"], [])
    assert tool_guard.allows(limits, "Bash", {"command": command}, "/project") is is_allowed


def test_codex_patches_only_the_allowed_paths():
    def allows(*lines):
        return tool_guard.allows(LIMITS, "apply_patch", {"command": "\n".join(lines)}, "/project")

    assert allows("*** Update File: docs/a.md")
    assert not allows("*** Update File: docs/a.md", "*** Move to: a.py")
    assert not allows("*** Add File: docs/new.md")
    outside = {"command": "*** Update File: ../guard.py"}
    assert not tool_guard.allows(ToolLimits(["Edit"], []), "apply_patch", outside, "/project")


def opencode_rules(limits, own, *, read_only=False):
    config = {"permission": own, "agent": {"general": {"permission": {"bash": "allow"}}}}
    settings = permissions.for_step(config, "/s", read_only=read_only, interactive=False, git=True)
    return permissions.with_limits(settings, limits)


def test_opencode_limits_narrow_the_projects_rules_in_every_agent():
    settings = opencode_rules(LIMITS, {"bash": {"npm *": "deny", "git diff main": "deny"}})
    rules = settings["permission"]
    assert list(rules["bash"].items()) == [
        *(("*", "deny"), ("git diff *", "allow"), ("npm *", "deny"), ("npm test", "deny")),
        *(("git diff main", "deny"), ("git diff --output*", "deny")),
    ]
    assert rules["read"]["*/.env"] == rules["grep"] == rules["webfetch"] == "deny"
    assert rules["edit"] == {"*": "deny", "docs/*": "allow", "docs/*/*": "allow"}
    assert settings["agent"]["general"]["permission"]["bash"]["*"] == "deny"


def test_opencode_limits_never_widen_a_read_only_step():
    rules = opencode_rules(ToolLimits(["Bash(git:*)", "Edit(docs/**)"], []), {}, read_only=True)
    allowed = [name for name, action in rules["permission"]["bash"].items() if action == "allow"]
    assert "git log *" in allowed
    assert "git *" not in allowed
    assert set(rules["permission"]["edit"].values()) == {"deny"}
