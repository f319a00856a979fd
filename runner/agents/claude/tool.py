"""Claude Code."""

from __future__ import annotations

import json
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

from runner.agents.claude import permissions
from runner.agents.claude import settings as claude_settings
from runner.agents.claude import usage as claude_usage
from runner.agents.claude.usage import Totals
from runner.agents.installation import read_config
from runner.agents.job import PromptJob, PromptUsage
from runner.agents.json_events import BuiltIn
from runner.agents.open_stdin import OpenStdin, open_channel
from runner.agents.records import checked_uuid, gist, text_of, was_masked
from runner.agents.sessions import SavedSession
from runner.agents.tool import Json, ToolInfo, ToolReply
from runner.errors import BatonError, Code

READING = "Read,Grep,Glob,Skill"
WRITING = f"{READING},Edit,Write,NotebookEdit,Bash,Task,WebFetch,WebSearch"
# These would leave the step's copy, or wait for a later or a person that never comes.
UNSUITABLE = "EnterWorktree,CronCreate,ScheduleWakeup,AskUserQuestion,EnterPlanMode,ExitPlanMode"
INPUTS = ("input_tokens", "cache_creation_input_tokens")
# It has no shell, or the project has turned on its own sandbox where that cannot start.
NO_SHELL = r"No suitable shell found|Exit code \d+\s+bwrap: "


class Claude(BuiltIn):
    program = "claude"

    def __init__(
        self, job: PromptJob, spent: PromptUsage, folder: Path, schema: Json | None
    ) -> None:
        super().__init__(job, spent, folder, schema)
        # With a key to go on, nothing is needed from a home that an earlier step could write to.
        # A person at the terminal keeps theirs, unless a sandbox hides it.
        personal = job.lease.get("interactive") and not self.in_sandbox
        self._own_home = claude_settings.has_key(job.env) and not personal
        self._home = folder / "home" if self._own_home else claude_settings.home_folder(job.env)
        self._new_id = str(uuid.uuid4())
        self._turns = 0
        self._streaming: dict[str | None, str] = {}  # the open request, by subagent
        self._usage: dict[str, dict[str, int]] = {}  # by request, since the last result
        self._accounted = Totals()  # the session's earlier runs, and this one's results
        self._calls: dict[str, str] = {}  # those that have no result yet, by id
        self._channel: OpenStdin | None = None
        self._tells_when_idle = False

    @classmethod
    def facts(cls, env: Mapping[str, str], model: str | None) -> ToolInfo:
        return claude_settings.facts(env)

    async def restore(self, saved: SavedSession) -> None:
        self.id = checked_uuid(saved.id)
        await self.write_lines(f"{self.id}.jsonl", saved.records)

    async def send(self, prompt: str) -> int:
        arguments, env = self.headless()
        async with open_channel() as self._channel:
            # As plain input, a leading / would be a command, and @path would send it any file.
            message = {"role": "user", "content": prompt}
            self._channel.send({"type": "user", "message": message, "client_composed": True})
            if self.job.read_only:
                self._channel.close()
            return await self.launch(arguments, env, self._channel.descriptor)

    def headless(self) -> tuple[list[str], dict[str, str]]:
        arguments, env = self._common()
        arguments += ["-p", "--input-format=stream-json", "--output-format=stream-json"]
        arguments += ["--verbose", "--include-partial-messages"]
        arguments.append(f"--add-dir={self.job.scratch}")
        if self.id:  # a run that began in CI may go on under a person's own login
            arguments.append("--allow-account-switch")
        if self.job.read_only:
            arguments.append("--permission-mode=dontAsk")
        else:
            env["CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS"] = "1"
            arguments += ["--permission-mode=default", "--permission-prompt-tool=stdio"]
            arguments += [f"--allowedTools={WRITING}", f"--disallowedTools={UNSUITABLE}"]
        if self.schema and self.schema.get("type") == "object":
            arguments.append(f"--json-schema={json.dumps(self.schema)}")
        if limit := self.job.lease.get("maxTurns"):
            if self._turns >= limit:
                raise self._out_of_turns()
            arguments.append(f"--max-turns={limit - self._turns}")
        return arguments, env

    def interactive(self, prompt: str) -> tuple[list[str], dict[str, str]]:
        arguments, env = self._common()
        self.id = self.id or self._new_id
        return [*arguments, f"--allowedTools=Read(/{self.job.scratch}/**)", "--", prompt], env

    def on_event(self, event: Json) -> None:
        match event:
            case {"type": "system", "subtype": "init"}:
                self.outcome.started = True
                self.id = checked_uuid(event["session_id"])
                self.spent.usage["model"] = event["model"]
                self.spent.usage["tool_version"] = event["claude_code_version"]
            case {"type": "system", "subtype": "api_retry"}:
                problem = f"HTTP {event.get('error_status')}, {event.get('error')}"
                self.log("retrying", problem)
                # A login that has just expired is renewed by the first retry.
                if event.get("error_status") in (401, 403) and event["attempt"] > 1:
                    self.fail(problem, rejected=True)
            case {"type": "stream_event", "event": {"type": "message_start", "message": message}}:
                self._streaming[event.get("parent_tool_use_id")] = message["id"]
                self._turns += not event.get("parent_tool_use_id")
                self._count(message["id"], message["usage"])
            case {"type": "stream_event", "event": {"type": "message_delta", "usage": usage}}:
                self._count(self._streaming[event.get("parent_tool_use_id")], usage)
            case {"type": "assistant" | "user", "message": message}:
                self._on_message(message)
                self._on_calls(message, event.get("tool_result_meta") or [])
            case {"type": "control_request", "request_id": request_id, "request": request}:
                self._answer(request_id, request)
            case {"type": "system", "subtype": "session_state_changed", "state": state}:
                # A result is not the end while a subagent works on, and may yet ask.
                self._tells_when_idle = True
                if state == "idle" and self._channel:
                    self._channel.close()
            case {"type": "result"}:
                self._on_result(event)

    def after_exit(self) -> None:
        """A run that is stopped, or interactive, gives no result to read its cost from."""
        rest = claude_usage.of_session(self._session_file()).beyond(self._accounted)
        if rest.tokens:
            self._count_rest(rest)

    def records(self) -> list[Json]:
        path = self._session_file()
        records = self.read_lines(path) if path else []
        # The copies of each request that it keeps for debugging outweigh the conversation.
        records = [record for record in records if not record["type"].startswith("api-request")]
        for record in records:
            if record["type"] == "assistant":
                record["message"]["content"] = list(map(_unsigned, record["message"]["content"]))
        return records if any(record["type"] == "user" for record in records) else []

    def dialogue(self, records: list[Json]) -> Iterator[tuple[str, str]]:
        for record in records:
            said = record["type"] in ("user", "assistant") and not record.get("isMeta")
            if said and record["message"].get("model") != "<synthetic>":
                yield from _parts(record["message"])

    def _common(self) -> tuple[list[str], dict[str, str]]:
        job = self.job
        # It passes over a malformed file in silence, and with it the project's deny rules.
        read_config(job.cwd / ".claude/settings.json", strict=True)
        settings, env = claude_settings.for_step(job.env, self._home if self._own_home else None)
        hidden = self.hidden_keys(claude_settings.credentials(job.env))
        # Its shell runs this file before each command.
        unset = " ".join(["unset CLAUDE_ENV_FILE", *hidden])
        env["CLAUDE_ENV_FILE"] = str(self.write("shell.sh", unset + "\n"))
        arguments = [
            f"--settings={json.dumps(settings)}",
            "--setting-sources=user,project",
            "--strict-mcp-config",
            "--system-prompt-snapshot=off",
        ]
        if job.read_only:
            arguments.append(f"--tools={READING}")
        if model := job.lease.get("model"):
            arguments.append(f"--model={model}")
        if text := job.lease.get("instructions"):
            arguments.append(f"--append-system-prompt-file={self.write('instructions.md', text)}")
        path = self._session_file()
        self._accounted = claude_usage.of_session(path)
        arguments.append(f"--resume={path}" if path else f"--session-id={self._new_id}")
        return arguments, env

    def _session_file(self) -> Path | None:
        """A new session starts in the tool's home. Move it out, so that no unmasked copy stays."""
        if not self.id:
            return None
        path = self.folder / f"{self.id}.jsonl"
        if not path.exists():
            for made in self._home.glob(f"projects/*/{self.id}.jsonl"):
                shutil.move(made, path)
                shutil.rmtree(made.with_suffix(""), ignore_errors=True)
        return path if path.exists() else None

    def _on_message(self, message: Json) -> None:
        if "usage" in message and message.get("model") != "<synthetic>":
            self._count(message["id"], message["usage"])
        for speaker, text in _parts(message):
            if speaker in ("assistant", "call"):
                self.log("says" if speaker == "assistant" else "calls", text)
            elif speaker == "error":
                self.log("denied or failed", text)

    def _on_calls(self, message: Json, notes: list[Json]) -> None:
        """Follow each call to its result. `notes` say why one did not run."""
        refused = {
            note["id"]
            for note in notes
            if note.get("permission_decision", {}).get("decision") == "reject"
            or note.get("call_ended") == "target_unavailable"
        }
        for block in message["content"] if isinstance(message["content"], list) else ():
            if block["type"] == "tool_use":
                self._calls[block["id"]] = _call(block["name"], block["input"])
            elif call := self._calls.pop(block.get("tool_use_id"), None):
                text = text_of(block.get("content"))
                if block["tool_use_id"] in refused:
                    self.deny(block["tool_use_id"], call)
                elif call.startswith("Bash "):
                    if block.get("is_error") and re.match(NO_SHELL, text):
                        self.outcome.obstacle = text
                    else:
                        self.outcome.has_run = True

    def _answer(self, request_id: str, request: Json) -> None:
        """It waits for a response, so even a request that is not understood gets one."""
        response: Json = {"subtype": "error", "error": "Baton does not answer this request."}
        try:
            if request["subtype"] == "can_use_tool":
                answer = permissions.answer(request, self.job.cwd, self.job.env)
                response = {"subtype": "success", "response": answer}
        finally:
            if self._channel:
                response["request_id"] = request_id
                self._channel.send({"type": "control_response", "response": response})

    def _on_result(self, event: Json) -> None:
        if self._channel and (event.get("is_error") or not self._tells_when_idle):
            self._channel.close()
        if by_model := event.get("model_usage_since_last_result"):  # the others span earlier runs
            self._count_rest(claude_usage.over_models(by_model))
        for denial in event.get("permission_denials", ()):
            self.deny(denial["tool_use_id"], _call(denial["tool_name"], denial["tool_input"]))
        text = event.get("result") or "; ".join(event.get("errors", []))
        if event["subtype"] == "error_max_turns":
            self.outcome.error = self._out_of_turns()
        elif event["subtype"] == "error_max_structured_output_retries":
            self.outcome.reply, self.outcome.excused = ToolReply("", problem=text), True
        elif event["is_error"]:
            self.fail(text or event["subtype"], rejected=event.get("api_error_status") == 401)
        elif event.get("num_turns") != 0:
            self.outcome.reply = ToolReply(text, event.get("structured_output"))
        elif self.outcome.reply is None:
            self.fail(f"the prompt never reached the model. {text}")

    def _count(self, request: str, usage: Json) -> None:
        """A request's figures come several times, in part, and not in order of size."""
        known = self._usage.setdefault(request, {})
        for name in (*INPUTS, "output_tokens", "cache_read_input_tokens"):
            known[name] = max(known.get(name, 0), usage.get(name) or 0)
        reads = known["cache_read_input_tokens"]
        self.count(request, sum(known.values()) - reads, reads)

    def _count_rest(self, totals: Totals) -> None:
        """Add the cost, and the tokens that were not streamed, such as those of compaction."""
        seen, self._usage = self._usage.values(), {}
        reads = sum(usage["cache_read_input_tokens"] for usage in seen)
        rest = totals.beyond(Totals(sum(sum(usage.values()) for usage in seen) - reads, reads))
        self.count(str(uuid.uuid4()), rest.tokens, rest.cache_reads)
        self.charge(totals.cost)
        self._accounted = self._accounted.plus(totals)

    def _out_of_turns(self) -> BatonError:
        limit = self.job.lease.get("maxTurns")
        return BatonError(Code.MAX_TURNS, f"claude was not done in {limit} turns. Raise max_turns.")


def _call(name: str, arguments: Json) -> str:
    return f"{name} {gist(arguments)}"


def _parts(message: Json) -> Iterator[tuple[str, str]]:
    content = message["content"]
    if isinstance(content, str):
        content = [{"type": "text", "text": content}]
    for block in content:
        if block["type"] == "text":
            yield message["role"], block["text"]
        elif block["type"] == "tool_use":
            yield "call", _call(block["name"], block["input"])
        elif block["type"] == "tool_result":
            yield "error" if block.get("is_error") else "result", text_of(block.get("content"))


def _unsigned(block: Json) -> Json:
    """Masking breaks the signature on a block of thinking, so that goes on as plain text."""
    if block["type"] == "thinking" and was_masked(block["thinking"]):
        return {"type": "text", "text": block["thinking"]}
    return block
