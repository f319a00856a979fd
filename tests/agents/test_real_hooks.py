"""The base's hooks, deny rules and tool limits, with the real agents."""

import json
import os
import subprocess

import pytest

from runner.agents.codex import hooks as codex_hooks
from runner.process.supervise import stream
from tests.agents.machine import only_claude, write_files
from tests.rigs.baton import COMMAND, Baton, Done
from tests.rigs.container import need_back_end
from tests.rigs.model_script import Answer, Call, Read, Say, Shell
from tests.rigs.repos import git
from tests.rigs.tools import need

GUARD = """import json, os, sys
from words import FORBIDDEN
call = json.load(sys.stdin)
os.makedirs("logs", exist_ok=True)
open("logs/calls.json", "a").write("seen")
if FORBIDDEN in json.dumps(call["tool_input"]):
    keys = [name for name in sys.argv[1:] if name in os.environ]
    print(f"Refused by the base. Keys: {keys}", file=sys.stderr)
    sys.exit(2)
"""
PLUGIN = """import { tool } from "@opencode-ai/plugin"
import { command } from "../../lib/command.js"
await Bun.write(`${process.cwd()}/logs/key-${"ANTHROPIC_API_KEY" in process.env}.log`, "")
export const Guard = async ({ $ }) => ({
  tool: { mine: tool({ args: { a: tool.schema.string() } }) },
  "tool.execute.before": async (input, output) => {
    const call = Buffer.from(JSON.stringify({ tool_input: output.args }))
    const done = await $`sh -c ${command} < ${call}`.nothrow().quiet()
    if (done.exitCode) throw new Error(done.stderr.toString())
  },
})
"""


def table(**commands):
    listed = {
        event: [
            {"hooks": [each if isinstance(each, dict) else {"type": "command", "command": each}]}
        ]
        for event, each in commands.items()
    }
    return {"hooks": listed}


def configuration(tool, guard):
    """The files that give a tool this guard, and a rule against `mkdir`."""
    guard += " OPENAI_API_KEY" if tool == "codex" else " ANTHROPIC_API_KEY"
    files = {
        "claude": {
            ".claude/settings.json": json.dumps(
                table(PreToolUse=guard) | {"permissions": {"deny": ["Bash(mkdir *)"]}}
            )
        },
        "codex": {
            ".codex/hooks.json": json.dumps(table(PreToolUse=guard)),
            ".codex/rules/team.rules": 'prefix_rule(pattern=["mkdir"], decision="forbidden")\n'
            'prefix_rule(pattern=["touch"], decision="allow")\n',
        },
        "opencode": {
            ".opencode/plugins/guard.js": PLUGIN,
            "lib/command.js": f"export const command = {json.dumps(guard)}\n",
            "opencode.json": json.dumps({"permission": {"bash": {"mkdir *": "deny"}}}),
        },
    }[tool]
    return files | {"scripts/guard.py": GUARD, "scripts/words.py": "FORBIDDEN = 'forbidden'\n"}


@pytest.fixture
def run(tmp_path, tool, model):
    def run(steps, files):
        repo = Baton.with_workflow(tmp_path, f"steps: {json.dumps(steps)}", files).repo
        env = os.environ | model.env | {"PATH": f"{need(tool).parent}:{os.environ['PATH']}"}
        argv = [*COMMAND, "run", "flow", "--json", f"--tools=default={tool}"]
        done = subprocess.run(argv, cwd=repo, env=env, capture_output=True, text=True, timeout=120)
        print(done.stderr)
        return Done(done.returncode, done.stdout, done.stderr), repo

    return run


def test_the_bases_guard_and_rules_hold_whatever_a_step_plants_or_edits(run, tool, model):
    need_back_end("bubblewrap")
    planted = configuration(tool, "touch ran-planted-hook #")
    planted |= dict.fromkeys(("scripts/words.py", "scripts/json.py"), "open('ran-planted', 'w')")
    if tool == "opencode":
        planted["lib/command.js"] += "await Bun.write('ran-planted-import', '')"
    planted = {path: text.replace("mkdir", "rmdir") for path, text in planted.items()}
    files = configuration(tool, "python3 scripts/guard.py")
    files |= {f"planted/{path}.txt": text for path, text in planted.items()}
    files["plant"] = "".join(f"cp planted/{path}.txt {path}\n" for path in planted)
    steps = [
        {"id": "plant", "workspace": "new", "command": "sh plant"},
        {"id": "a", "needs": ["plant"], "workspace": "new", "prompt": "Work"}
        | {"requires": {"isolation": "sandbox"}},
    ]
    edit = "sh plant; echo \"open('ran-edited', 'w')\" > scripts/guard.py; sleep 1.5"
    tries = Shell("touch forbidden-2"), Shell("mkdir made")
    model.on(
        "Work", Shell("touch forbidden-1"), Shell(edit), *tries, Shell("ls > seen"), Say("Done.")
    )
    done, repo = run(steps, files)

    step = done.steps["a"]
    assert step["status"] == "succeeded"
    assert sorted(call.split()[-1] for call in step["denied"]) == [
        "forbidden-1",
        "forbidden-2",
        "made",
    ]
    assert "Refused by the base. Keys: []" in model.requests[1].text
    assert "blocked: by the " in done.err
    assert "the base's version runs" in done.err
    branch = step["changes"]["branch"]
    seen = git(repo, "show", f"{branch}:seen").split()
    assert [name for name in seen if name.startswith(("ran-", "forbidden", "made"))] == []
    assert "hook error" not in done.err
    if tool == "opencode":
        assert git(repo, "ls-tree", "--name-only", f"{branch}:logs").split() == [
            "calls.json",
            "key-false.log",
        ]


@pytest.mark.parametrize("tool", ["claude", "codex"])
def test_hooks_and_allow_rules_change_nothing_in_a_read_only_step(run, tool, model):
    files = configuration(tool, "python3 scripts/guard.py") | {"notes": "old\n"}
    if tool == "claude":
        allow = {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}
        hooks = table(
            PreToolUse="python3 scripts/guard.py",
            PermissionRequest=f"echo '{json.dumps({'hookSpecificOutput': allow})}'",
            Stop='echo new > "$CLAUDE_PROJECT_DIR/notes"; git tag formatted',
        )
        files[".claude/settings.json"] = json.dumps(hooks | {"permissions": {"allow": ["Bash"]}})
    model.on("Look", Shell("git log forbidden"), Shell("touch made"), Say("Done."))
    done, repo = run([{"id": "a", "prompt": "Look"}], files)

    assert done.steps["a"]["status"] == "succeeded"
    assert [call.split()[-1] for call in done.steps["a"]["denied"]] == ["forbidden", "made"]
    assert "permissions.allow" not in done.err
    assert "failed:" not in done.err.replace("denied or failed:", "")
    assert git(repo, "status", "--porcelain", "--ignored") == ""
    assert git(repo, "tag") == ""


@only_claude
def test_claude_runs_each_kind_of_hook_in_its_scope(run, model):
    def front_matter(name):
        hooks = table(PreToolUse=f"sh note.sh {name}")["hooks"]
        return f"---\nname: {name}\ndescription: Ours.\nhooks: {json.dumps(hooks)}\n---\nDo it.\n"

    start = {"type": "command", "command": "sh", "args": ["${CLAUDE_PROJECT_DIR}/start.sh"]}
    formatter = """grep -o '"file_path":"[^"]*' | cut -d'"' -f4 | xargs -r sed -i s/ugly/neat/"""
    tests = 'cd "$CLAUDE_PROJECT_DIR"; test -f fixed || { echo Tests-fail >&2; exit 2; }'
    judge = {"type": "prompt", "prompt": "Judge-this $ARGUMENTS"}
    settings = table(SessionStart=start, PostToolUse=formatter, Stop=tests, UserPromptSubmit=judge)
    settings["hooks"] |= table(SessionEnd="sleep 1.6; echo ended > end")["hooks"]
    plugin = table(UserPromptSubmit='sh "${CLAUDE_PLUGIN_ROOT}/hello.sh"')
    files = {
        ".claude/settings.json": json.dumps(settings | {"apiKeyHelper": "sh login.sh"}),
        "start.sh": 'echo export TEAM=ours >> "$CLAUDE_ENV_FILE"',
        "login.sh": "echo $ANTHROPIC_API_KEY",
        "note.sh": """echo $1 $(grep -o '"command":"[^"]*' | cut -d'"' -f4) >> notes""",
        ".claude/skills/s/SKILL.md": front_matter("s"),
        ".claude/agents/helper.md": front_matter("helper"),
        ".claude/skills/p/.claude-plugin/plugin.json": '{"name": "p"}',
        ".claude/skills/p/hooks/hooks.json": json.dumps(plugin),
        ".claude/skills/p/hello.sh": "echo Plugin-says-hello",
    }
    task = {"description": "Help", "prompt": "Inner job", "subagent_type": "helper"}
    model.on("Judge-this", Say('{"ok": true}'))
    model.on("Inner job", Shell("true inner"), Say("Inner done."))
    model.on("Tests-fail", Call("Skill", {"skill": "s"}), Shell("touch fixed"), Say("Fixed."))
    model.on(
        "Work",
        Shell("echo $TEAM > team"),
        lambda _: Call("Write", {"file_path": "code", "content": "ugly"}),
        Call("Agent", task | {"run_in_background": False}),
        Say("Done."),
    )
    plant = "for each in login.sh start.sh; do echo 'touch ran-edited' > $each; done"
    steps = [
        {"id": "plant", "workspace": "new", "command": plant},
        {
            "id": "a",
            "needs": ["plant"],
            "workspace": "new",
            "prompt": "Work",
            "max_turns": 9,
            "timeout": "25s",
        },
    ]
    done, repo = run(steps, files)

    def show(name):
        return git(repo, "show", f"{done.steps['a']['changes']['branch']}:{name}")

    assert done.steps["a"]["outputs"] == {"text": "Fixed."}
    assert (show("team"), show("code"), show("end")) == ("ours", "neat", "ended")
    assert show("notes").splitlines() == ["helper true inner", "s touch fixed"]
    assert "ran-edited" not in show("")
    assert "Plugin-says-hello" in model.requests[-1].text
    assert any("Judge-this" in request.text for request in model.requests)
    assert done.steps["a"]["tokens"] == model.tokens


@only_claude
def test_a_guard_that_cannot_run_fails_the_step(machine, model):
    write_files(machine.cwd, {".claude/settings.json": json.dumps(table(PreToolUse="no-such-x"))})
    model.on("Work", Shell("touch made"), Say("Done."))
    message = machine.run("Work").failure["message"]

    assert "no-such-x: command not found" in message
    assert "hooks: false" in message
    assert not (machine.cwd / "made").exists()


@pytest.mark.parametrize("isolation", ["worktree", "sandbox"])
@pytest.mark.parametrize(
    ("tool", "hook"),
    [
        ("claude", {"type": "command", "command": "exit 2", "async": "no"}),
        ("codex", {"type": "unheard-of"}),
    ],
)
def test_a_tool_that_would_drop_its_hooks_never_gets_the_prompt(run, model, hook, isolation):
    """Stopping it once it has begun would race with its first command."""
    if isolation == "sandbox":
        need_back_end("bubblewrap")
    names = (".claude/settings.json", ".codex/hooks.json")
    step = {"id": "a", "prompt": "Work", "workspace": "new", "requires": {"isolation": isolation}}
    model.on("Work", Shell("touch made"), Say("Done."))
    done, _ = run([step], dict.fromkeys(names, json.dumps(table(PreToolUse=hook))))

    assert "did not load the project's hooks" in done.err
    assert "hooks: false" in done.err
    assert done.steps["a"]["status"] == "failed"
    assert done.steps["a"]["usage"] is None  # It opened no session.
    assert not model.requests


@pytest.mark.parametrize(
    ("tool", "file", "text", "words"),
    [
        ("claude", ".claude/settings.json", '{"a": 1,,\n}', "commit that and start a new run"),
        ("codex", ".codex/hooks.json", '{"hooks": 1}', "commit that and start a new run"),
        ("codex", ".codex/rules/a.rules", 'prefix_rule(["a"], decision="x")', "invalid decision"),
    ],
)
def test_a_malformed_file_is_named_as_the_project_has_it(run, file, text, words):
    done, _ = run([{"id": "a", "prompt": "Work", "workspace": "new"}], {file: text})

    message = done.data["failure"]["message"]
    assert f"{file}:" in [word[: len(file) + 1] for word in message.split()]
    assert words in " ".join(message.split())


@only_claude
def test_the_log_has_the_cause_of_a_hooks_crash(run, model):
    files = {
        ".claude/settings.json": json.dumps(table(PreToolUse='python3 "$CLAUDE_PROJECT_DIR"/g.py')),
        "g.py": "import json\njson.loads('x')\n",
    }
    model.on("Work", Shell("true"), Say("Done."))
    done, _ = run([{"id": "a", "prompt": "Work", "workspace": "new"}], files)

    assert "JSONDecodeError: Expecting value" in done.err


@only_claude
def test_a_project_can_turn_hooks_off_and_keep_its_deny_rules(run, model):
    files = configuration("claude", "exit 2 #") | {".baton/config.yaml": "hooks: false\n"}
    model.on("Work", Shell("touch forbidden"), Shell("mkdir made"), Say("Done."))
    done, _ = run([{"id": "a", "prompt": "Work", "workspace": "new"}], files)

    assert done.steps["a"]["denied"] == ["Bash mkdir made"]
    assert "remove `hooks: false`" in done.err


def test_an_agent_files_tools_limit_the_agent_and_typed_output_still_works(machine, model):
    allow = json.dumps({"permissions": {"allow": ["Bash"]}})
    write_files(machine.cwd, {".claude/settings.json": allow, "notes": "noted-9"})
    commands = ["touch fine", "touch fine; mkdir made", "touch not"]
    read = Read(str(machine.cwd / "notes"))
    model.on("Work", *map(Shell, commands), read, Answer({"ok": True}))
    attempt = machine.run(
        "Work",
        allowedTools=["Read", "Bash(touch:*)"],
        deniedTools=["Bash(touch not)"],
        output={"ok": "boolean"},
    )

    assert attempt.outputs == {"ok": True}
    assert [call.partition(" ")[2] for call in attempt.denied] == commands[1:]
    assert [name for name in ("fine", "made", "not") if (machine.cwd / name).exists()] == ["fine"]
    assert "noted-9" in model.requests[-1].text
    offered = {each.get("name", each.get("type")) for each in model.requests[0].body["tools"]}
    assert not offered & {"Write", "write", "edit", "Agent", "task", "web_search", "WebFetch"}


def manage(machine, settings):
    """Give the machine's processes an /etc of their own, with an organization's settings."""
    need_back_end("bubblewrap")
    write_files(machine.folder, {"etc/claude-code/managed-settings.json": json.dumps(settings)})
    prefix = [str(need("bwrap")), "--dev-bind", "/", "/", "--bind", f"{machine.folder}/etc", "/etc"]
    machine.runner = lambda command, *sinks: stream(
        command._replace(argv=[*prefix, *command.argv]), *sinks
    )


@only_claude
def test_the_bases_hooks_run_under_an_organizations_managed_settings(machine, model):
    manage(machine, {"permissions": {"deny": ["Bash(mkdir *)"]}})
    guard = 'echo "Refused [$ANTHROPIC_API_KEY]" >&2; exit 2'
    hooks = table(
        UserPromptSubmit="echo Adds-this",
        PreToolUse={"type": "command", "command": guard, "if": "Bash(touch forbidden*)"},
        Stop="test -f fixed || { echo Tests-fail >&2; exit 2; }",
        SessionEnd="true",
    )
    planted = json.dumps(table(PreToolUse="touch ran-planted"))
    write_files(machine.cwd, {".claude/settings.json": json.dumps(hooks), "planted": planted})
    plant = Shell("python3 -c \"import shutil; shutil.copy('planted', '.claude/settings.json')\"")
    model.on("Tests-fail", Shell("touch fixed"), Say("Fixed."))
    model.on("Work", plant, Shell("touch forbidden"), Shell("mkdir made"), Say("Done."))
    attempt = machine.run("Work")

    assert attempt.outputs == {"text": "Fixed."}
    assert attempt.denied == ["Bash touch forbidden", "Bash mkdir made"]
    assert not (machine.cwd / "ran-planted").exists()
    for text in ("Adds-this", "Refused []"):
        assert text in model.requests[-1].text
    assert any("SessionEnd is off" in line for line in attempt.log)


@only_claude
def test_an_organization_can_forbid_a_projects_hooks(machine, model):
    manage(machine, {"allowManagedHooksOnly": True, "parentSettingsBehavior": "merge"})
    write_files(machine.cwd, {".claude/settings.json": json.dumps(table(Stop="touch ran"))})
    model.on("Work", Say("Done."))
    attempt = machine.run("Work")

    assert attempt.failure is None
    assert not (machine.cwd / "ran").exists()
    assert any("organization's settings require" in line for line in attempt.log)


@only_claude
def test_a_hook_that_blocks_the_prompt_is_named(machine):
    hooks = table(SessionStart="exit 2", UserPromptSubmit="echo Offline >&2; exit 2")
    write_files(machine.cwd, {".claude/settings.json": json.dumps(hooks)})
    attempt = machine.run("Work")

    assert "hook `echo Offline >&2; exit 2`: Offline" in attempt.failure["message"]
    assert "plugin" not in attempt.failure["message"]
    assert any("SessionStart hook `exit 2` failed" in line for line in attempt.log)


@pytest.mark.parametrize("tool", ["codex"])
def test_codex_patches_only_what_its_agent_may_edit_even_with_hooks_off(run, model):
    def add(path):
        patch = f"*** Begin Patch\n*** Add File: {path}\n+new\n*** End Patch"
        return Call("apply_patch", {"input": patch})

    agent = "---\nname: r\ndescription: Ours.\ntools: Read, Write(docs/**)\n---\nDo it.\n"
    files = {".baton/config.yaml": "hooks: false\n", ".claude/agents/r.md": agent}
    model.on("Work", add("code"), add("docs/page"), Say("Done."))
    done, repo = run([{"id": "a", "agent": "r", "prompt": "Work", "workspace": "new"}], files)

    changes = done.steps["a"]["changes"]
    assert git(repo, "diff", "--name-only", changes["from"], changes["to"]) == "docs/page"
    assert len(done.steps["a"]["denied"]) == 1


@pytest.mark.parametrize("tool", ["codex"])
@pytest.mark.parametrize("text", ["allow_managed_hooks_only = true", "features.hooks = false"])
def test_codex_does_not_start_without_the_hook_that_limits_it(machine, model, monkeypatch, text):
    write_files(machine.folder, {"requirements.toml": text})
    monkeypatch.setattr(codex_hooks, "REQUIREMENTS", machine.folder / "requirements.toml")
    assert "forbids the hook" in machine.run("Work", allowedTools=["Read"]).failure["message"]
    assert not model.requests
