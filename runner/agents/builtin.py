"""The base class and helpers of built-in agents: programs that print JSON events, one per line."""

import asyncio
import json
import shlex
import sys
import time
import uuid
from abc import abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from runner.agents import read_only_git
from runner.agents.hooks.step import StepHooks
from runner.agents.installation import find_program
from runner.agents.limits import ProviderError, QuotaError
from runner.agents.registry import TOOLS
from runner.agents.sessions import UnusableSessionError
from runner.agents.streams import Lines, MaskedLines
from runner.agents.tool import (
    SHAPE_ERRORS,
    Json,
    PromptJob,
    PromptUsage,
    Tool,
    ToolInfo,
    ToolReply,
    wait_uninterrupted,
)
from runner.agents.tool_limits import ToolLimits
from runner.errors import BatonError, Code
from runner.process.supervise import Command

POLL_SECONDS = 0.1
# How long a tool may retry a failed model request by itself. Some would go on for days.
RETRY_SECONDS = 45
FIRST_CONTACT_SECONDS = 5  # The same, if nothing has ever answered at its URL.
_CAUSES = {
    "limit": "met a usage limit",
    "outage": "met an outage",
    "unreachable": "could not reach its model",
}
ARGUMENT_LIMIT = 30_000  # In characters. Linux allows 128 KiB per argument.


class ProgramProgress:
    """What one run of the program has reported so far."""

    def __init__(self) -> None:
        self.started = False  # It has opened its session.
        self.reply: ToolReply | None = None
        self.error: BatonError | None = None
        self.ignore_status = False  # Use the reply even if the program exits with an error.
        self.must_stop = False  # Stop the program instead of waiting for its retries.
        self.provider_error: ProviderError | None = None  # The cause of `error`, if it may pass.
        self.failing_since: float | None = None  # Its model requests have all failed since then.
        # Why a shell or search call could not start, and whether any such call did run.
        self.start_error = ""
        self.any_call_ran = False
        self.stderr: deque[str] = deque(maxlen=8)


class BuiltInTool(Tool):
    program: str

    def __init__(self, job: PromptJob, spent: PromptUsage, folder: Path) -> None:
        super().__init__(job, spent, folder)
        self.progress = ProgramProgress()
        self.in_sandbox = job.lease.get("confine", {}).get("isolation") == "sandbox"
        self.hooks = StepHooks(self)
        self.tool_limits = ToolLimits(job.lease.get("allowedTools"), job.lease.get("deniedTools"))
        self._has_started = self._has_loaded_hooks = False

    @staticmethod
    @abstractmethod
    def info(env: Mapping[str, str], model: str | None) -> ToolInfo: ...

    @abstractmethod
    def headless(self) -> tuple[list[str], dict[str, str]]:
        """Return the arguments and environment for a run that reads its prompt from stdin."""

    @abstractmethod
    def interactive(self, prompt: str) -> tuple[list[str], dict[str, str]]: ...

    @abstractmethod
    def on_event(self, event: Json) -> None:
        """Log the event, count its tokens and update `progress`."""

    async def load_hooks(self) -> None:
        """Give the base's hooks to `self.hooks`. Called once, before the first prompt."""

    def poll(self) -> None:
        """Count tokens that the events omit. Called regularly while the program runs."""

    def after_exit(self) -> None:
        """Record what the program only reports in its files. Also called after it is stopped."""

    async def send(self, prompt: str) -> int:
        """Run the program headless on this prompt, and return its exit status."""
        return await self.launch(*self.headless(), prompt.encode(errors="replace"))

    async def ask(self, prompt: str) -> ToolReply:
        resuming = bool(self.id) and not self._has_started
        async with self._with_hooks():
            status = await self.send(prompt)
        progress, stderr = self.progress, "\n".join(self.progress.stderr)
        self._has_started |= progress.started
        if progress.error and progress.provider_error:
            raise self._error_for(progress.provider_error)
        if resuming and not progress.started:
            reason = progress.error or stderr
            raise UnusableSessionError(f"{self.program} could not open it. {reason}")
        if progress.error:
            raise progress.error
        if progress.start_error and not progress.any_call_ran:
            cause = progress.start_error.strip()
            raise BatonError(Code.TOOL_FAILED, f"{self.program}'s tools could not work: {cause}")
        if progress.reply is None or (status and not progress.ignore_status):
            how = f"exited with status {status}" if status else "ended without an answer"
            raise BatonError(Code.TOOL_FAILED, f"{self.program} {how}. {stderr}".strip())
        if self.schema is None and not progress.reply.text.strip():
            raise BatonError(Code.TOOL_FAILED, f"{self.program} ended without an answer.")
        await self._note_version()
        return progress.reply

    async def run_interactive(self, prompt: str) -> ToolReply:
        if len(prompt) > ARGUMENT_LIMIT:
            prompt = f"Read your task from {self.write('task.md', prompt)}, and do it."
        before = await self._model_turns()
        # The prefix keeps a leading /, ! or `exit` from being read as a command of the terminal UI.
        async with self._with_hooks():
            arguments, env = self.interactive(f"Your task:\n{prompt}")
            command = Command([self.path(), *arguments], self.job.cwd, env, terminal=True)
            try:
                status = await self.job.run(command, lambda _: None, lambda _: None)
            finally:
                self.poll()
                self.after_exit()
        if status:
            raise BatonError(Code.TOOL_FAILED, f"{self.program} exited with status {status}.")
        self._has_started = True
        after = await self._model_turns()
        if before is None or after is None:
            return ToolReply("")
        if len(after) <= len(before):
            raise BatonError(Code.TOOL_FAILED, f"{self.program} was left before the model replied.")
        replies = [text for speaker, text in after[len(before) :] if speaker == "assistant"]
        return ToolReply(replies[-1] if replies else "")

    async def launch(
        self, arguments: list[str], env: Mapping[str, str], stdin: bytes | int | None = None
    ) -> int:
        self.progress = ProgramProgress()
        command = Command([self.path(), *arguments], self.job.cwd, env, stdin)
        with Lines(self._on_stdout) as out, MaskedLines(self.job.masker, self.on_stderr) as err:
            running = asyncio.ensure_future(self.job.run(command, out, err))
            try:
                while not (running.done() or self.progress.must_stop):
                    await asyncio.wait([running], timeout=POLL_SECONDS)
                    self.hooks.report()
                    if self.progress.started:  # Earlier, we could lock a database being created.
                        self.poll()
            finally:
                running.cancel()
                try:
                    await wait_uninterrupted(running)
                finally:
                    self.poll()
                    self.after_exit()
        return 1 if running.cancelled() else running.result()

    def fail(self, message: str, *, rejected: bool = False) -> None:
        if self.progress.must_stop:  # What a stopped program says is not the cause.
            return
        hint = f" {self.login_hint()}" if rejected else ""
        text = f"{self.program} failed: {message.rstrip('. ')}.{hint}"
        self.progress.error = BatonError(Code.TOOL_FAILED, text)
        self.progress.must_stop = rejected

    def on_reply(self) -> None:
        """Note that a model request has succeeded."""
        self.has_replied, self.progress.failing_since = True, None

    def on_failed_request(self, error: ProviderError, delay: float = 0) -> None:
        """Note a request that the program will repeat. Stop it if that would take too long."""
        progress, now = self.progress, time.monotonic()
        progress.failing_since = progress.failing_since or now
        allowed = FIRST_CONTACT_SECONDS if self._may_be_wrong_url(error) else RETRY_SECONDS
        is_too_long = now - progress.failing_since + (error.retry_after or delay) > allowed
        if is_too_long and not progress.must_stop:
            self.fail(error.detail)
            progress.provider_error, progress.must_stop = error, True

    def on_stderr(self, text: str) -> None:
        self.progress.stderr.append(text[:500])
        self.log(self.program, text)

    def path(self) -> str:
        if found := find_program(self.program, self.job.env):
            return found
        raise BatonError(Code.TOOL_FAILED, f"{self.program} is not on PATH. Install it first.")

    def fork_id(self) -> str:
        return str(uuid.uuid4())

    def hidden_secrets(self, credentials: Iterable[str]) -> list[str]:
        """Return the credentials to hide from the agent's shell: all that the step did not list."""
        wanted = self.job.lease["envScope"]["provide"] if "envScope" in self.job.lease else []
        names = dict.fromkeys((*credentials, *self.job.private.variables))
        return [name for name in names if name not in wanted]

    @property
    def private_shell(self) -> Path | None:
        """A bash that cannot read a cloud login's files, or this tool's process. In a sandbox."""
        shell = self.job.private.shell
        return shell if shell and shell.exists() else None

    @property
    def reenter_script(self) -> str:
        """A BASH_ENV file that moves a `bash -c` into `private_shell`."""
        own = self.job.env.get("BASH_ENV")
        restore = f"BASH_ENV={shlex.quote(own)}" if own else "unset BASH_ENV"
        shell = shlex.quote(str(self.private_shell))
        return f'{restore}\nexec {shell} -c "$BASH_EXECUTION_STRING" "$0" "$@"\n'

    @property
    def has_git_shell(self) -> bool:
        """Whether the agent's shell is limited to reading git."""
        is_unattended = self.job.read_only and not self.job.lease.get("interactive")
        return is_unattended and bool(find_program("git", self.job.env))

    @property
    def instructions(self) -> str:
        """The step's instructions, and any limit on its shell, which saves the model some calls."""
        parts = (self.job.lease.get("instructions"), self.has_git_shell and read_only_git.RULE)
        return "\n\n".join(part for part in parts if part)

    def write_git_shell(self, name: str) -> Path:
        """Write a shell that runs only `git diff`, `log` and `show`, where a sandbox can see it."""
        script = self.write("read_only_git.py", Path(read_only_git.__file__).read_text("utf-8"))
        python = shlex.join([str(Path(sys.executable).resolve()), "-I", "-S", str(script)])
        path = self.write(name, f'#!/bin/sh\nexec {python} {shlex.quote(str(self.job.cwd))} "$@"\n')
        path.chmod(0o700)
        return path

    def read_lines(self, path: Path) -> list[Json]:
        """Read and mask a JSON Lines session file. Skip the partial line of a killed tool."""
        parsed = map(parse_record, path.read_bytes().split(b"\n"))
        return [self.job.masker.json(record) for record in parsed if record]

    async def write_lines(self, name: str, records: list[Json]) -> None:
        lines = (json.dumps(record, separators=(",", ":")) + "\n" for record in records)
        await asyncio.to_thread(lambda: self.write(name, "".join(lines)))

    @asynccontextmanager
    async def _with_hooks(self) -> AsyncIterator[None]:
        if not self._has_loaded_hooks:
            self._has_loaded_hooks = True
            await self.load_hooks()
        try:
            yield
        finally:
            self.hooks.finish()

    def _may_be_wrong_url(self, error: ProviderError) -> bool:
        return error.kind == "unreachable" and not (self.has_replied or self.job.was_reached())

    def _error_for(self, error: ProviderError) -> BatonError:
        message = f"{self.program} {_CAUSES[error.kind]} ({self._line(error.detail).rstrip('.')})."
        if not self._may_be_wrong_url(error):
            return QuotaError(message, error.retry_after)
        endpoints = self.info(self.job.env, self.job.lease.get("model")).endpoints
        where = f" It is set to use {':'.join(map(str, endpoints[0]))}." if endpoints else ""
        return BatonError(Code.TOOL_FAILED, f"{message}{where} Check its base URL and the network.")

    def login_hint(self) -> str:
        env, usual = self.job.env, TOOLS[self.program].key_variable
        info = self.info(env, self.job.lease["model"])
        if (login := info.login).name:
            return f"It logs in to {login.summary}. Check that login, and its access to the model."
        names = info.credentials
        if not names or any(env.get(name) for name in names):
            return "Check the key or login that it was given."
        name = next(each for each in (*self.job.ci_keys, usual, *names) if each in names)
        return (
            f"{name} is not set. In CI, add it as a secret for this job, or give the job a cloud "
            "login. Elsewhere, log in."
        )

    async def _model_turns(self) -> list[tuple[str, str]] | None:
        """Return the model's messages and calls in the session, or None if it cannot be read."""
        try:
            turns = self.dialogue(await asyncio.to_thread(self.records))
            return [turn for turn in turns if turn[0] in ("assistant", "call")]
        except SHAPE_ERRORS as error:
            self.log("session", f"its last answer cannot be read: {error!r}")
            return None

    async def _note_version(self) -> None:
        """Run `--version` if neither the events nor the session reported the version."""
        if "tool_version" not in self.spent.usage:
            out = bytearray()
            command = Command([self.path(), "--version"], self.job.cwd, self.job.env)
            if await self.job.run(command, out.extend, lambda _: None) == 0 and out.split():
                self.spent.usage["tool_version"] = out.split()[-1].decode(errors="replace")

    def _on_stdout(self, line: str) -> None:
        try:
            self.on_event(parse_record(line))
        except SHAPE_ERRORS:
            self.log("event not understood", line)
        self.poll()


def parse_record(text: bytes | str) -> Json:
    """Parse a JSON object. Return an empty dict for anything else."""
    try:
        record = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}


def new_records(path: Path, offsets: dict[Path, int], end: bytes = b"\n") -> list[Json]:
    """Return the JSON objects that a file has gained since its offset, and move that on."""
    try:
        with path.open("rb") as file:
            file.seek(offsets.get(path, 0))
            *lines, rest = file.read().split(end)
            offsets[path] = file.tell() - len(rest)
    except FileNotFoundError:
        return []
    return [parse_record(line + end) for line in lines]


def checked_uuid(session_id: str) -> str:
    try:
        return str(uuid.UUID(session_id))
    except ValueError as error:
        raise UnusableSessionError("its id is not a UUID") from error


def text_of(content: Any) -> str:
    """Return the text of a message's content, which is a string or a list of blocks."""
    if isinstance(content, list):
        return "\n".join(block["text"] for block in content if "text" in block)
    return str(content or "")


def main_argument(arguments: Json) -> str:
    """Return the most informative argument of a tool call, for the log."""
    names = ("command", "cmd", "file_path", "filePath", "pattern", "url", "query", "description")
    known = (str(arguments[name]) for name in names if name in arguments)
    return next(known, json.dumps(arguments, ensure_ascii=False))


def was_masked(text: str) -> bool:
    return "<REDACTED:" in text
