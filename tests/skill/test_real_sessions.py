"""Each real agent finds the skill, and follows it and Baton's turns to a required gate.

The model knows no command of Baton's: it reads them from what the agent sends it. The agent has its
own sandbox and permissions on, with the access that docs/reference/skills.md gives.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

from runner.agents.registry import TOOLS
from tests.agents.machine import MODELS, QUICK_OPENCODE
from tests.rigs import model_wire
from tests.rigs.model_script import Call, Read, Say, Shell
from tests.rigs.model_server import ModelServer
from tests.rigs.repos import commit, git, write
from tests.rigs.tools import ROOT, agent_variables, need

pytestmark = pytest.mark.slow

REQUEST = "Greet the world, with the project's workflow."
# With `tool`, the prompt is held unless Baton knows this agent by its variables.
WORKFLOW = """
    invoke: allow
    inputs: {whom: string}
    steps:
      - id: write
        tool: TOOL
        workspace: new
        prompt: Create greeting.txt with the text "Hello, {{ inputs.whom }}".
      - {id: test, needs: write, workspace: read-only, command: mark "$(cat greeting.txt)"}
      - {id: ship, needs: test, approve: {message: Ship it, required: true}}
"""


def strings_in(value):
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        return [text for member in members for text in strings_in(member)]
    return [value] if isinstance(value, str) else []


class Reader(ModelServer):
    """A model that does what it reads."""

    def __init__(self):
        super().__init__()
        self.has_written = False
        self.last_turn = None

    def reply_to(self, body):
        texts, offered = strings_in(body), model_wire.functions(body)
        if turns := [text for text in texts if re.search(r"(?m)^Run r[0-9a-f]{12} of", text)]:
            self.last_turn = turns[-1]
            return self._follow(turns[-1], offered)
        if len(self.requests) > 3:
            return Say("I am lost.")
        everything = "\n".join(texts)
        if start := re.search(r"in the project's root:\s+```sh\n(.*)\n```", everything):
            return Shell(start[1].replace("VALUE", "world"))
        if listed := re.search(r"file: (r\d+)(/baton-[\w-]+/SKILL.md)", everything):
            return Read(re.search(f"`{listed[1]}` = `(.*)`", everything)[1] + listed[2])
        name = re.search(r"(?:- |<name>)(baton-[\w-]+)", everything)[1]
        return (
            Call("Skill", {"skill": name}) if "Skill" in offered else Call("skill", {"name": name})
        )

    def _follow(self, turn, offered):
        task = re.search(r'(?s)Directory: ([^\n]*).*Create (\S+) with the text "(.*?)"', turn)
        if task and not self.has_written:
            self.has_written, path, text = True, f"{task[1]}/{task[2]}", task[3]
            if "Write" in offered:
                return Call("Write", {"file_path": path, "content": text})
            if "write" in offered:
                return Call("write", {"filePath": path, "content": text})
            patch = f"*** Begin Patch\n*** Add File: {path}\n+{text}\n*** End Patch"
            return Call("apply_patch", {"input": patch})
        if (following := re.search(r"(?m)^Next[^:\n]*: (.*)", turn)) and len(self.requests) < 12:
            return Shell(following[1].replace("YOUR ANSWER", "I wrote it."))
        return Say("Over to you.")


def documented_settings(worktrees):
    """Return the reference's settings for each agent, by their path under the home folder."""
    page = (ROOT / "docs/reference/skills.md").read_text()
    blocks = re.findall(r"(?ms)^`~/(\S+)`:\n\n```\w*\n(.*?)^```", page)
    return {path: text.replace("WORKTREES", str(worktrees)) for path, text in blocks}


def command_and_variables(tool, model):
    variables = model.env | agent_variables(tool, os.environ["PATH"])
    if tool == "claude":
        return ["claude", "--permission-mode=acceptEdits", "-p"], variables
    if tool == "opencode":
        ripgrep = next(need("codex").resolve().parents[2].glob("**/rg"))  # it loads skills with it
        variables["PATH"] += f"{os.pathsep}{ripgrep.parent}"
        own = {"OPENCODE_DISABLE_MODELS_FETCH": "1", "ANTHROPIC_BASE_URL": f"{model.url}/v1"}
        return ["opencode", "run", "--title=Test"], variables | QUICK_OPENCODE | own
    provider = f'{{name="Test", base_url="{model.url}/v1", env_key="OPENAI_API_KEY"}}'
    settings = ("model_provider=test", f"model_providers.test={provider}")
    # The test's folders are under /tmp, which its sandbox would otherwise leave writable.
    settings += ("sandbox_workspace_write.exclude_slash_tmp=true",)
    options = (f"--config={each}" for each in settings)
    return ["codex", "exec", "--sandbox=workspace-write", *options], variables


def converse(baton, tool, model):
    command, variables = command_and_variables(tool, model)
    variables["PATH"] += f"{os.pathsep}{baton.env['PATH']}"
    # A login shell, as Codex starts, would otherwise lose the PATH.
    write(Path.home(), {".bash_profile": f"PATH={variables['PATH']}"})
    done = subprocess.run(
        [*command, f"--model={MODELS[tool]}", REQUEST],
        cwd=baton.repo,
        env=os.environ | variables | {"PWD": str(baton.repo)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=180,
    )
    print(done.stdout, done.stderr, model.last_turn)
    return done.stdout


@pytest.mark.parametrize("tool", MODELS)
def test_an_agent_with_only_the_skill_takes_a_run_to_its_gate(isolated, project, tool):
    baton = project(WORKFLOW.replace("TOOL", tool))
    assert f"{TOOLS[tool].skills_folder}/baton-flow/SKILL.md" in baton("skill").out
    head = commit(baton.repo, {})
    (baton.home / "worktrees").mkdir(exist_ok=True)
    write(Path.home(), documented_settings(baton.home / "worktrees"))
    with Reader() as model:
        assert "Over to you." in converse(baton, tool, model)
    run = baton("status", "last", "--json")
    statuses = {path: step["status"] for path, step in run.steps.items()}
    assert statuses == {"write": "succeeded", "test": "succeeded", "ship": "waiting"}
    assert run.steps["write"]["outputs"] == {"text": "I wrote it."}
    assert baton.marks == ["Hello, world"]
    assert f"baton respond {run.data['run']} ship yes" in model.last_turn
    assert (git(baton.repo, "rev-parse", "HEAD"), git(baton.repo, "status", "-s")) == (head, "")
    assert baton.survivors() == []
