"""Run Codex: its command line, sandbox, events, token counts and session files."""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from runner.agents.builtin import (
    BuiltInTool,
    checked_uuid,
    main_argument,
    new_records,
    parse_record,
    text_of,
)
from runner.agents.codex import limits, mcp, settings
from runner.agents.codex.hooks import ProjectHooks
from runner.agents.installation import existing, pick, table
from runner.agents.limits import ProviderError
from runner.agents.prices import Counts
from runner.agents.sessions import SavedSession
from runner.agents.tool import SHAPE_ERRORS, Json, PromptJob, PromptUsage, ToolReply
from runner.agents.tool_args import with_tool_args
from runner.errors import BatonError, Code
from runner.process.supervise import Command
from runner.secrets.control_chars import without_terminal_codes

# Codex injects the project's instructions and its environment as user messages that start so.
INJECTED_PREFIXES = ("# AGENTS.md instructions", "<environment_context>")
# Codex does not flag calls that were denied or could not start, so match their output.
REJECTED = r"patch rejected|approval policy is|unsupported (custom tool )?call|.*` rejected: "
REFUSED = r".*(approval required by policy|blocked by PreToolUse hook)"
UNTRUSTED = "warning: Untrusted project-local"  # Baton itself names what that leaves off.
BLOCKED = r"Read-only file system|Operation not permitted|Permission denied"
NO_SHELL = r"bwrap: .*|Failed to create unified exec process[^\\\n]*"


class Codex(BuiltInTool):
    program = "codex"
    info = staticmethod(settings.info)

    def __init__(self, job: PromptJob, spent: PromptUsage, folder: Path) -> None:
        super().__init__(job, spent, folder)
        self._model = job.lease.get("model")
        self._preamble = ""  # Instructions to put before the next prompt.
        self._offsets: dict[Path, int] = {}  # Bytes already counted, by session file.
        self._models: dict[Path, str | None] = {}  # The latest, by session file.
        self._shown: set[str] = set()  # The ids of calls that had events.
        self._text = ""
        self._rejections = 0
        self._rate_limits: Json = {}  # The last that its session noted.
        self._turn_error: ProviderError | None = None
        self._request_error: ProviderError | None = None  # Of its last request, by its log.
        self._calls: dict[str, str] = {}  # Tool calls without a result yet, by id.
        self._project = ProjectHooks(self)
        # Whether to use Codex's sandbox. None until probed: on Linux it may be unable to start.
        self._own_sandbox = None if job.read_only and sys.platform == "linux" else job.read_only
        # Use symlinks, because Codex renews a login by writing to its file.
        shared = existing(settings.home_folder(job.env) / "AGENTS.md")
        for path in (*shared, *settings.logins(job.env)):
            (folder / path.name).symlink_to(path)

    def fork_obstacle(self) -> str | None:
        return "it reads files through a shell, which can also run them"

    async def restore(self, saved: SavedSession) -> None:
        self.id = checked_uuid(saved.id)
        name = f"sessions/rollout-2000-01-01T00-00-00-{self.id}.jsonl"
        goes_on = "continues" in self.job.lease
        records = (
            [*map(limits.without_compaction_hash, saved.records)] if goes_on else saved.records
        )
        await self.write_lines(name, records)
        self._offsets[self.folder / name] = (self.folder / name).stat().st_size
        # Keep the session's model by default: a change costs a request to compact the history.
        contexts = [record for record in saved.records if record.get("type") == "turn_context"]
        if contexts:  # That request goes to the old model.
            self._models[self.folder / name] = table(contexts[-1], "payload").get("model")
        if contexts and not self._model:
            context = contexts[0 if goes_on else -1]  # not a fallback's
            self._model = table(context, "payload").get("model")
        # A resumed session keeps its first instructions, whatever the configuration says.
        instructions = self.job.lease.get("instructions", "")
        if json.dumps(instructions)[1:-1] not in json.dumps(saved.records):
            self._preamble = f"Your instructions from now on:\n{instructions}\n\n"

    async def ask(self, prompt: str) -> ToolReply:
        if self._own_sandbox is None:
            self._own_sandbox = await self._choose_sandbox()
            if not self._own_sandbox:  # Codex would tell the model that it may write anywhere.
                self._preamble += "This step is read-only: change no file in the project.\n\n"
        preamble, self._preamble, self._text = self._preamble, "", ""
        return await super().ask(preamble + prompt)

    async def load_hooks(self) -> None:
        await self._project.load(self.hidden_secrets(settings.API_KEYS))

    def headless(self) -> tuple[list[str], dict[str, str]]:
        # Its workspace-write sandbox cannot commit or merge in a worktree.
        sandbox = "read-only" if self._own_sandbox else "danger-full-access"
        arguments = ["--json", "--skip-git-repo-check", *self._project.arguments]
        arguments += [f"--cd={self.job.cwd}", f"--sandbox={sandbox}"]
        arguments = ["exec", *with_tool_args(self.job, arguments)]
        private = self.job.private.files if self._own_sandbox else ()
        writable = self.job.run_dir if self._own_sandbox and self.job.writes_run_dir else None
        if profile := settings.read_only_without(private, writable):
            # As an option too, or a resumed session would keep its earlier permissions.
            arguments[arguments.index("--sandbox=read-only")] = settings.PROFILE_OPTION
        if self.id:
            arguments += ["resume", self.id]
        schema = self.schema or {}
        if schema.get("type") == "object" and (strict := strict_schema(schema)):
            arguments.append(f"--output-schema={self.write('schema.json', json.dumps(strict))}")
        env = self._configure({"approval_policy": "never", **profile})
        return [*arguments, "-"], {**env, "RUST_LOG": limits.LOG_FILTER}

    def interactive(self, prompt: str) -> tuple[list[str], dict[str, str]]:
        sandbox = "read-only" if self.job.read_only else "workspace-write"
        arguments = ["resume", self.id] if self.id else []
        arguments += self._project.arguments
        if self.job.run_dir and not self.job.read_only:
            arguments.append(f"--add-dir={self.job.run_dir}")
        arguments += with_tool_args(self.job, [f"--cd={self.job.cwd}", f"--sandbox={sandbox}"])
        return [*arguments, "--", self._preamble + prompt], self._configure({})

    def on_event(self, event: Json) -> None:
        match event:
            case {"type": "thread.started"}:
                self.progress.started = True
                self.id = checked_uuid(event["thread_id"])
            case {"type": "item.started", "item": {"type": "command_execution"} as item}:
                self.log("calls", item["command"])
            case {"type": "item.started", "item": {"type": "mcp_tool_call"} as item}:
                self.log("calls", mcp.call_text(item))
            case {"type": "item.completed", "item": item}:
                self._on_item(item)
            case {"type": "turn.completed"}:
                self.progress.reply = ToolReply(self._text)
            case {"type": "turn.failed", "error": {"message": message}}:
                self.fail(message, rejected="status 401" in message)
            case {"type": "error", "message": message}:
                self.log("retrying", message)
                self._rejections += "status 401" in message
                if self._rejections > 1:
                    self.fail(message, rejected=True)

    def on_stderr(self, text: str) -> None:
        if not (line := limits.LOG_LINE.match(without_terminal_codes(text))):
            if not text.startswith(UNTRUSTED):
                super().on_stderr(text.replace(f"{self.folder}/rules/", ".codex/rules/"))
        elif error := limits.of_log(line[2]):
            self._request_error = error
            self.on_failed_request(error)

    def after_exit(self) -> None:
        """Classify a failed turn. Its session file knows more than the log did."""
        error, last = self._turn_error, self._request_error
        if error and self.progress.error:
            seconds = error.retry_after or (last.retry_after if last else None)
            self.progress.provider_error = error._replace(retry_after=seconds)

    def model_to_price(self) -> str | None:
        return self._model or settings.for_step(self.job.env).get("model")

    def poll(self) -> None:
        """Count tokens from the session files: only they have per-request and subagent usage."""
        for path in self._session_files():
            for record in new_records(path, self._offsets):
                with suppress(*SHAPE_ERRORS):
                    self._on_record(record, path)

    def records(self) -> list[Json]:
        files = self._session_files()
        if files and not self.id:  # An interactive run prints no session id.
            self.id = checked_uuid(files[0].stem[-36:])
        own = [path for path in files if path.stem.endswith(self.id)]
        records = self.read_lines(own[0]) if own else []
        if self.progress.provider_error:
            return [record for record in records if not limits.is_abort_notice(record)]
        return records

    def dialogue(self, records: list[Json]) -> Iterator[tuple[str, str]]:
        for record in records:
            item: Json = record["payload"] if record["type"] == "response_item" else {}
            match item:
                case {"role": "user" | "assistant" as role, "content": content}:
                    if not text_of(content).startswith(INJECTED_PREFIXES):
                        yield role, text_of(content)
                case {"name": _, "arguments": _} | {"name": _, "input": _}:
                    yield "call", _call_text(item)
                case {"output": output}:
                    yield "result", text_of(output)

    async def _choose_sandbox(self) -> bool:
        """Return whether Codex's read-only sandbox works. If it does not, enter Baton's.

        Without this probe, every command would fail, yet Codex would answer and exit with 0.
        """
        job, output, env = self.job, bytearray(), self._configure({})
        probe = Command([self.path(), "sandbox", "--", "/bin/sh", "-c", ":"], job.cwd, env)
        if await job.run(probe, output.extend, output.extend) == 0:
            return True
        cause = " ".join(output.decode(errors="replace").split())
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
                cause=error,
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
        variables = pick({**job.env}, ["RUST_LOG"])
        if not self.in_sandbox:  # Baton's sandbox may block the machine's temporary folder.
            variables["TMPDIR"] = job.env.get("TMPDIR", "/tmp")
        # Its shell is not a setting, so have bash replace itself. Its own sandbox forbids that.
        if self.private_shell and not (self._own_sandbox or job.lease.get("interactive")):
            variables["BASH_ENV"] = str(self.write("shell.sh", self.reenter_script))
        config["shell_environment_policy"] = {
            "ignore_default_excludes": True,  # They would hide secrets that the step requires.
            "exclude": ["CODEX_HOME", "RUST_LOG", *self.hidden_secrets(settings.API_KEYS)],
            "set": variables,
        }
        config["mcp_servers"] = mcp.config(job.mcp, interactive="interactive" in job.lease)
        if self._model:
            config["model"] = self._model
        if effort := job.lease.get("effort"):
            config["model_reasoning_effort"] = effort
        if instructions := job.lease.get("instructions"):
            config["developer_instructions"] = instructions
        self._project.configure(config)
        self.write("config.toml", tomli_w.dumps(config))
        # Its sandbox cannot start if its home is inside TMPDIR, as ours may be, so move TMPDIR.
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
            case {"type": "mcp_tool_call", "status": "failed"}:
                self.log("denied or failed", mcp.error_text(item))
            case {"type": "web_search", "query": query}:
                self.log("calls", f"web search {query}")
            case {"type": "error", "message": message}:
                self._project.on_warning(message)

    def _on_record(self, record: Json, path: Path) -> None:
        is_own = path.stem.endswith(self.id)
        match record:
            case {"payload": {"type": "token_count", "rate_limits": dict(rate_limits)}}:
                self._rate_limits = rate_limits
            case {"payload": {"type": "task_complete", "error": dict(error)}} if is_own:
                self._turn_error = limits.of_turn(error, self._rate_limits)
            case {"type": "session_meta", "payload": {"cli_version": str(version)}}:
                self.spent.usage["tool_version"] = version
            case {"type": "turn_context", "payload": {"model": str(model)}}:
                self._models[path] = model
                if is_own:
                    self.spent.usage["model"] = model
            case {"payload": {"type": "item_completed", "item": {"id": str(call)}}}:
                self._shown.add(call)
            case {"payload": {"call_id": call_id, "output": output}}:
                self._on_output(call_id, text_of(output))
            case {"payload": {"call_id": call_id, "name": _}}:
                self.on_reply()
                self._calls[call_id] = _call_text(record["payload"])
            case {"type": "token_usage_record", "payload": {"usage": usage} as payload}:
                self.on_reply()
                self.count(payload["response_id"], _counts(usage), self._models.get(path))

    def _on_output(self, call_id: str, text: str) -> None:
        call = self._calls.pop(call_id, "")
        head, ran, printed = text.partition("Output:\n")
        failed = re.search(r"(?:exited with code|Exit code:) [1-9]", head)
        rejected = not ran and re.match(f"{REJECTED}|{REFUSED}", text)
        # A call that its sandbox refuses at once has no event.
        if (failed or rejected) and call_id not in self._shown:
            self.log("denied or failed", printed or text)
        start_error = re.match(NO_SHELL, printed) if ran else re.search(NO_SHELL, text)
        if start_error and (failed or not ran):
            self.progress.start_error = start_error[0]
        elif rejected or (failed and self.job.read_only and re.search(BLOCKED, printed)):
            self.spent.denied.pop(call_id, None)  # A hook knows the call by another name.
            self.record_denial(call_id, call)
        elif ran:
            self.progress.any_call_ran = True


def _counts(usage: Json) -> Counts:
    reads, writes = usage["cached_input_tokens"], usage.get("cache_write_input_tokens") or 0
    return Counts(usage["input_tokens"] - reads - writes, writes, reads, usage["output_tokens"])


def _call_text(call: Json) -> str:
    given = main_argument(parse_record(call["arguments"])) if "arguments" in call else call["input"]
    return f"{call['name']} {given}"


def strict_schema(schema: Json) -> Json | None:
    """Convert a schema for OpenAI's strict mode. Return None if that mode cannot express it."""
    if schema.get("type") == "object":
        fields = {name: strict_schema(part) for name, part in schema.get("properties", {}).items()}
        if not fields or None in fields.values():
            return None
        closed = {"required": [*fields], "additionalProperties": False}
        return {**schema, "properties": fields, **closed}
    if schema.get("type") == "array":
        items = strict_schema(schema.get("items", {}))
        return None if items is None else {**schema, "items": items}
    return schema if "type" in schema else None
