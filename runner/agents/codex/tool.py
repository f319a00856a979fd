"""Codex."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from runner.agents.codex import settings
from runner.agents.installation import existing, table
from runner.agents.job import PromptJob, PromptUsage
from runner.agents.json_events import BuiltIn
from runner.agents.json_output import strict_schema
from runner.agents.records import MISSHAPEN, checked_uuid, gist, parse_record, text_of
from runner.agents.sessions import SavedSession
from runner.agents.tool import Json, ToolInfo, ToolReply
from runner.errors import BatonError, Code
from runner.process.spawn import Command

# Codex puts the project's instructions and its surroundings in messages from the user.
NOT_SAID = ("# AGENTS.md instructions", "<environment_context>")
# Codex marks no call as denied or as unable to start: only the text of its result tells.
REJECTED = r"patch rejected|approval policy is|unsupported (custom tool )?call|.*` rejected: "
BLOCKED = r"Read-only file system|Operation not permitted|Permission denied"
NO_SHELL = r"bwrap: .*|Failed to create unified exec process[^\\\n]*"


class Codex(BuiltIn):
    program = "codex"

    def __init__(
        self, job: PromptJob, spent: PromptUsage, folder: Path, schema: Json | None
    ) -> None:
        super().__init__(job, spent, folder, schema)
        self._model = job.lease.get("model")
        self._untold = ""  # instructions that the resumed session lacks
        self._read: dict[Path, int] = {}  # how far each session file has been counted
        self._shown: set[str] = set()  # the calls that had events
        self._text = ""
        self._rejections = 0
        self._calls: dict[str, str] = {}  # those that have no result yet, by id
        # None until it is tried. Only on Linux does it need what a machine may lack.
        self._own_sandbox = None if job.read_only and sys.platform == "linux" else job.read_only
        # Links, not copies: Codex renews a login by writing to its file.
        shared = existing(settings.home_folder(job.env) / "AGENTS.md")
        for path in (*shared, *settings.logins(job.env)):
            (folder / path.name).symlink_to(path)

    @classmethod
    def facts(cls, env: Mapping[str, str], model: str | None) -> ToolInfo:
        return settings.facts(env)

    async def restore(self, saved: SavedSession) -> None:
        self.id = checked_uuid(saved.id)
        name = f"sessions/rollout-2000-01-01T00-00-00-{self.id}.jsonl"
        await self.write_lines(name, saved.records)
        self._read[self.folder / name] = (self.folder / name).stat().st_size
        # A change of model costs a request to compact the history, so none is made unasked.
        contexts = [record for record in saved.records if record.get("type") == "turn_context"]
        if contexts and not self._model:
            self._model = table(contexts[-1], "payload").get("model")
        # A resumed session keeps its first instructions, whatever the configuration says.
        instructions = self.job.lease.get("instructions", "")
        if json.dumps(instructions)[1:-1] not in json.dumps(saved.records):
            self._untold = f"Your instructions from now on:\n{instructions}\n\n"

    async def ask(self, prompt: str) -> ToolReply:
        if self._own_sandbox is None:
            self._own_sandbox = await self._choose_sandbox()
            if not self._own_sandbox:  # Codex tells the model that it may write anywhere
                self._untold += "This step is read-only: change no file in the project.\n\n"
        untold, self._untold, self._text = self._untold, "", ""
        return await super().ask(untold + prompt)

    def headless(self) -> tuple[list[str], dict[str, str]]:
        # Its workspace-write sandbox cannot commit or merge in a worktree.
        sandbox = "read-only" if self._own_sandbox else "danger-full-access"
        arguments = ["exec", "--json", "--skip-git-repo-check", "--ignore-rules"]
        arguments += [f"--cd={self.job.cwd}", f"--sandbox={sandbox}"]
        if self.id:
            arguments += ["resume", self.id]
        if self.schema and self.schema.get("type") == "object":
            strict = strict_schema(self.schema)
            if strict:
                arguments.append(f"--output-schema={self.write('schema.json', json.dumps(strict))}")
        return [*arguments, "-"], self._configure({"approval_policy": "never"})

    def interactive(self, prompt: str) -> tuple[list[str], dict[str, str]]:
        sandbox = "read-only" if self.job.read_only else "workspace-write"
        arguments = ["resume", self.id] if self.id else []
        arguments += [f"--cd={self.job.cwd}", f"--sandbox={sandbox}", "--", self._untold + prompt]
        return arguments, self._configure({})

    def on_event(self, event: Json) -> None:
        match event:
            case {"type": "thread.started"}:
                self.outcome.started = True
                self.id = checked_uuid(event["thread_id"])
            case {"type": "item.started", "item": {"type": "command_execution"} as item}:
                self.log("calls", item["command"])
            case {"type": "item.completed", "item": item}:
                self._on_item(item)
            case {"type": "turn.completed"}:
                self.outcome.reply = ToolReply(self._text)
            case {"type": "turn.failed", "error": {"message": message}}:
                self.fail(message, rejected="status 401" in message)
            case {"type": "error", "message": message}:
                self.log("retrying", message)
                self._rejections += "status 401" in message
                if self._rejections > 1:
                    self.fail(message, rejected=True)

    def poll(self) -> None:
        """Only the session files, its subagents' among them, have usage request by request."""
        for path in self._session_files():
            with path.open("rb") as file:
                file.seek(self._read.get(path, 0))
                *lines, rest = file.read().split(b"\n")
                self._read[path] = file.tell() - len(rest)
            for line in lines:
                with suppress(*MISSHAPEN):
                    self._on_record(parse_record(line))

    def records(self) -> list[Json]:
        files = self._session_files()
        if files and not self.id:  # an interactive session tells its id to nobody
            self.id = checked_uuid(files[0].stem[-36:])
        own = [path for path in files if path.stem.endswith(self.id)]
        return self.read_lines(own[0]) if own else []

    def dialogue(self, records: list[Json]) -> Iterator[tuple[str, str]]:
        for record in records:
            item: Json = record["payload"] if record["type"] == "response_item" else {}
            match item:
                case {"role": "user" | "assistant" as role, "content": content}:
                    if not text_of(content).startswith(NOT_SAID):
                        yield role, text_of(content)
                case {"name": _, "arguments": _} | {"name": _, "input": _}:
                    yield "call", _call(item)
                case {"output": output}:
                    yield "result", text_of(output)

    async def _choose_sandbox(self) -> bool:
        """Whether a read-only step can have Codex's own sandbox. If not, it moves into Baton's.

        Where its own cannot start, every command fails, and Codex still answers and exits 0.
        """
        job, said, env = self.job, bytearray(), self._configure({})
        trial = Command([self.path(), "sandbox", "--", "/bin/sh", "-c", ":"], job.cwd, env)
        if await job.run(trial, said.extend, said.extend) == 0:
            return True
        cause = " ".join(said.decode(errors="replace").split())
        problem = f"Codex's read-only sandbox, which needs user namespaces, cannot start ({cause})."
        if job.enter_sandbox is None:
            raise BatonError(Code.TOOL_FAILED, problem)
        try:
            await job.enter_sandbox()
        except BatonError as error:
            raise BatonError(
                Code.TOOL_FAILED,
                f"{problem} Allow them, or give this step another agent. Baton's sandbox could "
                f"not take its place. {error.message}",
            ) from error
        self.in_sandbox = True
        self.log("sandbox", f"Codex's own cannot start, so Baton's takes its place: {cause}")
        return False

    def _configure(self, config: Json) -> dict[str, str]:
        import tomli_w

        job = self.job
        config |= settings.for_step(job.env, strict=True)
        # A login shell would reset PATH, and with it the toolchains that the job has set up.
        config["allow_login_shell"] = False
        config["shell_environment_policy"] = {
            "ignore_default_excludes": True,  # those would hide the keys that the step requires
            "exclude": ["CODEX_HOME", *self.hidden_keys(settings.KEYS)],
            # Baton's sandbox may close the machine's temporary folder.
            "set": {} if self.in_sandbox else {"TMPDIR": job.env.get("TMPDIR", "/tmp")},
        }
        if self._model:
            config["model"] = self._model
        if instructions := job.lease.get("instructions"):
            config["developer_instructions"] = instructions
        self.write("config.toml", tomli_w.dumps(config))
        # Its sandbox does not start from a home inside its temporary folder, where ours may lie.
        (self.folder / "tmp").mkdir(exist_ok=True)
        return {**job.env, "CODEX_HOME": str(self.folder), "TMPDIR": str(self.folder / "tmp")}

    def _session_files(self) -> list[Path]:
        return sorted(self.folder.glob("sessions/**/rollout-*.jsonl"), key=lambda path: path.name)

    def _on_item(self, item: Json) -> None:
        match item:
            case {"type": "agent_message", "text": text}:
                self._text = text
                self.log("says", text)
            case {"type": "command_execution", "status": status} if status != "completed":
                self.log("denied or failed", item["aggregated_output"] or item["command"])
            case {"type": "file_change", "changes": changes, "status": status}:
                paths = " ".join(change["path"] for change in changes)
                self.log("edits" if status == "completed" else "denied or failed", paths)
            case {"type": "web_search", "query": query}:
                self.log("calls", f"web search {query}")
            case {"type": "error", "message": message}:
                self.log("warning", message)

    def _on_record(self, record: Json) -> None:
        match record:
            case {"type": "session_meta", "payload": {"cli_version": str(version)}}:
                self.spent.usage["tool_version"] = version
            case {"type": "turn_context", "payload": {"model": str(model)}}:
                self.spent.usage.setdefault("model", model)
            case {"payload": {"type": "item_completed", "item": {"id": str(call)}}}:
                self._shown.add(call)
            case {"payload": {"call_id": call_id, "output": output}}:
                self._on_output(call_id, text_of(output))
            case {"payload": {"call_id": call_id, "name": _}}:
                self._calls[call_id] = _call(record["payload"])
            case {"type": "token_usage_record", "payload": {"usage": usage} as payload}:
                reads = usage["cached_input_tokens"]
                tokens = usage["input_tokens"] - reads + usage["output_tokens"]
                self.count(payload["response_id"], tokens, reads)

    def _on_output(self, call_id: str, text: str) -> None:
        call = self._calls.pop(call_id, "")
        head, ran, printed = text.partition("Output:\n")
        failed = re.search(r"(?:exited with code|Exit code:) [1-9]", head)
        rejected = not ran and re.match(REJECTED, text)
        # A call that its sandbox refuses at once has no event.
        if (failed or rejected) and call_id not in self._shown:
            self.log("denied or failed", printed or text)
        obstacle = re.match(NO_SHELL, printed) if ran else re.search(NO_SHELL, text)
        if obstacle and (failed or not ran):
            self.outcome.obstacle = obstacle[0]
        elif rejected or (failed and self.job.read_only and re.search(BLOCKED, printed)):
            self.deny(call_id, call)
        elif ran:
            self.outcome.has_run = True


def _call(call: Json) -> str:
    given = gist(parse_record(call["arguments"])) if "arguments" in call else call["input"]
    return f"{call['name']} {given}"
