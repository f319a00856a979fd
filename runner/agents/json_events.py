"""What the built-in tools share: each is a program that prints one JSON event a line."""

from __future__ import annotations

import asyncio
import json
import uuid
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import ClassVar

from runner.agents.installation import locate
from runner.agents.job import PromptJob, PromptUsage
from runner.agents.lines import Lines, MaskedLines
from runner.agents.records import MISSHAPEN, parse_record
from runner.agents.sessions import UnusableSessionError
from runner.agents.tasks import finish
from runner.agents.tool import Json, Tool, ToolInfo, ToolReply
from runner.errors import BatonError, Code
from runner.process.spawn import Command

POLL_SECONDS = 0.1
ARGUMENT_LIMIT = 30_000  # characters; Linux takes 128 KiB in one argument


class Outcome:
    """What one start of the program has said so far."""

    def __init__(self) -> None:
        self.started = False  # it has opened its session
        self.reply: ToolReply | None = None
        self.error: BatonError | None = None
        self.excused = False  # the reply stands, whatever the exit status
        self.hopeless = False  # stop it, rather than wait for its retries
        # Of the calls that start a program for the agent: why one could not, and whether any ran.
        self.obstacle = ""
        self.has_run = False
        self.stderr: deque[str] = deque(maxlen=8)


class BuiltIn(Tool):
    program: ClassVar[str]

    def __init__(
        self, job: PromptJob, spent: PromptUsage, folder: Path, schema: Json | None
    ) -> None:
        super().__init__(job, spent, folder, schema)
        self.outcome = Outcome()
        self.in_sandbox = job.lease.get("confine", {}).get("isolation") == "sandbox"
        self._has_started = False

    @classmethod
    @abstractmethod
    def facts(cls, env: Mapping[str, str], model: str | None) -> ToolInfo: ...

    @abstractmethod
    def headless(self) -> tuple[list[str], dict[str, str]]:
        """The arguments and environment that read a prompt from standard input."""

    @abstractmethod
    def interactive(self, prompt: str) -> tuple[list[str], dict[str, str]]: ...

    @abstractmethod
    def on_event(self, event: Json) -> None:
        """Log the event, count its tokens and update `outcome`."""

    def poll(self) -> None:
        """Count the tokens that the events leave out."""

    def after_exit(self) -> None:
        """Record what the program tells only in its files. It may have been stopped."""

    async def send(self, prompt: str) -> int:
        """Run the program headless on this prompt, and give its exit status."""
        return await self.launch(*self.headless(), prompt.encode(errors="replace"))

    async def ask(self, prompt: str) -> ToolReply:
        resuming = bool(self.id) and not self._has_started
        status = await self.send(prompt)
        outcome, said = self.outcome, "\n".join(self.outcome.stderr)
        self._has_started |= outcome.started
        if resuming and not outcome.started:
            raise UnusableSessionError(f"{self.program} could not open it. {outcome.error or said}")
        if outcome.error:
            raise outcome.error
        if outcome.obstacle and not outcome.has_run:
            cause = outcome.obstacle.strip()
            raise BatonError(Code.TOOL_FAILED, f"{self.program}'s tools could not work: {cause}")
        if outcome.reply is None or (status and not outcome.excused):
            how = f"exited with status {status}" if status else "ended without an answer"
            raise BatonError(Code.TOOL_FAILED, f"{self.program} {how}. {said}".strip())
        if self.schema is None and not outcome.reply.text.strip():
            raise BatonError(Code.TOOL_FAILED, f"{self.program} ended without an answer.")
        await self._note_version()
        return outcome.reply

    async def converse(self, prompt: str) -> ToolReply:
        if len(prompt) > ARGUMENT_LIMIT:
            prompt = f"Read your task from {self.write('task.md', prompt)}, and do it."
        before = await self._model_turns()
        # At the start of a message, /, ! and words such as `exit` are commands to the interface.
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
        said = [text for speaker, text in after[len(before) :] if speaker == "assistant"]
        return ToolReply(said[-1] if said else "")

    async def launch(
        self, arguments: list[str], env: Mapping[str, str], stdin: bytes | int | None = None
    ) -> int:
        self.outcome = Outcome()
        command = Command([self.path(), *arguments], self.job.cwd, env, stdin)
        with Lines(self._on_stdout) as out, MaskedLines(self.job.masker, self._on_stderr) as err:
            running = asyncio.ensure_future(self.job.run(command, out, err))
            try:
                while not (running.done() or self.outcome.hopeless):
                    await asyncio.wait([running], timeout=POLL_SECONDS)
                    if self.outcome.started:  # a reader could lock a database that it is making
                        self.poll()
            finally:
                running.cancel()
                try:
                    await finish(running)
                finally:
                    self.poll()
                    self.after_exit()
        return 1 if running.cancelled() else running.result()

    def fail(self, message: str, *, rejected: bool = False) -> None:
        advice = " Check the key or login that it was given." if rejected else ""
        text = f"{self.program} failed: {message.rstrip('. ')}.{advice}"
        self.outcome.error = BatonError(Code.TOOL_FAILED, text)
        self.outcome.hopeless = rejected

    def path(self) -> str:
        if found := locate(self.program, self.job.env):
            return found
        raise BatonError(Code.TOOL_FAILED, f"{self.program} is not on PATH. Install it first.")

    def fork_id(self) -> str:
        return str(uuid.uuid4())

    def hidden_keys(self, credentials: Iterable[str]) -> list[str]:
        """The credentials that the agent's shell must not see: those the step did not ask for."""
        wanted = self.job.lease["envScope"]["provide"] if "envScope" in self.job.lease else []
        return [name for name in credentials if name not in wanted]

    def read_lines(self, path: Path) -> list[Json]:
        """A session file's records, masked. A tool that was killed may have left half a line."""
        parsed = map(parse_record, path.read_bytes().split(b"\n"))
        return [self.job.masker.json(record) for record in parsed if record]

    async def write_lines(self, name: str, records: list[Json]) -> None:
        lines = (json.dumps(record, separators=(",", ":")) + "\n" for record in records)
        await asyncio.to_thread(lambda: self.write(name, "".join(lines)))

    async def _model_turns(self) -> list[tuple[str, str]] | None:
        """What the model has said and called in the session, if that can be read."""
        try:
            turns = self.dialogue(await asyncio.to_thread(self.records))
            return [turn for turn in turns if turn[0] in ("assistant", "call")]
        except MISSHAPEN as error:
            self.log("session", f"its last answer cannot be read: {error!r}")
            return None

    async def _note_version(self) -> None:
        """Ask the program, where its events and its session did not say."""
        if "tool_version" not in self.spent.usage:
            said = bytearray()
            command = Command([self.path(), "--version"], self.job.cwd, self.job.env)
            if await self.job.run(command, said.extend, lambda _: None) == 0 and said.split():
                self.spent.usage["tool_version"] = said.split()[-1].decode(errors="replace")

    def _on_stdout(self, line: str) -> None:
        try:
            self.on_event(parse_record(line))
        except MISSHAPEN:
            self.log("event not understood", line)
        self.poll()

    def _on_stderr(self, text: str) -> None:
        self.outcome.stderr.append(text[:500])
        self.log(self.program, text)
