"""Run Gemini CLI through ACP: its command line, session file, token counts and errors."""

import asyncio
import json
import shlex
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from runner.agents.acp.builtin import BuiltInAcpTool
from runner.agents.acp.tool import ONLY_READS, result_text
from runner.agents.builtin import checked_uuid, new_records
from runner.agents.gemini import chats, hooks, policy, settings, telemetry
from runner.agents.prices import Counts
from runner.agents.sessions import SavedSession, UnusableSessionError
from runner.agents.tool import SHAPE_ERRORS, Json, PromptJob, PromptUsage
from runner.agents.tool_args import with_tool_args
from runner.agents.tool_limits import NOT_LISTED, ToolLimits
from runner.errors import BatonError, Code

# What it prints at every start, and the stack traces of requests that the telemetry reports.
NOISE = (
    *("(node:", "(Use `node", "missing background pid output"),
    *("[STARTUP]", "The 'metricReader'", "Ripgrep is not available", "YOLO mode is enabled"),
    *("Could not find promptId", "shutdown may only be called", "A shutdown LoggerProvider"),
    *("Attempt ", "Error when talking to Gemini API", "Error handling request", " ", "}"),
)
COUNT_SECONDS = 3
CHANGING_KINDS = ("edit", "delete", "move")
# ACP has no field for the reason of a denial.
DENIALS = (
    "No user is watching. A call that is reported as canceled by the user was denied by one of "
    "this project's rules: do not repeat it, and go on with your task without it."
)


class Gemini(BuiltInAcpTool):
    program = "gemini"
    info = staticmethod(settings.info)

    def __init__(self, job: PromptJob, spent: PromptUsage, folder: Path) -> None:
        super().__init__(job, spent, folder)
        self._chat = chats.register_project(self.home, self.cwd) / "session.jsonl"
        self._telemetry = folder / "telemetry"
        self._functions: dict[str, Json] = {}  # The name and arguments of each call, by id.
        self._last_failure: Json = {}  # The last request, if it failed.
        self._turns = self._replies = 0  # Its model's replies, by the telemetry and by ACP.
        self._open_request: Json = {}  # Its model's request that has no count yet.
        self._last_counts: Counts | None = None  # Those of the one before.
        self._source = "startup"  # How the session began, until its hooks have been told.
        self._hooks = hooks.ProjectHooks(self)
        self._after_hooks: asyncio.Task[None] | None = None
        self._config: Json = {}
        self._policy = ""
        self._asks = False  # It asks about every call.
        self._core_commands = ToolLimits(None, None)

    def fork_obstacle(self) -> str | None:
        return None if self.job.read_only else super().fork_obstacle()

    async def restore(self, saved: SavedSession) -> None:
        try:
            records = chats.conversation(saved.records)
            has_prompt = any(speaker == "user" for speaker, _ in chats.dialogue(records))
        except SHAPE_ERRORS as error:
            raise UnusableSessionError(f"its messages are damaged ({error!r})") from error
        if not has_prompt:
            raise UnusableSessionError("it has no messages")
        await self._write_session(checked_uuid(saved.id), records)
        self._source = "resume"

    async def load_hooks(self) -> None:
        """Also read the settings and rules, once, so that the agent's edits change nothing."""
        job, limits = self.job, self.tool_limits
        await self._hooks.load()
        self._config = config = settings.for_step(job.env, job.cwd, job.lease.get("effort"))
        config["hooks"] = self._hooks.fired_by_tool
        self._core_commands = policy.core_commands(config)
        self._asks = limits.has_patterns or self._hooks.has(hooks.BEFORE, hooks.AFTER)
        self._asks |= bool(self._core_commands and (limits.allowed is not None or self.has_budget))
        if self._asks and not job.read_only and limits.offers("Agent"):
            self.log("left off", "subagents, whose calls no hook or pattern could check")
        rules = policy.for_step(
            limits,
            read_only=job.read_only,
            git=self.has_git_shell,
            asks=self._asks,
            has_budget=self.has_budget,
            edits=job.writes_run_dir,
        )
        self._policy = policy.as_toml([*rules, *policy.stored_denials(job.env, job.cwd, config)])
        del config["tools"]["exclude"]  # Those are rules now.

    async def prepare(self) -> None:
        if not settings.has_login(self.job.env):  # It would go looking for a cloud's credentials.
            raise BatonError(Code.TOOL_FAILED, f"gemini has no login. {self.login_hint()}")
        if not self.id:
            await self._write_session(str(uuid.uuid4()), [])
        job, config, personal = self.job, self._config, settings.home_folder(self.job.env)
        if limit := job.lease.get("maxTurns"):
            if self._turns >= limit:
                raise self.out_of_turns()
            config["model"]["maxSessionTurns"] = limit - self._turns
        self.write("home/.gemini/policies/baton.toml", self._policy)
        self.write("home/.gemini/settings.json", json.dumps(config))
        name = Path(settings.names(config["context"]["fileName"])[0]).name
        texts = (self.own_instructions(personal / name), DENIALS * self._asks)
        self.write(f"home/.gemini/{name}", "\n\n".join(texts))
        for path in settings.login_files(job.env):
            with suppress(FileExistsError):
                (self.home / ".gemini" / path.name).symlink_to(path)
        with suppress(FileExistsError):  # Without one, it looks in every parent folder.
            (self.home / ".gemini/.env").touch(exist_ok=False)

    def headless(self) -> tuple[list[str], dict[str, str]]:
        job = self.job
        mode = "default" if job.read_only or self._asks else "yolo"
        arguments = ["--acp", f"--approval-mode={mode}"]
        arguments += (f"--include-directories={path}" for path in job.readable)
        if job.run_dir and (planted := self._instructions_in(job.run_dir)):
            self.log("left off", f"the run folder, whose {planted} it would take as instructions")
        elif job.run_dir:
            arguments.append(f"--include-directories={job.run_dir}")
        if self.model:
            arguments.append(f"--model={self.model}")
        changed = {
            **settings.variables(job.env, self.home),
            **telemetry.variables(self._telemetry),
        }
        # It wraps a command in a script of its own, so the git shell takes it from a file.
        file = shlex.quote(str(self.folder / "command"))
        from_file = f'set -- "$(command -p cat {file}; command -p rm {file})"'
        env = self.environment(changed, settings.API_KEYS, from_file * job.read_only)
        return with_tool_args(job, arguments, ["--include-directories"]), env

    def path(self) -> str:
        # It reads settings and .env where it starts, and again in the folder of a *new* session.
        # So start it in its home, and have it load a session even if that is empty.
        home, program = shlex.quote(str(self.home)), shlex.quote(super().path())
        script = self.write("start", f'#!/bin/sh\ncd {home} && exec {program} "$@"\n')
        script.chmod(0o700)
        return str(script)

    async def open_session(self, prompt: str) -> str:
        await self.load_session()
        source, self._source = self._source, ""
        return prompt + (await self._hooks.start(source) if source else "")

    async def objection(self, call: Json) -> str | None:
        if self.has_budget:
            await self._wait_for_count()
            await self.hold_over_budget()
        if not (self._asks or self.job.read_only):
            return None
        function = self._function(call)
        is_shell = function["name"] == policy.SHELL
        limits = (self.tool_limits, *[self._core_commands] * is_shell)
        if not all(policy.allows(each, function, self.cwd) for each in limits):
            return NOT_LISTED
        if self.job.read_only and is_shell:
            if reason := self.git_objection(command := function["args"]["command"]):
                return reason
            self.write("command", command)
        elif self.job.read_only and call.get("kind") in CHANGING_KINDS:
            path = function["args"].get("file_path") if function["name"] in policy.EDITING else None
            if not (isinstance(path, str) and self.job.may_write(path)):
                return ONLY_READS
        if self._after_hooks:
            await asyncio.wait([self._after_hooks])
        return await self._hooks.objection(function)

    def on_update(self, update: Json) -> None:
        self._replies += update["sessionUpdate"] == "usage_update"
        super().on_update(update)

    def on_result(self, call: Json) -> None:
        super().on_result(call)
        if call["status"] != "completed":
            return
        if (
            self._asks
            and not call.get("asked")
            and call.get("kind") in ("execute", *CHANGING_KINDS)
        ):
            self.fail("it made a call without asking, so no hook or limit could check it")
            self.progress.must_stop = True
        elif self._hooks.has(hooks.AFTER):
            self._after_hooks = self.start_task(self._after(self._after_hooks, call))

    def describe(self, call: Json) -> str:
        function = self._function(call)
        return chats.call_text(function) if function else super().describe(call)

    def on_stderr(self, text: str) -> None:
        if not text.startswith(NOISE):
            super().on_stderr(text)

    def poll(self) -> None:
        for record in new_records(self._telemetry, self.offsets, telemetry.RECORD_END):
            with suppress(*SHAPE_ERRORS):
                self._on_request(record["attributes"])
        self._read_messages()

    def after_exit(self) -> None:
        """Count a last dropped reply, and give its error's cause, which in ACP may be just 500."""
        progress = self.progress
        if progress.error and not progress.must_stop:
            self._count_dropped_reply()
        self._open_request = {}
        if progress.error and self._last_failure and not progress.provider_error:
            with suppress(*SHAPE_ERRORS):
                self.fail(telemetry.message(self._last_failure))
                progress.provider_error = telemetry.provider_error(self._last_failure)

    def out_of_turns(self) -> BatonError:
        if limit := self.job.lease.get("maxTurns"):
            return BatonError(
                Code.MAX_TURNS, f"gemini was not done in {limit} turns. Raise max_turns."
            )
        return BatonError(Code.TOOL_FAILED, "gemini stopped, since its model was going in circles.")

    def records(self) -> list[Json]:
        records = chats.conversation(self.read_lines(self._chat)) if self.id else []
        return records if any(speaker == "user" for speaker, _ in self.dialogue(records)) else []

    def dialogue(self, records: list[Json]) -> Iterator[tuple[str, str]]:
        return chats.dialogue(records)

    def _instructions_in(self, folder: Path) -> str | None:
        given = settings.names(self._config["context"]["fileName"])
        names = {Path(name).name.lower() for name in (*given, "GEMINI.md")}
        return next((path.name for path in folder.rglob("*") if path.name.lower() in names), None)

    async def _wait_for_count(self) -> None:
        """Wait until the telemetry has the reply that made this call."""
        with suppress(TimeoutError):
            async with asyncio.timeout(COUNT_SECONDS):
                while self._turns < self._replies:
                    await asyncio.sleep(0.01)
                    self.poll()
        self._replies = min(self._replies, self._turns)  # Wait only once for a lost record.

    async def _after(self, earlier: asyncio.Task[None] | None, call: Json) -> None:
        if earlier:
            await asyncio.wait([earlier])
        await self._hooks.after(self._function(call), result_text(call))

    async def _write_session(self, session_id: str, records: list[Json]) -> None:
        self._chat = self._chat.with_name(f"session-baton-{session_id[:8]}.jsonl")
        await self.write_history(self._chat, [chats.header(session_id, self.cwd), *records])
        self.id = session_id

    def _function(self, call: Json) -> Json:
        """Return the call's name and arguments, which it records but does not send."""
        self._read_messages()
        return self._functions.get(call["toolCallId"], {})

    def _read_messages(self) -> None:
        for message in new_records(self._chat, self.offsets):
            with suppress(*SHAPE_ERRORS):
                self._functions.update((each["id"], each) for each in message.get("toolCalls", ()))
                for call_id, response in chats.responses(message):
                    if chats.is_denial(response):
                        self.record_denial(call_id, chats.call_text(self._functions[call_id]))
                    if call_id not in self.calls:  # ACP says nothing of a tool that it lacks.
                        self.log("denied or failed", response.get("error", ""))

    def _count_dropped_reply(self) -> None:
        """It drops a reply that repeats itself before counting it, but that is still billed."""
        if request := self._open_request:
            how = "is counted like the one before" if self._last_counts else "has no known cost"
            self.log("tokens", f"gemini dropped a reply without counting it, so that {how}")
            self.count(str(uuid.uuid4()), self._last_counts, request["model"])

    def _on_request(self, event: Json) -> None:
        name, is_main = event["event.name"], event.get("role") == "main"
        if name == telemetry.REQUEST and is_main:
            self._count_dropped_reply()
            self._open_request = event
        elif name == telemetry.RESPONSE:
            self._last_failure = {}
            counts = telemetry.counts(event)
            if is_main:
                self._open_request, self._last_counts = {}, counts
                self._turns += 1
                self.spent.usage["model"] = event["model"]
            self.count_request(str(uuid.uuid4()), counts, event["model"])
        elif name == telemetry.ERROR:
            self._last_failure = event
            if is_main:
                self._open_request = {}
            if telemetry.is_rejection(event):
                self.fail(telemetry.message(event), rejected=True)
            elif error := telemetry.provider_error(event):
                self.log("retrying", error.detail)
                if is_main:  # It may do without a helper's model.
                    self.on_failed_request(error)
