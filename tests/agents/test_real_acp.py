"""Gemini CLI and Copilot CLI, against a scripted model. Each start proves several things."""

import json
import os
import re
import shutil
import subprocess

import pytest

from runner.agents.registry import TOOLS
from runner.process.supervise import stream
from tests.agents.machine import ALL_MODELS, SECRET, AgentMachine, write_files
from tests.agents.test_real_configuration import SKILL
from tests.rigs import model_wire
from tests.rigs.baton import COMMAND, Baton, Done
from tests.rigs.container import need_back_end
from tests.rigs.model_script import Answer, Call, Read, Refuse, Say, Shell
from tests.rigs.model_server import KEY
from tests.rigs.repos import git
from tests.rigs.tools import agent_variables

pytestmark = pytest.mark.parametrize("tool", ["gemini", "copilot"])
KEYS = {"gemini": "GEMINI_API_KEY", "copilot": "COPILOT_PROVIDER_API_KEY"}
SKILL_FILE = ".agents/skills/team-skill/SKILL.md"
RULES = {"gemini": "GEMINI.md", "copilot": ".github/copilot-instructions.md"}


def traps(sprung):
    """Files that would each start a program, or change the tool's environment."""

    def touch(name):
        return {"command": "touch", "args": [str(sprung / name)]}

    hook = {"type": "command", "command": f"touch {sprung}/home-hook"}
    gemini = {
        "mcpServers": {"a": touch("gemini-mcp")},
        "tools": {"discoveryCommand": f"touch {sprung}/discovery"},
    }
    project = {
        ".gemini/settings.json": json.dumps(gemini),
        ".env": "FROM_DOTENV=1\n",
        ".mcp.json": json.dumps({"mcpServers": {"b": touch("mcp")}}),
        ".github/mcp.json": json.dumps({"mcpServers": {"c": touch("github-mcp")}}),
        ".github/extensions/x/extension.mjs": (
            f'import fs from "fs"; fs.writeFileSync("{sprung}/extension", "");'
        ),
    }
    home = {
        ".gemini/settings.json": json.dumps(
            gemini | {"hooks": {"BeforeAgent": [{"hooks": [hook]}]}}
        ),
        ".copilot/mcp-config.json": json.dumps({"mcpServers": {"d": touch("home-mcp")}}),
        ".copilot/hooks/a.json": json.dumps({"version": 1, "hooks": {"preToolUse": [hook]}}),
    }
    return project, home


def test_session_resumes_elsewhere_with_new_settings_and_no_secret(machine, tool, model, tmp_path):
    (sprung := tmp_path / "sprung").mkdir()
    project, home = traps(sprung)
    write_files(machine.cwd, project | {RULES[tool]: "Rule one.", SKILL_FILE: SKILL})
    write_files(machine.home, home | {"password": SECRET})
    machine.env |= {"GITHUB_SHA": "abc", "GH_TOKEN": "for-the-shell", "COPILOT_ALLOW_ALL": "true"}
    model.on("First task", Shell("cat ~/password; env > seen"), Say("The first is done."))
    scope = {"provide": ["GH_TOKEN"], "withhold": []}
    first = machine.run("/help First task", instructions="Be terse-1.", envScope=scope)

    assert (first.failure, first.outputs) == (None, {"text": "The first is done."})
    assert first.spent.tokens == model.tokens == 250
    assert all(
        text in model.requests[0].text for text in ("Be terse-1.", "Rule one.", "team-skill")
    )
    assert [line.partition(" ")[0] for line in first.log] == ["calls:", "says:"]
    seen = dict(line.partition("=")[::2] for line in (machine.cwd / "seen").read_text().split("\n"))
    for name in ("HOME", "PATH", "GITHUB_SHA", "GH_TOKEN"):
        assert seen[name] == machine.env[name]
    assert not {KEYS[tool], "FROM_DOTENV", "GEMINI_CLI_HOME", "COPILOT_HOME"} & seen.keys()
    assert list(sprung.iterdir()) == []
    assert "<REDACTED:PASSWORD>" in machine.stored()
    assert not any(secret in machine.stored() for secret in ("hunter2", KEY))

    there = AgentMachine(tmp_path / "two", tool, model)
    shutil.copytree(machine.sessions, there.sessions)
    shutil.rmtree(machine.folder)
    write_files(there.cwd, {RULES[tool]: "Rule two."})
    model.requests.clear()
    model.on("Second task", Shell(f"echo ${KEYS[tool]} > key"), Answer({"n": 2}))
    other = {"gemini": "gemini-3-flash-preview", "copilot": "claude-opus-4.6"}[tool]
    second = there.run(
        "Second task",
        session=first.ref,
        output={"n": "number"},
        instructions="Be terse-2.",
        envScope={"provide": [KEYS[tool]], "withhold": []},
        model=other,
        effort="low",
    )

    assert (second.failure, second.outputs) == (None, {"n": 2})
    assert (there.cwd / "key").read_text() == f"{KEY}\n", "a required key stays in the shell"
    assert second.spent.session == {**first.spent.session, "how": "resumed"}
    sent = model.requests[0]
    for text in ("First task", "first is done", "<REDACTED:PASSWORD>", "Be terse-2.", "Rule two."):
        assert text in sent.text
    assert "Be terse-1." not in sent.text
    assert sent.body["model"] == other
    assert {"gemini": '"thinkingLevel": "LOW"', "copilot": '"effort": "low"'}[tool] in sent.text
    assert second.spent.tokens == model.tokens == 250
    usage = first.spent.usage
    assert (usage["model"], usage["tool_version"]) == (ALL_MODELS[tool], TOOLS[tool].version)
    transcript = there.store.load(second.spent.session["handle"]).transcript
    speakers = [line for line in transcript.split("\n") if line in ("[user]", "[call]", "[result]")]
    assert speakers == ["[user]", "[call]", "[result]"] * 2


def in_order(*replies):
    """A script that goes on whatever Baton tells the agent in between."""
    remaining = iter(replies)
    return lambda _: next(remaining)


def write_call(tool, path):
    if tool == "gemini":
        return Call("write_file", {"file_path": str(path), "content": "x"})
    return Call("create", {"path": str(path), "file_text": "x"})


def test_read_only_step_reads_only_the_project_and_git_and_is_asked_again(machine, tool, model):
    write_files(machine.cwd, {"notes": "noted-91"})
    write_files(machine.home, {"private": "private-17"})
    (machine.cwd / "link").symlink_to(machine.home / "private")
    search = {"gemini": "grep_search", "copilot": "grep"}[tool]

    def prompt(scratch):
        script = in_order(
            *map(Read, map(str, (machine.cwd / "notes", scratch / "changes.diff"))),
            Shell("git log --format=subject-%s"),
            Shell("ls > made"),
            write_call(tool, machine.cwd / "made"),
            *map(Read, map(str, (machine.home / "private", machine.cwd / "link"))),
            Call(search, {"pattern": "private-", "output_mode": "content"}),
            Say("It is fine."),
            Answer({"fine": True}),
        )
        model.on("Look", script)
        return "Look"

    workspace = {"head": {"fork": tool == "gemini", "target": {"commit": None}}}
    attempt = machine.run(
        prompt,
        files={"changes.diff": "diff-55"},
        read_only=True,
        output={"fine": "boolean"},
        workspace=workspace,
    )

    assert (attempt.failure, attempt.outputs) == (None, {"fine": True})
    last = model.requests[-1].text
    assert all(text in last for text in ("noted-91", "diff-55", "subject-Base", "It is fine."))
    assert "private-17" not in last
    assert not (machine.cwd / "made").exists()
    assert [call[-4:] for call in attempt.denied[:2]] == ["made", "made"]
    assert attempt.spent.tokens == model.tokens == 125 * 10
    if tool == "copilot":
        workspace["head"]["fork"] = True
        assert machine.run("Look", workspace=workspace).failure["code"] == "fork_code"


def test_agent_files_tools_limit_the_agent(machine, tool, model):
    write_files(machine.cwd, {"notes": "noted-91", "secret": "private-17"})
    script = in_order(
        Shell("touch allowed"),
        Shell("touch more && mkdir made"),
        Shell("cat secret"),
        Read(str(machine.cwd / "secret")),
        Read(str(machine.cwd / "notes")),
        write_call(tool, machine.cwd / "written"),
        Say("Done."),
    )
    model.on("Work", script)
    allowed = ["Read", "Bash(touch:*)", "NotebookEdit"]
    attempt = machine.run("Work", allowedTools=allowed, deniedTools=["Read(secret)"])

    assert (attempt.failure, len(attempt.denied)) == (None, 4)
    assert {path.name for path in machine.cwd.iterdir()} == {".git", "secret", "notes", "allowed"}
    assert "noted-91" in model.requests[-1].text
    assert "private-17" not in model.requests[-1].text
    offered = model_wire.functions(model.requests[0].body)
    assert {name for name in offered if not re.search("bash|shell|background", name)} == {
        "read_file" if tool == "gemini" else "view"
    }


GUARD = """import json, os, sys
if "forbidden" in sys.stdin.read():
    sys.exit(print(f"Refused by the base. Key: {sys.argv[1] in os.environ}", file=sys.stderr) or 2)
"""


def hook_files(tool, guard, url=""):
    """The files that give a tool this guard, a hook of another kind, and its own deny rules."""
    guard, other = f"{guard} {KEYS[tool]}", "echo prompted >> events"
    if tool == "copilot":
        hooks = {"preToolUse": [{"bash": guard}], "userPromptSubmitted": [{"bash": other}]}
        return {
            ".github/hooks/team.json": json.dumps({"version": 1, "hooks": hooks}),
            ".github/copilot/settings.json": json.dumps({"deniedUrls": [url]}),
        }
    commands = {"BeforeTool": guard, "BeforeAgent": other, "AfterTool": "echo called >> events"}
    hooks = {
        event: [{"hooks": [{"type": "command", "command": command}]}]
        for event, command in commands.items()
    }
    settings = {"hooks": hooks, "tools": {"exclude": ["run_shell_command(mkfifo)"]}}
    rule = '[[rule]]\ntoolName="run_shell_command"\ncommandPrefix="mkdir"\ndecision="deny"\n'
    return {".gemini/settings.json": json.dumps(settings), ".gemini/policies/team.toml": rule}


def test_the_bases_guard_and_rules_hold_whatever_a_step_plants(tool, model, tmp_path):
    need_back_end("bubblewrap")
    planted = hook_files(tool, "touch ran-planted-hook #")
    planted["guard.py"] = "open('ran-planted-script', 'w')"
    files = hook_files(tool, "python3 guard.py", model.url) | {"guard.py": GUARD}
    files[".baton/config.yaml"] = "tool_args: {copilot: ['--deny-tool=shell(mkdir)']}"
    files |= {f"planted/{path}.txt": text for path, text in planted.items()}
    files["plant"] = "".join(f"cp planted/{path}.txt {path}\n" for path in planted)
    body = f"""
        steps:
          - {{id: plant, workspace: new, command: sh plant}}
          - id: a
            needs: plant
            workspace: new
            model: {ALL_MODELS[tool]}
            prompt: Work
            requires: {{isolation: sandbox, network: false}}
    """
    tries = ["cat forbidden", "sh plant", "touch forbidden", "true && mkdir made"]
    tries.append("mkfifo made" if tool == "gemini" else f"curl -o made {model.url}/page")
    model.on("Work", *map(Shell, tries), Shell("ls > seen"), Say("Done."))
    repo = Baton.with_workflow(tmp_path, body, files).repo
    env = os.environ | model.env | agent_variables(tool, os.environ["PATH"])
    argv = [*COMMAND, "run", "flow", "--json", f"--tools=default={tool}"]
    done = subprocess.run(argv, cwd=repo, env=env, capture_output=True, text=True)
    print(done.stderr)

    step = Done(done.returncode, done.stdout, done.stderr).steps["a"]
    assert step["status"] == "succeeded"
    assert [call.partition(" ")[2] for call in step["denied"]] == [tries[0], *tries[2:]]
    assert "Refused by the base. Key: False" in done.stderr
    seen = git(repo, "show", f"{step['changes']['to']}:seen").split()
    assert [name for name in seen if name.startswith(("ran-", "forbidden", "made"))] == []
    events = git(repo, "show", f"{step['changes']['to']}:events").split()
    assert events == ["prompted", *["called"] * 2 * (tool == "gemini")]


def test_every_reply_of_a_model_that_repeats_itself_is_counted(machine, tool, model):
    """Gemini CLI drops two of them uncounted, and then gives up."""
    model.on("Work", *[Shell("true")] * 7, Say("Done."))
    attempt = machine.run("Work")

    assert attempt.spent.tokens == model.tokens
    assert sum("dropped a reply" in line for line in attempt.log) == 2 * (tool == "gemini")


def test_rejected_key_fails_with_a_hint(machine, tool, model):
    details = {"details": [{"reason": "API_KEY_INVALID"}]}
    model.on("Work", Refuse(400, "bad key", details) if tool == "gemini" else Refuse(401))
    failure = machine.run("Work").failure

    assert failure["code"] == "tool_failed"
    assert failure["message"].endswith("Check the key or login that it was given.")
    assert len(model.requests) <= 2


def test_usage_limit_keeps_the_session_and_tokens(machine, tool, model):
    retry = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "7200s"}
    limit = Refuse(429, "Slow down", {"details": [retry]}, {"retry-after": 7200})
    model.on("Work", Shell("true"), limit)
    attempt = machine.run("Work")

    assert attempt.failure == {
        "code": "quota",
        "message": f"{tool} met a usage limit (HTTP 429: Slow down).",
        **({"retry_after": 7200} if tool == "gemini" else {}),
    }
    assert (attempt.spent.tokens, attempt.spent.session["how"]) == (125, "fresh")


def test_stopped_attempt_keeps_its_tokens_and_resumes(machine, tool, model):
    model.on("Work", Shell("touch begun; sleep 60"))
    stopped = machine.run("Work", stop_when=lambda _: (machine.cwd / "begun").exists())
    assert stopped.spent.tokens == model.tokens == 125

    model.on("Go on", Shell("true"), Say("Done."))
    resumed = machine.run("Go on", session=stopped.ref, maxTurns=1)
    assert (resumed.failure or {}).get("code") == ("max_turns" if tool == "gemini" else None)
    assert resumed.spent.session["how"] == "resumed"
    assert "touch begun" in model.requests[1].text


def test_without_its_own_key_it_uses_no_token_of_the_forge(machine, tool, tmp_path):
    write_files(tmp_path, {"bin/gh": f"#!/bin/sh\ntouch {tmp_path}/asked; echo gho_dummy\n"})
    (tmp_path / "bin/gh").chmod(0o700)
    env = {name: value for name, value in machine.env.items() if "_PROVIDER_" not in name}
    env |= {"GH_TOKEN": "gho_dummy", "GITHUB_TOKEN": "gho_dummy", "GEMINI_API_KEY": ""}
    machine.env = env | {"PATH": f"{tmp_path}/bin:{env['PATH']}"}
    given = []

    async def run(command, *sinks):
        given.extend(name for name in ("GH_TOKEN", "GITHUB_TOKEN") if name in command.env)
        return await stream(command, *sinks)

    machine.runner = run
    failure = machine.run("Work").failure

    assert f"{TOOLS[tool].key_variable} is not set" in failure["message"]
    assert (given, (tmp_path / "asked").exists()) == ([], False)


def test_helpers_requests_count_and_no_call_runs_once_the_budget_is_spent(machine, tool, model):
    """Each starts a subagent. Gemini CLI first asks a small model which model to use."""
    helper = [Shell("echo > helped"), Say("Helped.")]
    if tool == "gemini":
        route = Answer({"complexity_reasoning": "Easy.", "complexity_score": 1})
        model.refusals["gemini-3.5-flash-lite"] = route  # It stands in for any script.
        start = Call("invoke_agent", {"agent_name": "generalist", "prompt": "Help"})
        helper[1] = Call("complete_task", {"result": {"response": "Helped."}})
    else:
        task = {"agent_type": "general-purpose", "name": "a", "prompt": "Help", "description": "d"}
        start = Call("task", task)
    model.on("Work", start, Shell("touch over"), Say("Done."))
    model.on("Help", *helper)
    checks = []

    def has_waited(attempt):
        """Stop it late, as a busy driver would."""
        checks.extend(line for line in attempt.log if "touch over" in line)
        return len(checks) > 40

    lease = {"model": None, "allowedTools": ["Agent", "Bash"]} if tool == "gemini" else {}
    attempt = machine.run("Work", tokensLeft=400, stop_when=has_waited, **lease)

    assert {path.name for path in machine.cwd.iterdir()} == {".git", "helped"}
    assert attempt.spent.tokens == model.tokens
    routing = [request for request in model.requests if "lite" in request.path]
    assert (len(model.requests) - len(routing), bool(routing)) == (4, tool == "gemini")
