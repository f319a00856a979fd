"""OpenCode."""

from __future__ import annotations

import asyncio
import json
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from runner.agents.installation import locate
from runner.agents.job import PromptJob, PromptUsage
from runner.agents.json_events import BuiltIn
from runner.agents.opencode import database, permissions, settings
from runner.agents.records import MISSHAPEN, gist, was_masked
from runner.agents.sessions import SavedSession, UnusableSessionError
from runner.agents.tool import Json, ToolInfo, ToolReply

# OpenCode keeps only the text of an error.
DENIED = ("The user has specified a rule", "The user rejected", "Model tried to call unavailable")
NO_RIPGREP = (
    "its search needs ripgrep, which is not on PATH and could not be downloaded. "
    "Install the package `ripgrep`."
)


class OpenCode(BuiltIn):
    program = "opencode"

    def __init__(
        self, job: PromptJob, spent: PromptUsage, folder: Path, schema: Json | None
    ) -> None:
        super().__init__(job, spent, folder, schema)
        self._database = folder / "sessions.db"
        self._row = 0  # how far the database has been counted
        self._counted: set[str] = set()
        self._text = ""

    @classmethod
    def facts(cls, env: Mapping[str, str], model: str | None) -> ToolInfo:
        return settings.facts(env, model)

    async def restore(self, saved: SavedSession) -> None:
        if not re.fullmatch(r"ses_[0-9A-Za-z]{1,64}", saved.id):
            raise UnusableSessionError("its id is not one of OpenCode's")
        # Made anew, since a stored one could grant permissions.
        info = {"id": saved.id, "slug": "baton", "title": "Baton"}
        details = {"version": "", "time": {"created": 1, "updated": 1}}
        exported = json.dumps({"info": info | details, "messages": saved.records})
        path = await asyncio.to_thread(self.write, "import.json", exported)
        self._counted.update(re.findall(r'"id": "(prt_\w+)"', exported))
        if await self.launch(["import", "--pure", str(path)], self._environment()):
            raise UnusableSessionError(f"opencode refused it. {' '.join(self.outcome.stderr)}")
        self.id = saved.id

    def headless(self) -> tuple[list[str], dict[str, str]]:
        # Without a title it spends a request, which it does not report, on making one up.
        return ["run", "--format=json", "--title=Baton", *self._common()], self._environment()

    def interactive(self, prompt: str) -> tuple[list[str], dict[str, str]]:
        # The full interface drops the prompt when it opens a session that exists.
        interface = ["--mini"] if self.id else []
        return [*interface, f"--prompt={prompt}", *self._common()], self._environment()

    def on_event(self, event: Json) -> None:
        if "sessionID" in event:
            self.outcome.started = True
            self.id = self.id or event["sessionID"]
        match event:
            case {"type": "step_start"}:
                self._text, self.outcome.reply = "", None
            case {"type": "text", "part": {"text": text}}:
                self._text = text
                self.log("says", text)
            case {"type": "tool_use", "part": {"tool": tool, "state": state}}:
                if tool == "invalid":  # it called one that this step does not have
                    self.log("denied or failed", state["input"]["error"])
                else:
                    self.log("calls", f"{tool} {gist(state['input'])}")
                    self.log("denied or failed", state.get("error", ""))
                    # A writing step can search with its shell.
                    if tool in ("grep", "glob") and self.job.read_only:
                        self._on_search(state)
            case {"type": "step_finish", "part": part}:
                self._count(part)
                self.outcome.reply = ToolReply(self._text) if part["reason"] == "stop" else None
            case {"type": "error", "error": error}:
                data = error.get("data", {})
                self.fail(
                    data.get("message", error["name"]), rejected=data.get("statusCode") == 401
                )

    def poll(self) -> None:
        """Its version, and its subagents' requests, are in the database alone."""
        if self.outcome.started and (version := database.version(self._database)):
            self.spent.usage["tool_version"] = version
        for row, part in database.finished_requests(self._database, self._row):
            self._row = row
            with suppress(*MISSHAPEN):
                self._count(part)

    def after_exit(self) -> None:
        """From the database, since its subagents' calls have no events."""
        for part in database.failed_calls(self._database):
            with suppress(*MISSHAPEN):
                if part["id"] not in self._counted and (call := _denied_call(part)):
                    self.deny(part["id"], call)

    def records(self) -> list[Json]:
        self.id = self.id or database.main_session(self._database)
        records: list[Json] = self.job.masker.json(database.messages(self._database, self.id))
        for record in records:
            record["parts"] = [part for part in record["parts"] if not _broken_signature(part)]
            if "modelID" in record["info"]:
                self.spent.usage["model"] = "{providerID}/{modelID}".format_map(record["info"])
        return records

    def dialogue(self, records: list[Json]) -> Iterator[tuple[str, str]]:
        for record in records:
            for part in record["parts"]:
                if part["type"] == "text":
                    yield record["info"]["role"], part["text"]
                elif part["type"] == "tool":
                    yield "call", f"{part['tool']} {gist(part['state']['input'])}"
                    yield "result", part["state"].get("output") or part["state"].get("error", "")

    def fork_id(self) -> str:
        return f"ses_{uuid.uuid4().hex[:26]}"

    def _common(self) -> list[str]:
        arguments = ["--pure"]
        if model := self.job.lease.get("model"):
            arguments.append(f"--model={model}")
        if self.id:
            arguments.append(f"--session={self.id}")
        return arguments

    def _environment(self) -> dict[str, str]:
        job = self.job
        own = settings.make_own_folder(self.folder)
        config = settings.for_step(job.env, job.cwd, own)
        if instructions := job.lease.get("instructions"):
            config["instructions"].append(str(self.write("instructions.md", instructions)))
        config["shell"] = str(self.folder / "bin/bash")
        interactive = bool(job.lease.get("interactive"))
        config |= permissions.for_step(
            config, job.scratch, read_only=job.read_only, interactive=interactive
        )
        changed = settings.variables(self.folder, own, config)
        if self.in_sandbox:  # it runs programs from its cache, and earlier steps share the home
            changed["XDG_CACHE_HOME"] = str(self.folder / "cache")
        shell, hidden = (
            locate("bash", job.env) or "/bin/sh",
            self.hidden_keys(settings.KEYS),
        )
        script = settings.shell_script(shell, job.env, [*changed], hidden)
        self.write("bin/bash", script).chmod(0o700)
        return {**job.env, **changed, "PWD": str(job.cwd)}

    def _on_search(self, state: Json) -> None:
        if state["status"] == "completed":
            self.outcome.has_run = True
        elif "ripgrep" in state["error"] and not locate("rg", self.job.env):
            with suppress(OSError):  # a folder that does not exist gives the same error
                (self.job.cwd / state["input"].get("path", "")).stat()
                self.outcome.obstacle = NO_RIPGREP

    def _count(self, part: Json) -> None:
        if part["id"] not in self._counted:
            self._counted.add(part["id"])
            used, cache = part["tokens"], part["tokens"]["cache"]
            tokens = used["input"] + cache["write"] + used["output"] + used["reasoning"]
            self.count(part["id"], tokens, cache["read"])
            self.charge(part["cost"])


def _denied_call(part: Json) -> str | None:
    state = part["state"]
    if part["tool"] == "invalid":  # it keeps no arguments here
        return state["input"]["tool"] if state["input"]["error"].startswith(DENIED) else None
    return f"{part['tool']} {gist(state['input'])}" if state["error"].startswith(DENIED) else None


def _broken_signature(part: Json) -> bool:
    return bool(part["type"] == "reasoning" and was_masked(part["text"]))
