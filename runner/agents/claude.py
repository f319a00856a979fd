"""Claude Code."""

from __future__ import annotations

import json
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

from runner.agents import claude_settings
from runner.agents.builtin import BuiltIn
from runner.agents.job import PromptJob, Spent
from runner.agents.records import checked_uuid, gist, text_of, was_masked
from runner.agents.sessions import Saved
from runner.agents.tool import Facts, Json, Reply
from runner.errors import BatonError, Code

READING = "Read,Grep,Glob,Skill"
WRITING = f"{READING},Edit,Write,NotebookEdit,Bash,Task,WebFetch,WebSearch"
# These would leave the step's copy, or wait for a later that never comes.
UNSUITABLE = "EnterWorktree,CronCreate,ScheduleWakeup"
INPUTS = ("input_tokens", "cache_creation_input_tokens")
TOTALS = ("inputTokens", "cacheCreationInputTokens", "outputTokens")


class Claude(BuiltIn):
    program = "claude"

    def __init__(self, job: PromptJob, spent: Spent, folder: Path, schema: Json | None) -> None:
        super().__init__(job, spent, folder, schema)
        # With a key to go on, nothing is needed from a home that an earlier step could write to.
        self._own_home = claude_settings.has_key(job.env) and not job.lease.get("interactive")
        self._home = folder / "home" if self._own_home else claude_settings.home_folder(job.env)
        self._new_id = str(uuid.uuid4())
        self._turns = 0
        self._streaming: dict[str | None, str] = {}  # the open request, by subagent
        self._usage: dict[str, dict[str, int]] = {}  # by request, since the last result

    @classmethod
    def facts(cls, env: Mapping[str, str], model: str | None) -> Facts:
        return claude_settings.facts(env)

    async def restore(self, saved: Saved) -> None:
        self.id = checked_uuid(saved.id)
        await self.write_lines(f"{self.id}.jsonl", saved.records)

    def headless(self) -> tuple[list[str], dict[str, str]]:
        arguments, env = self._common()
        arguments += ["-p", "--output-format=stream-json", "--verbose"]
        arguments += ["--include-partial-messages", "--permission-mode=dontAsk"]
        arguments.append(f"--add-dir={self.job.scratch}")
        if self.id:  # a run that began in CI may go on under a person's own login
            arguments.append("--allow-account-switch")
        if not self.job.read_only:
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
            case {"type": "result"}:
                self._count_rest(event.get("model_usage_since_last_result") or {})
                self._on_result(event)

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
            if record["type"] in ("user", "assistant") and not record.get("isMeta"):
                yield from _parts(record["message"])

    def _common(self) -> tuple[list[str], dict[str, str]]:
        job = self.job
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

    def _on_result(self, event: Json) -> None:
        text = event.get("result") or "; ".join(event.get("errors", []))
        if event["subtype"] == "error_max_turns":
            self.outcome.error = self._out_of_turns()
        elif event["subtype"] == "error_max_structured_output_retries":
            self.outcome.reply, self.outcome.excused = Reply("", problem=text), True
        elif event["is_error"]:
            self.fail(text or event["subtype"], rejected=event.get("api_error_status") == 401)
        else:
            self.outcome.reply = Reply(text, event.get("structured_output"))

    def _count(self, request: str, usage: Json) -> None:
        """A request's figures come several times, in part, and not in order of size."""
        known = self._usage.setdefault(request, {})
        for name in (*INPUTS, "output_tokens", "cache_read_input_tokens"):
            known[name] = max(known.get(name, 0), usage.get(name) or 0)
        reads = known["cache_read_input_tokens"]
        self.count(request, sum(known.values()) - reads, reads)

    def _count_rest(self, by_model: Mapping[str, Json]) -> None:
        """Add what was not streamed, such as compaction. The other totals span earlier runs."""
        seen, self._usage = self._usage.values(), {}
        if not by_model:
            return
        reads_seen = sum(usage["cache_read_input_tokens"] for usage in seen)
        tokens_seen = sum(sum(usage.values()) for usage in seen) - reads_seen
        tokens = sum(usage[name] for usage in by_model.values() for name in TOTALS)
        reads = sum(usage["cacheReadInputTokens"] for usage in by_model.values())
        self.count(str(uuid.uuid4()), max(tokens - tokens_seen, 0), max(reads - reads_seen, 0))
        self.charge(sum(usage["costUSD"] for usage in by_model.values()))

    def _out_of_turns(self) -> BatonError:
        limit = self.job.lease.get("maxTurns")
        return BatonError(Code.MAX_TURNS, f"claude was not done in {limit} turns. Raise max_turns.")


def _parts(message: Json) -> Iterator[tuple[str, str]]:
    content = message["content"]
    if isinstance(content, str):
        content = [{"type": "text", "text": content}]
    for block in content:
        if block["type"] == "text":
            yield message["role"], block["text"]
        elif block["type"] == "tool_use":
            yield "call", f"{block['name']} {gist(block['input'])}"
        elif block["type"] == "tool_result":
            yield "error" if block.get("is_error") else "result", text_of(block.get("content"))


def _unsigned(block: Json) -> Json:
    """Masking breaks the signature on a block of thinking, so that goes on as plain text."""
    if block["type"] == "thinking" and was_masked(block["thinking"]):
        return {"type": "text", "text": block["thinking"]}
    return block
