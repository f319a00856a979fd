"""Run prompts in a temporary home, worktree and session store, as on one machine."""

import asyncio
import os
import subprocess
from pathlib import Path
from tempfile import mkdtemp

import pytest

from runner.agents.prompt import run_prompt
from runner.agents.sessions import SessionStore
from runner.agents.tool import PromptJob, PromptUsage
from runner.process.supervise import stream
from runner.secrets.masker import Masker
from tests.rigs.model_server import KEY
from tests.rigs.tools import agent_variables

SECRET = 'hunter2 "quoted" pass\\word'
MODELS = {
    "claude": "claude-sonnet-4-5",
    "codex": "gpt-5.5",
    "opencode": "anthropic/claude-sonnet-4-5",
}
# The tests of most features leave out the two ACP agents, which have tests of their own.
ALL_MODELS = MODELS | {"gemini": "gemini-2.5-pro", "copilot": "claude-sonnet-4-5"}
# OpenCode spends 40% of a start on its list of all models, so it gets a list with the usual one.
# The tests that name another model, or run `baton`, meet the real list.
QUICK_OPENCODE = {
    "OPENCODE_MODELS_PATH": str(Path(__file__).with_name("opencode_models.json")),
    # Its JavaScript engine would optimize code that runs for only a second.
    "BUN_JSC_useFTLJIT": "0",
    "BUN_JSC_thresholdForOptimizeAfterWarmUp": "10000",
    "BUN_JSC_thresholdForOptimizeSoon": "10000",
}
only_claude = pytest.mark.parametrize("tool", ["claude"])
# OpenCode takes seconds to start, so skip it in tests where it would cover no extra Baton code.
quick_tools = pytest.mark.parametrize("tool", ["claude", "codex"])


class Attempt:
    def __init__(self):
        self.spent, self.log, self.counts = PromptUsage(), [], []
        self.outputs = self.failure = self.task = None

    @property
    def denied(self):
        return list(self.spent.denied.values())

    @property
    def ref(self):
        """The session reference that a later lease would carry."""
        return {"step": "earlier", **self.spent.session}


class AgentMachine:
    def __init__(self, folder, tool, model=None):
        self.folder, self.tool, self.custom_tools = folder, tool, {}
        self.home, self.cwd = folder / "home", folder / "work [tree]"
        self.sessions = folder / "sessions"
        self.store = SessionStore(self.sessions)
        self.runner = stream
        self.home.mkdir(parents=True)
        self.env = {**os.environ, "HOME": str(self.home)}
        if model:
            self.env |= model.env | agent_variables(tool, os.environ["PATH"])
        identity = "[user]\nname = Test\nemail = test@example.com\n"
        (self.home / ".gitconfig").write_text(identity)
        repository = folder / "repository"
        self.git("init", "-q", repository, cwd=folder)
        self.git("commit", "-qm", "Base", "--allow-empty", cwd=repository)
        self.git("worktree", "add", "-qb", "work", self.cwd, cwd=repository)

    def git(self, *arguments, cwd=None):
        options = {"cwd": cwd or self.cwd, "env": self.env, "text": True}
        return subprocess.check_output(["git", *arguments], **options)

    def run(self, prompt, **options):
        return asyncio.run(self.attempt(prompt, **options))

    async def attempt(self, prompt, *, read_only=False, stop_when=None, files=None, **lease):
        """Run one attempt. Cancel it as soon as `stop_when(attempt)` is true."""
        attempt, more = Attempt(), lease.pop("job", {})
        scratch = Path(mkdtemp(prefix="scratch", dir=self.folder))
        write_files(scratch, files or {})

        def check():
            if stop_when and not attempt.task.cancelling() and stop_when(attempt):
                attempt.task.cancel()

        def on_tokens(total):
            attempt.counts.append(total)
            check()

        tool = lease.setdefault("tool", self.tool)
        is_usual = tool == "opencode" and "model" not in lease
        job = PromptJob(
            lease={"run": "r0", "step": "work", "pass": 1, "model": ALL_MODELS.get(tool), **lease},
            prompt=prompt(scratch) if callable(prompt) else prompt,
            cwd=self.cwd,
            env=self.env | (QUICK_OPENCODE if is_usual else {}),
            read_only=read_only,
            run=self.runner,
            log=attempt.log.append,
            on_tokens=on_tokens,
            custom_tools=self.custom_tools,
            sessions=self.store,
            scratch=scratch,
            masker=Masker([("PASSWORD", SECRET), ("MODEL_KEY", KEY)]),
            **more,
        )
        attempt.task = asyncio.create_task(run_prompt(job, attempt.spent))
        while not attempt.task.done():
            await asyncio.wait([attempt.task], timeout=0.02)
            check()
        if not attempt.task.cancelled():
            attempt.outputs, attempt.failure = attempt.task.result()
        print(*attempt.log, attempt.failure, sep="\n")
        assert sorted(path.name for path in scratch.iterdir()) == sorted(files or {})
        return attempt

    def stored(self):
        return "".join(path.read_text() for path in self.sessions.iterdir())


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
