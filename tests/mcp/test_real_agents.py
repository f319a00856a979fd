"""Each real agent calls the tools of a real MCP server, and never sees its key."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.agents.machine import ALL_MODELS
from tests.rigs import mcp_server
from tests.rigs.baton import COMMAND, Baton, Done
from tests.rigs.container import CONTAINER, need_back_end
from tests.rigs.mcp_server import FOUND, KEY, KEY_NAME, serving_http
from tests.rigs.model_script import Answer, Mcp, Say, Shell
from tests.rigs.tools import agent_variables

WEB_KEY = "dummy-web-key-83d0c1f6a2"
SEARCH = (
    "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | grep -az dummy-[dw]; echo searched-$?"
)
ENTRY = {"command": "python", "args": ["tools/docs.py"], "env": {KEY_NAME: f"${{{KEY_NAME}}}"}}


@pytest.fixture
def run(tmp_path, model):
    def run(tool, step, files=None, prefix=()):
        with serving_http(WEB_KEY) as url:
            files = {
                "tools/docs.py": Path(mcp_server.__file__).read_text(),
                ".mcp.json": json.dumps({"mcpServers": {"docs": ENTRY}}),
                ".baton/config.yaml": f"mcp: {{web: {{url: '{url}/mcp', bearer: WEB}}}}",
                **(files or {}),
            }
            step += f", model: {ALL_MODELS[tool]}"
            body = f"steps: [{{id: a, prompt: Look it up, mcp: [docs, web], {step}}}]"
            repo = Baton.with_workflow(tmp_path, body, files).repo
            env = os.environ | model.env | {KEY_NAME: KEY, "WEB": WEB_KEY}
            env |= agent_variables(tool, env["PATH"])
            argv = [*prefix, *COMMAND, "run", "flow", "--json", f"--tools=default={tool}"]
            done = subprocess.run(argv, cwd=repo, env=env, capture_output=True, text=True)
        print(done.stderr)
        stored = [path for path in Path(env["BATON_HOME"]).rglob("*") if path.is_file()]
        assert any(path.parent.name == "sessions" for path in stored)
        seen = [done.stdout, done.stderr, *(request.text for request in model.requests)]
        seen += (path.read_bytes().decode(errors="replace") for path in stored)
        assert not [text for text in seen if KEY in text or WEB_KEY in text]
        return Done(done.returncode, done.stdout, done.stderr)

    return run


@pytest.mark.parametrize("tool", ALL_MODELS)
def test_writing_agent_calls_both_kinds_of_server_from_an_offline_sandbox(run, model, tool):
    need_back_end("bubblewrap")
    calls = [Mcp("docs", "lookup", {"word": "alpha"}), Mcp("web", "lookup", {"word": "beta"})]
    calls += [Mcp("docs", "environment", {}), Shell(f"echo fresh-4 > made; {SEARCH}")]
    model.on("Look it up", *calls, Mcp("docs", "read", {"path": "made"}), Say("Done."))
    done = run(tool, "workspace: new, requires: {isolation: sandbox, network: false}")

    assert (done.steps["a"]["status"], done.steps["a"].get("denied", [])) == ("succeeded", [])
    told = model.requests[-1].text
    for words in (f"{FOUND} alpha", f"{FOUND} beta", f"key=<REDACTED:{KEY_NAME}>", "searched-1"):
        assert words in told
    assert told.count("fresh-4") > model.requests[-2].text.count("fresh-4"), "it sees the worktree"
    assert "_API_KEY=" not in told.partition("key=<REDACTED")[2].partition("searched")[0]
    assert any("calls:" in line and "lookup" in line for line in done.err.splitlines())
    assert f"mcp docs: my key is <REDACTED:{KEY_NAME}>" in done.err


@pytest.mark.parametrize(
    ("tool", "isolation"),
    [
        ("claude", "sandbox"),
        ("codex", "none"),
        ("opencode", "none"),
        ("gemini", "sandbox"),
        ("copilot", "sandbox"),
    ],
)
def test_read_only_agent_in_a_container_calls_all_but_denied_tools(run, model, tool, isolation):
    need_back_end("Landlock")
    calls = Mcp("docs", "environment", {}), Mcp("web", "lookup", {"word": "beta"})
    model.on("Look it up", *calls, Mcp("docs", "lookup", {"word": "alpha"}), Say("Done."))
    files = {".claude/settings.json": '{"permissions": {"deny": ["mcp__docs__environment"]}}'}
    if tool == "opencode":
        files["opencode.json"] = '{"permission": {"web_*": "deny"}}'
    else:
        files[".baton/agents/reader.md"] = "---\ntools: Read, mcp__docs\n---\nRead."
    step = f"agent: {'default' if tool == 'opencode' else 'reader'}, workspace: read-only"
    done = run(tool, f"{step}, requires: {{isolation: {isolation}}}", files, CONTAINER)

    assert done.steps["a"]["status"] == "succeeded"
    assert f"{FOUND} alpha" in model.requests[-1].text
    assert "key=<" not in model.requests[-1].text
    assert f"{FOUND} beta" not in model.requests[-1].text


def test_under_landlock_the_shell_finds_no_key_and_git_works(run, model):
    need_back_end("Landlock")
    calls = Mcp("docs", "lookup", {"word": "alpha"}), Shell(f"{SEARCH}; git log --format=seen-%ae")
    model.on("Look it up", *calls, Say("Done."))
    done = run("codex", "workspace: new, requires: {isolation: sandbox}", prefix=CONTAINER)

    assert done.steps["a"]["status"] == "succeeded"
    assert f"{FOUND} alpha" in model.requests[-1].text
    assert re.search(r"searched-1\\nseen-\w+@", model.requests[-1].text)


def test_second_ask_reaches_the_same_server(run, model):
    model.on("Look it up", Say("No JSON."))
    model.on("could not be used", Mcp("docs", "lookup", {"word": "alpha"}), Answer(["a"]))
    done = run("claude", "output: [string]")

    assert done.steps["a"]["outputs"] == ["a"]
    assert f"{FOUND} alpha" in model.requests[-1].text
    assert done.err.count("mcp docs: started") == 1
