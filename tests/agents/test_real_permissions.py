"""What the real agents may do, and how their denied calls are reported."""

import json

import pytest

from tests.agents.machine import SECRET, only_claude, write_files
from tests.rigs.model_script import Call, Read, Say, Shell

only_opencode = pytest.mark.parametrize("tool", ["opencode"])


def write(name):
    return Call("Write", {"file_path": name, "content": "x\n"})


def untracked_files(machine):
    return machine.git("ls-files", "--others").split()


def commit(machine, files):
    write_files(machine.cwd, files)
    machine.git("add", "--force", ".")
    machine.git("commit", "-qm", "Configure")


@only_claude
def test_claude_can_edit_sensitive_project_files_in_a_writing_step(machine, model):
    commit(machine, {".bazelrc": "old\n"})
    task = {"description": "Help", "prompt": "Inner job", "subagent_type": "general-purpose"}
    model.on(
        "Configure",
        write(".npmrc"),
        Shell("mkdir -p .cargo && echo x > .cargo/config.toml"),
        Shell("rm .bazelrc"),
        Call("Agent", {**task, "run_in_background": True}),
        Say("Done."),
    )
    model.on("Inner job", Shell("sleep 1"), write(".vscode/settings.json"), Say("Inner done."))
    attempt = machine.run("Configure")

    assert (attempt.failure, attempt.denied) == (None, [])
    assert untracked_files(machine) == [".cargo/config.toml", ".npmrc", ".vscode/settings.json"]
    assert not (machine.cwd / ".bazelrc").exists()
    assert attempt.spent.tokens == model.tokens


@only_claude
def test_claude_is_denied_by_project_rules_and_outside_the_worktree(machine, model):
    rules = {"deny": ["Edit(.npmrc)", "Read(private)"], "ask": ["Bash(touch *)", "Edit(.yarnrc)"]}
    commit(
        machine, {".claude/settings.json": json.dumps({"permissions": rules}), "private": "KEEP"}
    )
    names = [".npmrc", ".yarnrc", ".claude/settings.local.json", "../home/.bashrc"]
    commands = [f"touch '{SECRET}' {'y' * 200} {'y' * 200}", "echo x > .bazelrc; touch made"]
    private = machine.cwd / "private"
    model.on("Try", *map(write, names), *map(Shell, commands), Read(str(private)), Say("No."))
    attempt = machine.run("Try")

    assert attempt.outputs == {"text": "No."}
    assert untracked_files(machine) == []
    assert not (machine.home / ".bashrc").exists()
    assert [call.split()[0] for call in attempt.denied] == ["Write"] * 4 + ["Bash"] * 2 + ["Read"]
    assert attempt.denied[4].startswith("Bash touch '<REDACTED:PASSWORD>' yyy")
    assert max(map(len, attempt.denied)) == 241


@only_opencode
def test_opencode_obeys_project_rules_in_subagents_too(machine, model):
    rules = {
        "*": "ask",
        "bash": {"touch *": "deny", "touch fine": "allow", "mkdir *": "ask"},
        "read": {"private": "deny"},
        "glob": "allow",
        "gl*": "deny",
        "webfetch": "deny",
        "external_directory": "deny",
    }
    build = "---\ndescription: Builds: all\npermission:\n  bash:\n    'cp *': deny\n---\nBuild.\n"
    config = json.dumps({"permission": rules})
    commit(
        machine, {"opencode.json": config, ".opencode/agents/build.md": build, "private": "KEEP"}
    )
    commands = ["touch made", "mkdir asked", "cp private copy", "touch fine"]
    task = {"description": "Help", "prompt": "Inner job", "subagent_type": "general"}
    private = machine.cwd / "private"

    def prompt(scratch):
        reads = Read(str(private)), Read(str(scratch / "changes.diff"))
        model.on("Try", *map(Shell, commands), *reads, Call("task", task), Say("Done."))
        return "Try"

    model.on("Inner job", Shell("touch inner"), Say("Inner done."))
    attempt = machine.run(prompt, files={"changes.diff": "+a-new-line"})

    assert attempt.outputs == {"text": "Done."}
    assert untracked_files(machine) == ["fine"]
    assert "KEEP" not in model.requests[-1].text
    assert "+a-new-line" in model.requests[-1].text
    assert not {"glob", "webfetch"} & {tool["name"] for tool in model.requests[0].body["tools"]}
    denied = [f"bash {command}" for command in commands[:3]]
    assert attempt.denied == [*denied, f"read {private}", "bash touch inner"]

    model.on("Again", Say("Done."))
    assert machine.run("Again", session=attempt.ref).denied == []


@only_opencode
def test_project_rules_can_restrict_but_not_widen_a_read_only_opencode(machine, model):
    rules = {"bash": "allow", "*": "allow", "read": {"private": "deny"}}
    config = {"permission": rules, "agent": {"build": {"permission": {"bash": "allow"}}}}
    commit(machine, {"opencode.json": json.dumps(config), "private": "KEEP", "notes": "noted-3"})
    reads = (Read(str(machine.cwd / name)) for name in ("private", "notes"))
    model.on("Try", Shell("touch made"), *reads, Say("Done."))
    attempt = machine.run("Try", read_only=True)

    assert untracked_files(machine) == []
    assert "KEEP" not in model.requests[-1].text
    assert "noted-3" in model.requests[-1].text
    assert attempt.denied == ["bash touch made", f"read {machine.cwd / 'private'}"]


@pytest.mark.parametrize("tool", ["codex"])
def test_codex_reports_denied_calls_but_not_failed_ones(machine, model):
    patch = "apply_patch <<'END'\n*** Begin Patch\n*** Add File: new\n+x\n*** End Patch\nEND"
    model.on("Try", Shell("touch made"), Shell("cat missing"), Shell(patch), Say("Done."))
    attempt = machine.run("Try", read_only=True)

    assert attempt.outputs == {"text": "Done."}
    assert [call.split()[1] for call in attempt.denied] == ["touch", "apply_patch"]
