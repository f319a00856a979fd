"""Custom tools: run any other agent as a shell command, and read its result file."""

import asyncio
import base64
import json
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from runner.agents.limits import QuotaError
from runner.agents.meter import Charge
from runner.agents.reported_usage import reported_charge
from runner.agents.sessions import SavedSession, UnusableSessionError
from runner.agents.streams import MaskedLines
from runner.agents.tool import SHAPE_ERRORS, Json, PromptJob, PromptUsage, Tool, ToolReply
from runner.engine.quota import retry_after_problem
from runner.errors import BatonError, Code
from runner.language.values import parse_json
from runner.process.shell import describe_exit, shell
from runner.process.supervise import Command

UNNAMED = "unnamed"  # The session id of a tool that only uses its session folder.
_PERMISSIONS = "BATON_PERMISSIONS"
RESULT_LIMIT = 17 * 2**20  # 16 MiB of outputs, plus room for the other fields.
# The only Baton error codes that a tool may report, because the engine acts on some of the others.
ALLOWED_CODES = (Code.TOOL_FAILED, Code.MAX_TURNS, Code.INVALID_OUTPUT)


class CustomToolError(Exception):
    """A failure with a code that the tool defines itself, which a later step's `if` can test."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code, self.message = code, message


class CommandTool(Tool):
    remembers_task = False

    def __init__(self, job: PromptJob, spent: PromptUsage, folder: Path) -> None:
        super().__init__(job, spent, folder)
        self._name = job.lease["tool"]
        self._files = folder / "session"
        self._files.mkdir()
        self._result = folder / "result.json"
        self._prompt_count = 0
        self.id = UNNAMED
        self._turns: list[Json] = []

    def unattended_obstacle(self) -> str | None:
        if _PERMISSIONS in self.job.custom_tools[self._name].command:
            return None
        return (
            f'Baton knows of no such mode. Pass "${_PERMISSIONS}" in its `command`, if it has one'
        )

    async def restore(self, saved: SavedSession) -> None:
        if not _is_id(saved.id):
            raise UnusableSessionError("its id is not a plain word")
        try:
            await asyncio.to_thread(self._unpack, saved.records)
        except (OSError, *SHAPE_ERRORS) as error:
            raise UnusableSessionError(f"its files are damaged ({error})") from error
        self.id = saved.id

    async def ask(self, prompt: str) -> ToolReply:
        return await self._run(prompt, terminal=False)

    async def run_interactive(self, prompt: str) -> ToolReply:
        return await self._run(prompt, terminal=True)

    def records(self) -> list[Json]:
        masker = self.job.masker
        files = [
            {
                "path": masker.text(path.relative_to(self._files).as_posix()),
                "data": base64.b64encode(masker.data(path.read_bytes())).decode(),
            }
            for path in sorted(self._files.rglob("*"))
            if path.is_file() and path.resolve().is_relative_to(self.folder.resolve())
        ]
        return [*masker.json(self._turns), *files]

    def dialogue(self, records: list[Json]) -> Iterator[tuple[str, str]]:
        return ((record["speaker"], record["text"]) for record in records if "speaker" in record)

    def _unpack(self, records: list[Json]) -> None:
        self._turns = [record for record in records if "speaker" in record]
        for record in records:
            if "path" in record:
                path = PurePosixPath(record["path"])
                if path.is_absolute() or ".." in path.parts:
                    raise ValueError("a path leaves the session's folder")
                (self._files / path).parent.mkdir(parents=True, exist_ok=True)
                (self._files / path).write_bytes(base64.b64decode(record["data"]))

    async def _run(self, prompt: str, *, terminal: bool) -> ToolReply:
        job, lease = self.job, self.job.lease
        if lease.get("instructions") and not self._prompt_count:
            prompt = f"{lease['instructions']}\n\n{prompt}"
        is_recorded = "continues" in lease and self._turns and not self._prompt_count
        self._prompt_count += 1
        if not is_recorded:
            self._turns.append({"speaker": "user", "text": prompt})
        self._result.unlink(missing_ok=True)
        schema = "" if self.schema is None else self.write("schema.json", json.dumps(self.schema))
        env = {
            **job.env,
            "BATON_RESULT": str(self._result),
            "BATON_PROMPT": str(self.write("prompt.md", prompt)),
            "BATON_SESSION": "" if self.id == UNNAMED else self.id,
            "BATON_SESSION_DIR": str(self._files),
            "BATON_MODEL": lease.get("model") or "",
            "BATON_EFFORT": lease.get("effort", ""),
            "BATON_MAX_TURNS": str(lease.get("maxTurns", "")),
            "BATON_READ_ONLY": "1" if job.read_only or job.may_not_change else "",
            _PERMISSIONS: lease.get("permissions", ""),
            "BATON_SCHEMA": str(schema),
            "BATON_MCP_CONFIG": str(self._write_servers()) if job.mcp else "",
        }
        argv = shell(job.custom_tools[self._name].command, env)
        command = Command(argv, job.cwd, env, prompt.encode(errors="replace"), terminal)
        with MaskedLines(job.masker, job.log) as out, MaskedLines(job.masker, job.log) as err:
            try:
                status = await job.run(command, out, err)
            finally:
                result = self._collect()  # A stopped tool may still report its tokens.
                if isinstance(result, str):  # What it spent is unknown, and not nothing.
                    self.charge(str(self._prompt_count), Charge(None, None, None, None))
        return self._reply(result, status)

    def _write_servers(self) -> Path:
        servers = {
            link.name: {"command": link.argv[0], "args": link.argv[1:]} for link in self.job.mcp
        }
        return self.write("mcp.json", json.dumps({"mcpServers": servers}))

    def _collect(self) -> Json | str:
        """Read the result and record its usage and session. Return a string if it is invalid."""
        if not self._result.is_file():
            return "wrote no file at $BATON_RESULT"
        if self._result.stat().st_size > RESULT_LIMIT:
            return "wrote a result of more than 16 MiB"
        try:
            result = parse_json(self._result.read_text("utf-8-sig"))
        except ValueError as error:
            return f"wrote a result that is not JSON ({error})"
        if not isinstance(result, dict):
            return "wrote a result that is not a JSON object"
        session = result.get("session")
        self.has_replied |= bool(session or any(self._files.glob("*")))
        if isinstance(session, str) and _is_id(self.job.masker.text(session)):
            self.id = session
        elif session:
            self.log("session", "its id is not kept, since it is not a plain word")
        try:
            charge = reported_charge(result, self.job.prices, self.job.lease.get("model"))
        except ValueError as error:
            return f"wrote a result whose {error}"
        self.has_replied |= bool(charge.tokens or charge.cost)
        self.charge(str(self._prompt_count), charge)
        return result

    def _reply(self, result: Json | str, status: int) -> ToolReply:
        exited = describe_exit(status)
        match result:
            case str():
                problem = f"{exited} and {result}" if status else result
            case {"failure": {"code": str(code)} as cause} if code.strip().lower() == Code.QUOTA:
                if not (bad := retry_after_problem(cause.get("retry_after"))):
                    message = cause.get("message") or f"{self._name} met a usage limit."
                    raise QuotaError(str(message), cause.get("retry_after"))
                problem = f"reported `quota`, but its {bad}"
            case {"failure": {"code": str(code), "message": str(message)}}:
                if code in ALLOWED_CODES:
                    raise BatonError(Code(code), message)
                if code not in list(Code) and _is_id(self.job.masker.text(code)):
                    raise CustomToolError(code, message)
                problem = f"failed with {code}: {message.rstrip('.')}"
            case {"failure": failure} if failure is not None:
                problem = "wrote a result whose `failure` lacks a `code` or a `message`"
            case _ if status:
                problem = exited
            case _:
                outputs = result.get("outputs")
                text = "" if outputs is None else json.dumps(outputs, ensure_ascii=False)
                self._turns.append({"speaker": "assistant", "text": text})
                return ToolReply("", outputs)
        raise BatonError(Code.TOOL_FAILED, f"The tool {self._name} {problem}.")


def _is_id(text: str) -> bool:
    """Return whether `text` is safe for a script to use as a file name or an argument."""
    return bool(re.fullmatch(r"\w[\w.:@+=-]{0,199}", text, re.ASCII))
