"""OpenCode."""

from __future__ import annotations

import asyncio
import json
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from runner.agents import opencode_database as database
from runner.agents import opencode_settings
from runner.agents.builtin import BuiltIn
from runner.agents.job import PromptJob, Spent
from runner.agents.machine import locate
from runner.agents.records import MISSHAPEN, gist, was_masked
from runner.agents.sessions import Saved, UnusableSessionError
from runner.agents.tool import Facts, Json, Reply


class OpenCode(BuiltIn):
    program = "opencode"

    def __init__(self, job: PromptJob, spent: Spent, folder: Path, schema: Json | None) -> None:
        super().__init__(job, spent, folder, schema)
        self._database = folder / "sessions.db"
        self._row = 0  # how far the database has been counted
        self._counted: set[str] = set()
        self._text = ""

    @classmethod
    def facts(cls, env: Mapping[str, str], model: str | None) -> Facts:
        return opencode_settings.facts(env, model)

    async def restore(self, saved: Saved) -> None:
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
            case {"type": "step_finish", "part": part}:
                self._count(part)
                self.outcome.reply = Reply(self._text) if part["reason"] == "stop" else None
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
        own = opencode_settings.make_own_folder(self.folder)
        config = opencode_settings.for_step(job.env, job.cwd, own)
        if instructions := job.lease.get("instructions"):
            config["instructions"].append(str(self.write("instructions.md", instructions)))
        config["shell"] = str(self.folder / "bin/bash")
        changed = opencode_settings.variables(self.folder, own, config)
        changed["OPENCODE_PERMISSION"] = json.dumps(self._permissions())
        shell, hidden = (
            locate("bash", job.env) or "/bin/sh",
            self.hidden_keys(opencode_settings.KEYS),
        )
        script = opencode_settings.shell_script(shell, job.env, [*changed], hidden)
        self.write("bin/bash", script).chmod(0o700)
        return {**job.env, **changed, "PWD": str(job.cwd)}

    def _permissions(self) -> Json:
        """No rule may be left at `ask`, which ends a headless run with no answer."""
        if self.job.read_only:
            allowed = dict.fromkeys(("read", "glob", "grep", "skill"), "allow")
            return {
                "*": "deny",
                **allowed,
                "external_directory": {f"{self.job.scratch}/*": "allow"},
            }
        if self.job.lease.get("interactive"):
            return {}
        return {"*": "allow", **dict.fromkeys(("question", "plan_enter", "plan_exit"), "deny")}

    def _count(self, part: Json) -> None:
        if part["id"] not in self._counted:
            self._counted.add(part["id"])
            used, cache = part["tokens"], part["tokens"]["cache"]
            tokens = used["input"] + cache["write"] + used["output"] + used["reasoning"]
            self.count(part["id"], tokens, cache["read"])
            self.charge(part["cost"])


def _broken_signature(part: Json) -> bool:
    return bool(part["type"] == "reasoning" and was_masked(part["text"]))
