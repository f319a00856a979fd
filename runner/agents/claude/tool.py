"""Run Claude Code: its command line, events, token counts and session file."""

import asyncio
import json
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path

from runner.agents.builtin import (
    POLL_SECONDS,
    BuiltInTool,
    checked_uuid,
    main_argument,
    text_of,
    was_masked,
)
from runner.agents.claude import limits, logins, mcp, permissions, settings
from runner.agents.claude.hooks import END_TIMEOUT, ProjectHooks
from runner.agents.claude.usage import UsageCounter
from runner.agents.installation import read_config, table
from runner.agents.limits import ProviderError
from runner.agents.sessions import SavedSession
from runner.agents.streams import StdinPipe, open_stdin_pipe
from runner.agents.tool import Json, PromptJob, PromptUsage, ToolReply
from runner.agents.tool_args import with_tool_args
from runner.agents.tool_limits import ToolLimits
from runner.errors import BatonError, Code

READ_TOOLS = "Read,Grep,Glob,Skill"
WRITE_TOOLS = f"{READ_TOOLS},Edit,Write,NotebookEdit,Bash,Task,WebFetch,WebSearch"
REPEATABLE = ("--add-dir", "--allowedTools", "--disallowedTools")  # Their values add up.
# These tools would leave the step's worktree, schedule later work or wait for a person.
DENIED_TOOLS = "EnterWorktree,CronCreate,ScheduleWakeup,AskUserQuestion,EnterPlanMode,ExitPlanMode"
# The errors when there is no shell, or the project enables Claude's sandbox and it cannot start.
NO_SHELL = r"No suitable shell found|Exit code \d+\s+bwrap: "
# Baton decides what a step may do, so a project's allow rules would add nothing.
UNTRUSTED = r"Ignoring \d+ permissions\.allow entr"
HOOK_BLOCKED = r"PreToolUse:\S+ hook error: "  # The log has it under its name.


class Claude(BuiltInTool):
    program = "claude"
    info = staticmethod(settings.info)

    def __init__(self, job: PromptJob, spent: PromptUsage, folder: Path) -> None:
        super().__init__(job, spent, folder)
        # With an API key, use a private home: an earlier step could have changed the user's.
        # An interactive user keeps their own home, unless a sandbox hides it.
        personal = job.lease.get("interactive") and not self.in_sandbox
        uses_home = personal or settings.needs_users_home(job.env, in_sandbox=self.in_sandbox)
        self._private_home = not uses_home
        self._home = folder / "home" if self._private_home else settings.home_folder(job.env)
        self._new_id = str(uuid.uuid4())
        self._model = job.lease.get("model")
        self._turns = 0
        self._lacks_login = False  # Its last message says so. Without any key, there is no 401.
        self._last_error: ProviderError | None = None  # What its last message says, likewise.
        self._usage = UsageCounter(self)
        self._has_subagents, self._next_poll = False, 0.0
        self._calls: dict[str, str] = {}  # Tool calls without a result yet, by id.
        self._stdin: StdinPipe | None = None
        self._reports_idle = False
        self._project = ProjectHooks(self)
        # Pass them on, so that they hold even if the agent rewrites the file.
        self._rules = {kind: permissions.project_rules(job.cwd, kind) for kind in ("deny", "ask")}

    @property
    def _writes_only_run_dir(self) -> bool:
        return self.job.read_only and self.job.writes_run_dir

    @cached_property
    def _git_shell(self) -> Path:
        return self.write_git_shell("git-shell")

    def fork_obstacle(self) -> str | None:
        name = permissions.setting_that_runs_code(self.job.cwd)
        return name and f"`{name}` in .claude/settings.json could run the fork's files"

    async def restore(self, saved: SavedSession) -> None:
        self.id = checked_uuid(saved.id)
        await self.write_lines(f"{self.id}.jsonl", saved.records)
        if "continues" in self.job.lease and not self._model:  # It would keep a fallback's model.
            named = (table(each, "attachment", "identity").get("modelId") for each in saved.records)
            self._model = next(filter(None, named), None)

    async def load_hooks(self) -> None:
        env = settings.step_env(self.job.env, self._home if self._private_home else None)
        hidden = self.hidden_secrets(settings.credentials(self.job.env))
        await self._project.load(read_config(self._home / "settings.json"), env, hidden)

    async def send(self, prompt: str) -> int:
        arguments, env = self.headless()
        async with open_stdin_pipe() as self._stdin:
            if request := self._project.callbacks.request():
                self._stdin.send(request)
            # In plain input, a leading / would be a command, and @path would attach any file.
            message = {"role": "user", "content": prompt}
            self._stdin.send({"type": "user", "message": message, "client_composed": True})
            try:
                return await self.launch(arguments, env, self._stdin.descriptor)
            finally:
                await self._project.callbacks.close()

    def headless(self) -> tuple[list[str], dict[str, str]]:
        arguments, env = self._common_options()
        arguments += ["-p", "--input-format=stream-json", "--output-format=stream-json"]
        arguments += ["--verbose", "--include-partial-messages"]
        arguments += (f"--add-dir={path}" for path in self.job.readable)
        if self.id:  # A run that began in CI may resume under a user's own login.
            arguments.append("--allow-account-switch")
        env["CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS"] = env[limits.REPORT_DELAYS] = "1"
        arguments += ["--permission-mode=default", "--permission-prompt-tool=stdio"]
        if not self.job.read_only:
            arguments += [f"--allowedTools={WRITE_TOOLS}", f"--disallowedTools={DENIED_TOOLS}"]
        arguments += (f"--allowedTools=mcp__{link.name}" for link in self.job.mcp)
        if self.schema and self.schema.get("type") == "object":
            arguments.append(f"--json-schema={json.dumps(self.schema)}")
        if limit := self.job.lease.get("maxTurns"):
            if self._turns >= limit:
                raise self._out_of_turns()
            arguments.append(f"--max-turns={limit - self._turns}")
        return with_tool_args(self.job, arguments, REPEATABLE), env

    def interactive(self, prompt: str) -> tuple[list[str], dict[str, str]]:
        arguments, env = self._common_options()
        self.id = self.id or self._new_id
        arguments += (f"--allowedTools=Read(/{path}/**)" for path in self.job.readable)
        return [*with_tool_args(self.job, arguments, REPEATABLE), "--", prompt], env

    def on_event(self, event: Json) -> None:
        match event:
            case {"type": "system", "subtype": "init"}:
                self.progress.started = True
                self.id = checked_uuid(event["session_id"])
                self.spent.usage["model"] = self._usage.model = event["model"]
                self.spent.usage["tool_version"] = event["claude_code_version"]
                self._project.on_start(event)
            case {"type": "system", "subtype": "task_started"}:
                self._has_subagents = True
            case {"type": "system", "subtype": "api_retry"}:
                self._on_retry(event)
            case {"type": "stream_event", "event": {"type": "message_start", "message": message}}:
                self._turns += not event.get("parent_tool_use_id")
                self._usage.on_message(message, event.get("parent_tool_use_id"), begins=True)
            case {"type": "stream_event", "event": {"type": "message_delta", "usage": usage}}:
                self._usage.on_message_end(usage, event.get("parent_tool_use_id"))
            case {"type": "assistant" | "user", "message": message}:
                self._lacks_login = event.get("error") == "authentication_failed"
                self._last_error = limits.of_message(event, text_of(message["content"]))
                self._on_message(message, event.get("parent_tool_use_id"))
                self._on_calls(message, event.get("tool_result_meta") or [])
            case {"type": "control_request", "request": {"subtype": "hook_callback"} as request}:
                answer = self._project.callbacks.start(request)
                answer.add_done_callback(partial(self._on_hook_answer, event["request_id"]))
            case {"type": "control_request", "request_id": request_id, "request": request}:
                self._answer(request_id, request)
            case {"type": "system", "subtype": "session_state_changed", "state": state}:
                # Wait for idle: after a result, a subagent may still run and ask for permission.
                self._reports_idle = True
                if state == "idle" and self._stdin:
                    self._stdin.close()
            case {"type": "result"}:
                self._on_result(event)

    def on_stderr(self, text: str) -> None:
        if not re.match(UNTRUSTED, text):
            super().on_stderr(self._project.named(text))

    def fail(self, message: str, *, rejected: bool = False) -> None:
        super().fail(self._project.named(message), rejected=rejected)

    def poll(self) -> None:
        if self._has_subagents and time.monotonic() >= self._next_poll:  # It follows every event.
            self._next_poll = time.monotonic() + POLL_SECONDS / 2
            name = f"{self.id}/subagents/**/*.jsonl"
            found = (*self.folder.glob(name), *self._home.glob(f"projects/*/{name}"))
            self._usage.read_subagents(found)

    def after_exit(self) -> None:
        self._usage.on_exit(self._session_file())

    def model_to_price(self) -> str | None:
        return self._model

    def records(self) -> list[Json]:
        path = self._session_file()
        records = self.read_lines(path) if path else []
        # Drop its debugging copies of each request, which are larger than the conversation.
        records = [record for record in records if not record["type"].startswith("api-request")]
        for record in records:
            if record["type"] == "assistant":
                message = record["message"]
                message["content"] = list(map(_drop_signature, message["content"]))
        return records if any(record["type"] == "user" for record in records) else []

    def dialogue(self, records: list[Json]) -> Iterator[tuple[str, str]]:
        for record in records:
            is_message = record["type"] in ("user", "assistant") and not record.get("isMeta")
            if is_message and record["message"].get("model") != "<synthetic>":
                yield from _turns_of(record["message"])

    def _common_options(self) -> tuple[list[str], dict[str, str]]:
        job = self.job
        # Fail on a malformed file: Claude Code would silently ignore it, deny rules included.
        read_config(job.cwd / ".claude/settings.json", strict=True)
        env = settings.step_env(job.env, self._home if self._private_home else None)
        hidden = self.hidden_secrets(settings.credentials(job.env))
        # Its shell runs this file before each command.
        unset = " ".join(["unset CLAUDE_ENV_FILE", limits.REPORT_DELAYS, *hidden])
        env["CLAUDE_ENV_FILE"] = str(self.write("shell.sh", unset + "\n"))
        env = END_TIMEOUT | env if self._project.arguments else env
        own: Json = {**self._project.settings}
        if job.read_only and not job.lease.get("interactive"):
            own |= permissions.read_only_settings(on_fork=job.on_fork)
        if job.run_dir:  # As an added directory, it would load any skills that a step put there.
            given = own.setdefault("permissions", {})
            given["allow"] = [f"Read(/{job.run_dir}/**)"]
            if self._writes_only_run_dir and not job.lease.get("interactive"):
                given["ask"] += permissions.RUN_DIR_TOOLS  # Whatever a project allows.
        if self.private_shell:
            env["CLAUDE_CODE_SHELL"] = str(self.private_shell)
        if rules := logins.deny_rules(job.private):
            own.setdefault("permissions", {}).setdefault("deny", []).extend(rules)
        own.setdefault("permissions", {}).setdefault("ask", []).extend(self._rules["ask"])
        arguments = [
            f"--settings={json.dumps(own)}",
            *self._project.arguments,
            "--setting-sources=user,project",
            "--strict-mcp-config",
            "--system-prompt-snapshot=off",
        ]
        usual = (READ_TOOLS + ",Bash" * self.has_git_shell).split(",") if job.read_only else None
        if usual and self._writes_only_run_dir:
            usual += permissions.RUN_DIR_TOOLS
        if (offered := permissions.offered_tools(self.tool_limits, usual)) is not None:
            arguments.append(f"--tools={','.join(offered)}")
        denied = [*self._rules["deny"], *job.lease.get("deniedTools", ())]
        arguments += (f"--disallowedTools={rule}" for rule in denied)
        if job.mcp:
            arguments.append(f"--mcp-config={self.write('mcp.json', mcp.config(job.mcp))}")
        if self._model:
            arguments.append(f"--model={self._model}")
        if effort := job.lease.get("effort"):
            arguments.append(f"--effort={effort}")
            env.pop("CLAUDE_CODE_EFFORT_LEVEL", None)  # It would outrank the option.
        if text := self.instructions:
            arguments.append(f"--append-system-prompt-file={self.write('instructions.md', text)}")
        path = self._session_file()
        self._usage.on_start(path)
        arguments.append(f"--resume={path}" if path else f"--session-id={self._new_id}")
        return arguments, env

    def _session_file(self) -> Path | None:
        """Return the session file, moving it out of Claude's home so no unmasked copy remains."""
        if not self.id:
            return None
        path = self.folder / f"{self.id}.jsonl"
        if not path.exists():
            for made in self._home.glob(f"projects/*/{self.id}.jsonl"):
                shutil.move(made, path)
                shutil.rmtree(made.with_suffix(""), ignore_errors=True)
        return path if path.exists() else None

    def _on_retry(self, event: Json) -> None:
        error = limits.of_retry(event)
        self.log("retrying", error.detail)
        if event.get("error_status") not in (401, 403):
            self.on_failed_request(error, event.get("retry_delay_ms", 0) / 1000)
        elif event["attempt"] > 1:  # Allow one retry, which renews a login that has just expired.
            self.fail(error.detail, rejected=True)

    def _on_message(self, message: Json, subagent: str | None) -> None:
        if "usage" in message and message.get("model") != "<synthetic>":
            self.on_reply()
            self._usage.on_message(message, subagent)
        for speaker, text in _turns_of(message):
            if speaker in ("assistant", "call"):
                self.log("says" if speaker == "assistant" else "calls", text)
            elif speaker == "error" and not re.match(HOOK_BLOCKED, text):
                self.log("denied or failed", text)

    def _on_calls(self, message: Json, notes: list[Json]) -> None:
        """Match tool calls to their results, to record denials. `notes` say why one did not run."""
        refused = {
            note["id"]
            for note in notes
            if note.get("permission_decision", {}).get("decision") == "reject"
            or note.get("call_ended") == "target_unavailable"
        }
        for block in message["content"] if isinstance(message["content"], list) else ():
            if block["type"] == "tool_use":
                self._calls[block["id"]] = _call_text(block["name"], block["input"])
            elif call := self._calls.pop(block.get("tool_use_id"), None):
                text = text_of(block.get("content"))
                if block["tool_use_id"] in refused:
                    self.record_denial(block["tool_use_id"], call)
                elif call.startswith("Bash ") and not self.job.read_only:
                    if block.get("is_error") and re.match(NO_SHELL, text):
                        self.progress.start_error = text
                    else:
                        self.progress.any_call_ran = True

    def _answer(self, request_id: str, request: Json) -> None:
        """Respond to a control request, even an unknown one, because Claude Code waits for it."""
        response: Json = {"subtype": "error", "error": "Baton does not answer this request."}
        try:
            if request["subtype"] == "can_use_tool":
                if self.job.read_only:
                    answer = permissions.answer_read_only(request, self._git_shell, self._may_edit)
                else:
                    answer = permissions.answer(request, self.job)
                response = {"subtype": "success", "response": answer}
        finally:
            self._respond(request_id, response)

    def _may_edit(self, name: str, path: str) -> bool:
        """Baton's own `ask` rule hides any of the project's, so one of those forbids it too."""
        rules = ToolLimits(None, self._rules["ask"])
        return self.job.may_write(path) and rules.allows(name, path, str(self.job.cwd))

    def _on_hook_answer(self, request_id: str, answer: asyncio.Future[Json]) -> None:
        if answer.cancelled():
            return
        if error := answer.exception():  # It may be a guard.
            self.hooks.stop(f"a hook could not run: {error}")
        else:
            self._respond(request_id, {"subtype": "success", "response": answer.result()})

    def _respond(self, request_id: str, response: Json) -> None:
        if self._stdin:
            response["request_id"] = request_id
            self._stdin.send({"type": "control_response", "response": response})

    def _on_result(self, event: Json) -> None:
        if self._stdin and (event.get("is_error") or not self._reports_idle):
            self._stdin.close()
        self._usage.on_result(event)
        for denial in event.get("permission_denials", ()):
            call = _call_text(denial["tool_name"], denial["tool_input"])
            self.record_denial(denial["tool_use_id"], call)
        text = event.get("result") or "; ".join(event.get("errors", []))
        if event["subtype"] == "error_max_turns":
            self.progress.error = self._out_of_turns()
        elif event["subtype"] == "error_max_structured_output_retries":
            self.progress.reply, self.progress.ignore_status = ToolReply("", problem=text), True
        elif event["is_error"]:
            is_rejected = self._lacks_login or event.get("api_error_status") == 401
            self.fail(text or event["subtype"], rejected=is_rejected)
            if not self.progress.must_stop:
                self.progress.provider_error = self._last_error
        elif event.get("num_turns") != 0:
            self.progress.reply = ToolReply(text, event.get("structured_output"))
        elif self.progress.reply is None:
            self.fail(f"the prompt never reached the model. {text}")

    def _out_of_turns(self) -> BatonError:
        limit = self.job.lease.get("maxTurns")
        return BatonError(Code.MAX_TURNS, f"claude was not done in {limit} turns. Raise max_turns.")


def _call_text(name: str, arguments: Json) -> str:
    return f"{name} {main_argument(arguments)}"


def _turns_of(message: Json) -> Iterator[tuple[str, str]]:
    content = message["content"]
    if isinstance(content, str):
        content = [{"type": "text", "text": content}]
    for block in content:
        if block["type"] == "text":
            yield message["role"], block["text"]
        elif block["type"] == "tool_use":
            yield "call", _call_text(block["name"], block["input"])
        elif block["type"] == "tool_result":
            yield "error" if block.get("is_error") else "result", text_of(block.get("content"))


def _drop_signature(block: Json) -> Json:
    """Turn a masked thinking block into plain text, because masking breaks its signature."""
    if block["type"] == "thinking" and was_masked(block["thinking"]):
        return {"type": "text", "text": block["thinking"]}
    return block
