"""Run Copilot CLI through ACP: its command line, session file, token counts and errors."""

import json
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from runner.agents.acp.builtin import BuiltInAcpTool
from runner.agents.acp.tool import ONLY_READS
from runner.agents.builtin import checked_uuid, new_records
from runner.agents.copilot import events, hooks, settings, tool_guard
from runner.agents.installation import table
from runner.agents.limits import ProviderError
from runner.agents.sessions import SavedSession, UnusableSessionError
from runner.agents.tool import SHAPE_ERRORS, Json, PromptJob, PromptUsage, ToolReply
from runner.agents.tool_args import with_tool_args

OPTIONS = (
    *("--acp", "--no-auto-update", "--disable-client-telemetry", "--disable-builtin-mcps"),
    *("--no-remote", "--no-remote-export", "--no-ask-user"),
)
REPEATABLE = ("--allow-tool", "--deny-tool", "--additional-mcp-config")
READING = ("view", "grep", "rg", "glob", "skill")
EDITING = ("edit", "create")  # A patch can also move a file, to anywhere.
SHELL = ("bash", "read_bash")
INSTRUCTIONS = "copilot-instructions.md"


class Copilot(BuiltInAcpTool):
    program = "copilot"
    info = staticmethod(settings.info)
    client_capabilities = {"_meta": events.SUBSCRIPTION}  # noqa: RUF012 (never changed)

    def __init__(self, job: PromptJob, spent: PromptUsage, folder: Path) -> None:
        super().__init__(job, spent, folder)
        self._functions: dict[str, Json] = {}  # The name and arguments of each call, by id.
        self._last_failure: ProviderError | None = None  # The last request, if it failed.
        self._hooks_file: Json = {}
        self._answer_text = ""
        self._error: Json = {}  # What ended the turn. ACP shows it only as the model's text.

    def fork_obstacle(self) -> str | None:
        return "Baton cannot control what it loads from the worktree"

    async def restore(self, saved: SavedSession) -> None:
        self.id = checked_uuid(saved.id)
        try:
            records = events.conversation(saved.records)
            first = records[0]["data"].get("selectedModel")
        except SHAPE_ERRORS as error:
            raise UnusableSessionError(f"its events are damaged ({error!r})") from error
        if "continues" in self.job.lease and not self.model:  # It would keep a fallback's model.
            self.model = first
        await self.write_history(self._file(), records)

    async def load_hooks(self) -> None:
        self._hooks_file = await hooks.load(self)

    async def prepare(self) -> None:
        hooks.check_loaded(self.job.cwd)
        job, personal = self.job, settings.home_folder(self.job.env)
        self._answer_text, self._error = "", {}
        self.write("home/settings.json", json.dumps(settings.for_step(job.env, job.cwd)))
        self.write("home/hooks/baton.json", json.dumps(self._hooks_file))
        self.write("home/config.json", json.dumps(settings.stored_login(job.env)))
        self.write(f"home/{INSTRUCTIONS}", self.own_instructions(personal / INSTRUCTIONS))
        # Without a login of its own, it would ask the GitHub CLI for the forge's token.
        self.write("bin/gh", "#!/bin/sh\nexit 1\n").chmod(0o700)

    def headless(self) -> tuple[list[str], dict[str, str]]:
        job, arguments = self.job, list(OPTIONS)
        if self.model:
            arguments.append(f"--model={self.model}")
        if effort := job.lease.get("effort"):
            arguments.append(f"--reasoning-effort={effort}")
        if job.mcp:  # Through ACP, it takes no server that is a program.
            servers = {
                name: {"type": "local", "command": argv[0], "args": argv[1:], "tools": ["*"]}
                for name, argv in ((link.name, link.argv) for link in job.mcp)
            }
            path = self.write("mcp.json", json.dumps({"mcpServers": servers}))
            arguments.append(f"--additional-mcp-config=@{path}")
            arguments += (f"--allow-tool={name}" for name in servers)
        arguments += self._tool_options()
        changed = settings.variables(job.env, self.home, self.shell)
        if job.read_only:  # It reads the temporary folder without asking.
            changed["TMPDIR"] = str(self.write("tmp/.keep", "").parent)
        if self.in_sandbox:  # It runs from its cache, which earlier steps could change.
            changed["COPILOT_PKG_CACHE_HOME"] = str(self.folder / "cache")
        env = self.environment(changed, settings.API_KEYS, hooks.SKIP_LOADED)
        return with_tool_args(job, arguments, REPEATABLE), env

    async def open_session(self, prompt: str) -> str:
        await (self.load_session if self.id else self.new_session)(mcpServers=[])
        self.id = str(uuid.UUID(self.id))  # It becomes part of a path.
        return prompt

    async def objection(self, call: Json) -> str | None:
        await self.hold_over_budget()
        paths = [(self.cwd / each["path"]).resolve() for each in call.get("locations", ())]
        is_own_read = call.get("kind") == "read" and self.job.private.shell
        if is_own_read and any(path.is_relative_to("/proc") for path in paths):
            return "Its own process holds its login."
        if not self.job.read_only:
            return None
        if call.get("kind") == "execute":
            return self.git_objection(call["rawInput"]["command"])
        if call.get("kind") == "read" and paths and all(map(self._is_given, paths)):
            return None
        return None if self.edits_only_run_dir(call) else ONLY_READS

    def describe(self, call: Json) -> str:
        function = self._functions.get(call["toolCallId"])
        return events.call_text(function) if function else super().describe(call)

    def on_stderr(self, text: str) -> None:
        if not text.startswith("Package extraction took"):
            super().on_stderr(text)

    def on_text(self, text: str) -> None:
        """Ignore ACP's text, in which its own notices cannot be told from the model's words."""

    def on_result(self, call: Json) -> None:
        if events.is_denial(table(call, "rawOutput")):
            self.record_denial(call["toolCallId"], self.describe(call))
        super().on_result(call)

    def on_notification(self, method: str, params: Json) -> None:
        if method != events.METHOD or not self.is_prompted:
            return super().on_notification(method, params)
        match params:
            case {"type": "assistant.usage", "data": {"apiCallId": str(request)} as usage}:
                self._count(request, usage)
            case {"type": "assistant.message", "data": data}:
                self.on_progress()
                self._functions.update((x["toolCallId"], x) for x in data.get("toolRequests", ()))
                self.on_turn("assistant", data["content"])
            case {"type": "model.call_failure", "data": data}:
                self._on_failure(data)
        return None

    def poll(self) -> None:
        """Read its file too: it drops the events that it cannot send at once."""
        for event in new_records(self._file(), self.offsets) if self.is_prompted else ():
            with suppress(*SHAPE_ERRORS):
                data = event["data"]
                if event["type"] == "session.usage_record":
                    self._count(data["usage"].get("apiCallId") or event["id"], data["usage"])
                elif event["type"] == "assistant.message" and not events.is_subagents(event):
                    self._answer_text = "" if data.get("toolRequests") else data["content"]
                    self._error = {}
                elif event["type"] == "session.error" and not events.is_subagents(event):
                    self._error = data

    def after_exit(self) -> None:
        progress, error = self.progress, self._error
        if error and not progress.error:
            progress.must_stop = False
            self.fail(
                str(error.get("message")), rejected=error.get("errorType") == "authentication"
            )
            unanswered = None if error.get("statusCode") else self._last_failure
            progress.provider_error = events.provider_error(error) or unanswered
        elif progress.reply:
            progress.reply = ToolReply(self._answer_text)

    def records(self) -> list[Json]:
        has_file = self.id and self._file().exists()
        records = events.conversation(self.read_lines(self._file())) if has_file else []
        return records if any(each["type"] == "user.message" for each in records) else []

    def dialogue(self, records: list[Json]) -> Iterator[tuple[str, str]]:
        return events.dialogue(records)

    def _tool_options(self) -> list[str]:
        job, limits = self.job, self.tool_limits
        tools = tool_guard.offered(limits)
        if job.read_only:
            kept = (*READING, *SHELL * self.has_git_shell, *EDITING * job.writes_run_dir)
            tools = [x for x in tools if x in kept]
        elif limits.allowed is None:
            lacking = [x for x in (*tool_guard.NAMES, tool_guard.PATCH) if x not in tools]
            return [f"--excluded-tools={','.join(lacking)}"] if lacking else []
        tools += (link.name for link in job.mcp)
        return [f"--available-tools={','.join(tools) or 'none'}"]  # An empty list is no limit.

    def _on_failure(self, data: Json) -> None:
        self._last_failure = error = events.provider_error(data)
        if data.get("statusCode") == 401 and data.get("retryAttempt"):  # One retry renews a login.
            self.fail(f"HTTP 401: {events.message(data)}", rejected=True)
        elif error:
            self.log("retrying", error.detail)
            self.on_failed_request(error)
        if self.progress.must_stop:
            self.cancel_turn()

    def _file(self) -> Path:
        return self.home / "session-state" / self.id / "events.jsonl"

    def _is_given(self, path: Path) -> bool:
        """Whether Baton has put this file there for the agent. Its home may hold a login."""
        if self.job.run_dir and path.is_relative_to(self.job.run_dir.resolve()):
            return True
        is_inside = any(path.is_relative_to(each.resolve()) for each in self.job.readable)
        return is_inside and not path.is_relative_to(self.folder.resolve())

    def _count(self, request: str, usage: Json) -> None:
        self._last_failure = None
        self.count_request(request, events.counts(usage), usage.get("model"))
