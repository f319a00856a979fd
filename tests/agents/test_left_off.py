"""`check` and the log name what a step runs without, once, and nothing else."""

import json

import pytest

from runner.project.left_off import left_off
from runner.project.project import Project
from tests.language.samples import workflow
from tests.rigs.baton import Baton
from tests.rigs.repos import write

HOOKS = {"PreToolUse": [{"hooks": [{"type": "command", "command": "./guard"}]}]}
SERVERS = {".mcp.json": {"mcpServers": {"docs": {"command": "a"}, "db": {"command": "b"}}}}
GUARDED = {".claude/settings.json": {"hooks": HOOKS, "permissions": {"deny": ["Read(.env)"]}}}
GEMINI = ".gemini/settings.json"
PROMPT = "id: a, prompt: x, workspace: checkout"


def as_files(files):
    return {k: v if isinstance(v, str) else json.dumps(v, indent=2) for k, v in files.items()}


@pytest.fixture
def named(tmp_path):
    def check(files, keys="", step=PROMPT, header=""):
        flow = workflow([", ".join(filter(None, (step, keys)))], header)
        write(tmp_path, as_files(files) | {".baton/workflows/w.yaml": flow})
        project = Project(tmp_path, {"BATON_HOME": str(tmp_path / "home")}, None, None)
        pulled = project.pull()
        assert pulled.diagnostics == []
        return {f"{x.file}:{x.line} {x.field}": x.message for x in left_off(project, pulled)}

    return check


def test_server_is_named_until_some_step_lists_it_or_all_decline(named):
    [(where, message)] = named(SERVERS).items()
    assert where == ".mcp.json:2 mcpServers"
    assert "servers docs, db are left off" in message and "`mcp: [docs]`" in message
    assert "server db is left off" in named(SERVERS, "mcp: [docs]")[where]
    assert named(SERVERS, header="defaults: {mcp: []}") == {}
    assert named(SERVERS | GUARDED, step="id: a, command: x") == {}
    other = {".baton/workflows/v.yaml": workflow([f"{PROMPT}, mcp: [db]"], name="v")}
    assert named(SERVERS | other, "mcp: [docs]") == {}


def test_agents_servers_are_compared_with_those_that_its_step_inherits(named):
    files = SERVERS | {
        ".claude/agents/r.md": "---\ntools: Read, mcp__docs__search\n---\n",
        ".baton/workflows/c.yaml": workflow([f"{PROMPT}, agent: r"], name="c"),
    }
    found = named(files, step="id: a, workflow: c", header="defaults: {mcp: [db]}")
    assert 'server "docs" is left off' in found[".claude/agents/r.md:2 tools"]
    assert "add mcp__db" in found[".claude/agents/r.md:1 tools"]
    found = named(files, step="id: a, workflow: c", header="defaults: {mcp: [docs]}")
    assert [*found] == [".mcp.json:2 mcpServers"]


def test_guards_of_another_tool_are_named_unless_the_steps_tool_has_its_own(named):
    assert named(GUARDED, "tool: claude") == {}
    both = [".claude/settings.json:2 hooks", ".claude/settings.json:15 permissions.deny"]
    assert [*named(GUARDED, "tool: claude, fallback: [{tool: codex}]")] == both
    assert "step of codex; give the step `tool: claude`" in named(GUARDED, "tool: codex")[both[0]]
    assert named(GUARDED, "tool: gemini")[both[1]].endswith("its own in .gemini/policies/")
    assert [*named(GUARDED | {".codex/hooks.json": {"hooks": HOOKS}}, "tool: codex")] == both[1:]


@pytest.mark.parametrize(
    ("tool", "file"),
    [("gemini", GEMINI), ("copilot", ".github/hooks/a.json"), ("codex", ".codex/hooks.json")],
)
def test_hooks_are_on_in_their_own_tool_unless_the_project_turns_them_off(named, tool, file):
    files, where = {file: {"hooks": HOOKS}}, f"{file}:2 hooks"
    assert named(files, f"tool: {tool}") == {}
    assert f"`tool: {tool}`" in named(files, "tool: claude")[where]
    files[".baton/config.yaml"] = "hooks: false"
    assert "remove `hooks: false`" in named(files, f"tool: {tool}")[where]
    assert named(files, "tool: claude") == {}


def test_tool_that_cannot_keep_to_an_agents_tools_is_named(named):
    files = {".claude/agents/r.md": "---\ntools: Read\n---\n"}
    files[".baton/config.yaml"] = "custom_tools: {mine: {command: x}}"
    assert named(files, "agent: r, tool: claude") == {}
    [message] = named(files, "agent: r, tool: mine").values()
    assert "mine cannot limit its tools, so its step is held" in message


def test_model_of_an_agent_is_not_named_where_the_step_has_its_own(named):
    files = {".claude/agents/r.md": "---\nmodel: opus\n---\n"}
    assert [*named(files, "agent: r, tool: codex")] == [".claude/agents/r.md:2 model"]
    assert named(files, "agent: r, tool: codex, model: gpt-5.5") == {}


@pytest.mark.parametrize(
    ("tool", "file", "content", "key"),
    [
        ("claude", ".claude/settings.json", {"enabledPlugins": {"a@b": True}}, "2 enabledPlugins"),
        ("claude", ".claude/settings.local.json", {"permissions": {"allow": ["Bash"]}}, None),
        ("claude", ".claude/settings.local.json", {"hooks": HOOKS}, "2 hooks"),
        ("codex", ".codex/config.toml", 'approval_policy = "never"\nmodel = "m"', "2 model"),
        ("codex", ".codex/config.toml", 'sandbox_mode = "read-only"', "1 sandbox_mode"),
        ("codex", ".codex/config.toml", '\n[mcp_servers.docs]\ncommand = "x"', "2 mcp_servers"),
        ("opencode", "opencode.jsonc", '// A\n{"model": "a/b", "theme": "x", "lsp": false,}', None),
        ("opencode", "opencode.json", {"mcp": {"a": {"enabled": False}}}, None),
        ("opencode", "opencode.json", {"plugin": ["./a.js", ["./b.js", {}]]}, None),
        ("opencode", "opencode.json", {"plugin": ["from-npm"]}, "2 plugin"),
        ("opencode", "opencode.json", {"formatter": {"x": {}}}, "2 formatter"),
        ("opencode", "opencode.json", {"agent": {"build": {"prompt": "x"}}}, "3 agent.build"),
        ("gemini", GEMINI, {"context": {"fileName": "A.md"}, "ui": {"theme": "x"}}, None),
        ("gemini", GEMINI, {"tools": {"core": [], "sandbox": True}}, "4 tools.sandbox"),
        ("gemini", GEMINI, {"contextFileName": "A.md"}, "2 contextFileName"),
        ("gemini", GEMINI, {"mcpServers": {"a": {}}, "mcp": {"allowed": ["a"]}}, "2 mcpServers"),
        ("copilot", ".github/mcp.json", {"mcpServers": {"a": {}}}, "2 mcpServers"),
        ("copilot", ".github/lsp.json", {}, "1 "),
    ],
)
def test_setting_that_is_not_loaded_is_named_only_for_its_own_tool(named, tool, file, content, key):
    assert [*named({file: content}, f"tool: {tool}")] == ([f"{file}:{key}"] if key else [])
    assert named({file: content}, "tool: " + ("codex" if tool == "claude" else "claude")) == {}


@pytest.mark.parametrize("tool", ["codex", "opencode", "gemini"])
def test_subagents_that_a_tool_does_not_load_are_named(named, tool):
    assert [*named({f".{tool}/agents/a.md": "x"}, f"tool: {tool}")] == [f".{tool}/agents:1 "]


def test_keys_share_one_warning_until_the_step_is_given_them(named):
    files = {".codex/config.toml": 'model = "m"\na = 1\nb = 2\n[features]\nc = true'}
    found = named(files, "tool: codex")
    assert [*found] == [".codex/config.toml:1 model", ".codex/config.toml:2 a"]
    assert found[".codex/config.toml:2 a"].endswith("(likewise b, features.c)")
    files[".baton/config.yaml"] = "tool_args: {codex: [-c, a=1, -c, features.c=true]}"
    assert [*named(files, "tool: codex, model: m")] == [".codex/config.toml:3 b"]


CLAUDE, COPILOT = ".claude/settings.json", ".github/hooks/a.json"


def hooks(event, **group):
    return {"hooks": {event: [HOOKS["PreToolUse"][0] | group]}}


@pytest.mark.parametrize(
    ("tool", "file", "content", "words"),
    [
        ("claude", CLAUDE, hooks("PreTooluse"), 'did you mean "PreToolUse"?'),
        ("claude", CLAUDE, hooks("PreToolUse", matcher="Edit|bash"), 'did you mean "Bash"?'),
        ("claude", CLAUDE, hooks("PreToolUse", matcher="Bash|bash|mcp__.*"), None),
        ("claude", CLAUDE, hooks("PermissionDenied"), None),
        ("claude", CLAUDE, hooks("Stop", hooks=[{"comand": "x"}]), "`command` must be text"),
        ("claude", CLAUDE, {"permissions": {"deny": ["Bash(rm:*"]}}, "denies nothing"),
        ("claude", CLAUDE, {"permissions": {"deny": ["bash(rm:*)"]}}, 'did you mean "Bash"?'),
        ("claude", CLAUDE, {"permissions": {"deny": ["Bash(:(){ :|:& };:)", "mcp__a"]}}, None),
        ("claude", CLAUDE, '{"a": 1,\n"b": 2,,\n}', "(line 2: "),
        ("codex", ".codex/hooks.json", hooks("pre_tool_use"), 'did you mean "PreToolUse"?'),
        ("codex", ".codex/hooks.json", hooks("PreModelRequest"), None),
        ("codex", ".codex/config.toml", "model = m", "line 1"),
        ("gemini", GEMINI, hooks("BeforeTools"), 'did you mean "BeforeTool"?'),
        ("gemini", GEMINI, {"tools": {"exclude": ["run_shell_command(rm"]}}, "denies nothing"),
        ("gemini", ".gemini/policies/a.toml", "[[rule]", "fails its tool's steps"),
        ("copilot", COPILOT, hooks("preTooluse"), 'did you mean "preToolUse"?'),
        ("copilot", COPILOT, hooks("userPromptSubmitted"), None),
        ("copilot", COPILOT, "{", "fails its tool's steps"),
        ("opencode", "opencode.json", "{", "fails its tool's steps"),
        ("opencode", "opencode.json", '{"snapshot": {env:ON}}', None),
    ],
)
def test_mistake_in_a_tools_own_settings_is_named(named, tool, file, content, words):
    found = named({file: content}, f"tool: {tool}")
    assert [(where.split(":")[0], words in text) for where, text in found.items()] == (
        [(file, True)] if words else []
    ), found


def test_unreadable_file_is_not_said_to_lack_hooks(named):
    files = {CLAUDE: "{", ".codex/hooks.json": {"hooks": HOOKS}}
    assert [*named(files, "tool: claude")] == [f"{CLAUDE}:1 "]


def test_mistake_in_hooks_that_are_off_is_not_named(named):
    files = {CLAUDE: hooks("PreTooluse"), ".baton/config.yaml": "hooks: false"}
    [message] = named(files, "tool: claude").values()
    assert "remove `hooks: false`" in message


@pytest.mark.parametrize("text", ["{", "[]", '{"hooks": 1, "mcpServers": [], "permissions": 2}'])
def test_malformed_settings_do_not_stop_the_check(named, text):
    files = (".mcp.json", ".claude/settings.json", ".codex/config.toml", "opencode.json", GEMINI)
    found = named(dict.fromkeys(files, text), "tool: claude")
    assert [where.split(":")[0] for where in found] == [CLAUDE] * (text != "[]")


def test_check_and_the_log_name_each_thing_once(tmp_path):
    tool = 'cat >> "$SEEN"; echo {} > "$BATON_RESULT"'
    files = as_files(SERVERS) | {
        ".baton/config.yaml": json.dumps({"custom_tools": {"mine": {"command": tool}}}),
        ".claude/agents/team/x.md": "---\nname: r\nskills: [a]\n---\nBE-STRICT\n",
        ".baton/workflows/other.yaml": workflow([f"{PROMPT}, mcp: [db]"], name="other"),
    }
    step = "prompt: x, agent: r, tool: mine, workspace: read-only"
    body = f"steps: [{{id: a, {step}}}, {{id: b, needs: [a], {step}}}]"
    baton = Baton.with_workflow(tmp_path, body, files)
    check, run = baton("check"), baton("run", "flow", SEEN=tmp_path / "seen")
    assert (check.status, run.status) == (0, 0), run
    *warnings, verdict, _ = check.out.splitlines()
    assert [each.split(":")[0] for each in warnings] == [".claude/agents/team/x.md", ".mcp.json"]
    assert [(run.out + run.err).count(each) for each in warnings] == [1, 1]
    assert "server docs is left off" in warnings[1]
    synced = baton("sync", "--source", "https://example.com/o/baton#v2")
    assert (synced.status, synced.err.splitlines()) == (0, warnings), synced
    assert (verdict, (tmp_path / "seen").read_text().count("BE-STRICT")) == ("flow: valid", 2)
