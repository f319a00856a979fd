"""Run OpenCode: its command line, events, token counts and session import."""

import asyncio
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

from runner.agents.builtin import BuiltInTool, main_argument, was_masked
from runner.agents.installation import find_program, table
from runner.agents.opencode import database, limits, logins, mcp, permissions, settings
from runner.agents.opencode.hooks import ProjectPlugins
from runner.agents.prices import Counts
from runner.agents.read_only_git import RULE
from runner.agents.sessions import SavedSession, UnusableSessionError
from runner.agents.tool import SHAPE_ERRORS, Json, PromptJob, PromptUsage, ToolReply
from runner.agents.tool_args import with_tool_args
from runner.secrets.control_chars import without_terminal_codes

# OpenCode stores only the text of an error, so denials are recognized by these prefixes.
DENIED = ("The user has specified a rule", "The user rejected", "Model tried to call unavailable")
NO_RIPGREP = (
    "its search needs ripgrep, which is not on PATH and could not be downloaded. "
    "Install the package `ripgrep`."
)


class OpenCode(BuiltInTool):
    program = "opencode"
    info = staticmethod(settings.info)

    def __init__(self, job: PromptJob, spent: PromptUsage, folder: Path) -> None:
        super().__init__(job, spent, folder)
        self._database = folder / "sessions.db"
        self._row = 0  # The last database row that was counted.
        self._counted: set[str] = set()
        self._text = ""
        self._model = job.lease.get("model")
        self._trace = limits.RequestTrace()
        self._plugins = ProjectPlugins(self)
        self._own = settings.make_config_folder(folder)
        # Read it once: the agent may rewrite the project's rules before a second ask.
        self._config = settings.for_step(job.env, job.cwd, self._own)

    def fork_obstacle(self) -> str | None:
        source = settings.plugin_source(self.job.cwd)
        return source and f"it loads the plugins in {source}, which could import the fork's files"

    async def restore(self, saved: SavedSession) -> None:
        if not re.fullmatch(r"ses_[0-9A-Za-z]{1,64}", saved.id):
            raise UnusableSessionError("its id is not one of OpenCode's")
        # Rebuild the session's metadata, because a stored version could grant permissions.
        info = {"id": saved.id, "slug": "baton", "title": "Baton"}
        details = {"version": "", "time": {"created": 1, "updated": 1}}
        exported = json.dumps({"info": info | details, "messages": saved.records})
        path = await asyncio.to_thread(self.write, "import.json", exported)
        self._counted.update(re.findall(r'"id": "(prt_\w+)"', exported))
        if await self.launch(["import", "--pure", str(path)], self._environment()):
            raise UnusableSessionError(f"opencode refused it. {' '.join(self.progress.stderr)}")
        self.id = saved.id
        if "continues" in self.job.lease and not self._model:  # It would keep a fallback's model.
            with suppress(*SHAPE_ERRORS):
                self._model = "{providerID}/{modelID}".format_map(saved.records[0]["info"]["model"])

    async def load_hooks(self) -> None:
        changed = [*settings.variables(self.folder, self._own, {}), *limits.LOG_VARIABLES]
        await self._plugins.load(
            self.hidden_secrets(settings.API_KEYS), [*changed, "XDG_CACHE_HOME"]
        )

    def headless(self) -> tuple[list[str], dict[str, str]]:
        # Without a title, it makes an unreported model request to generate one.
        arguments = ["--format=json", "--title=Baton", *self._common_options()]
        if effort := self.job.lease.get("effort"):
            arguments.append(f"--variant={effort}")
        return ["run", *with_tool_args(self.job, arguments)], self._environment(
            limits.LOG_VARIABLES
        )

    def interactive(self, prompt: str) -> tuple[list[str], dict[str, str]]:
        # The full interface drops the prompt when it opens a session that exists.
        interface = ["--mini"] if self.id else []
        arguments = [*interface, f"--prompt={prompt}", *self._common_options()]
        if "effort" in self.job.lease:
            self.log(
                "effort", "left off, since its interface has no option for it; choose it there"
            )
        return with_tool_args(self.job, arguments), self._environment()

    def on_event(self, event: Json) -> None:
        if "sessionID" in event:
            self.progress.started = True
            self.id = self.id or event["sessionID"]
        match event:
            case {"type": "step_start"}:
                self._text, self.progress.reply = "", None
            case {"type": "text", "part": {"text": text}}:
                self._text = text
                self.log("says", text)
            case {"type": "tool_use", "part": {"tool": tool, "state": state}}:
                if tool == "invalid":  # It called a tool that this step does not have.
                    self.log("denied or failed", state["input"]["error"])
                else:
                    self.log("calls", f"{tool} {main_argument(state['input'])}")
                    self.log("denied or failed", state.get("error", ""))
                    if self.has_git_shell and state.get("output", "").startswith(RULE):
                        self.record_denial(event["part"]["id"], f"bash {state['input']['command']}")
                    # A writing step can search with its shell.
                    if tool in ("grep", "glob") and self.job.read_only:
                        self._on_search(state)
            case {"type": "step_finish", "part": part}:
                self._count(part)
                self.progress.reply = ToolReply(self._text) if part["reason"] == "stop" else None
            case {"type": "error", "error": error}:
                data = error.get("data", {})
                message = data.get("message", error["name"])
                self.fail(message, rejected=data.get("statusCode") == 401)
                self.progress.provider_error = (
                    limits.of_error(error) or self.progress.provider_error
                )

    def on_stderr(self, text: str) -> None:
        line = without_terminal_codes(text)
        if error := self._trace.read(line):
            self.log("retrying", error.detail)
            # Otherwise it soon gives up by itself, with an event that may have the reset time.
            if error.retry_after or error.kind == "unreachable":
                self.on_failed_request(error)
        elif not self._trace.is_noise(line):
            super().on_stderr(text)

    def model_to_price(self) -> str | None:
        """It prices the models of its own catalogue, and those that are configured with a cost."""
        model = self._model or self._config.get("model")
        provider, _, name = str(model).partition("/")
        models = table(self._config, "provider", provider, "models")
        return model if name in models and not table(models, name, "cost") else None

    def poll(self) -> None:
        """Read the version and the subagents' requests, which only the database has."""
        if self.progress.started and (version := database.version(self._database)):
            self.spent.usage["tool_version"] = version
        for row, part in database.finished_requests(self._database, self._row):
            self._row = row
            with suppress(*SHAPE_ERRORS):
                self._count(part)

    def after_exit(self) -> None:
        """Record denied calls from the database, because subagents' calls produce no events."""
        for part in database.failed_calls(self._database):
            with suppress(*SHAPE_ERRORS):
                if part["id"] not in self._counted and (call := _denied_call(part)):
                    self.record_denial(part["id"], call)

    def records(self) -> list[Json]:
        self.id = self.id or database.main_session(self._database)
        records: list[Json] = self.job.masker.json(database.messages(self._database, self.id))
        for record in records:
            record["parts"] = [part for part in record["parts"] if not _has_broken_signature(part)]
            if "modelID" in record["info"]:
                self.spent.usage["model"] = "{providerID}/{modelID}".format_map(record["info"])
        return records

    def dialogue(self, records: list[Json]) -> Iterator[tuple[str, str]]:
        for record in records:
            for part in record["parts"]:
                if part["type"] == "text":
                    yield record["info"]["role"], part["text"]
                elif part["type"] == "tool":
                    yield "call", f"{part['tool']} {main_argument(part['state']['input'])}"
                    yield "result", part["state"].get("output") or part["state"].get("error", "")

    def fork_id(self) -> str:
        return f"ses_{uuid.uuid4().hex[:26]}"

    def _common_options(self) -> list[str]:
        arguments = [] if self._plugins.is_needed else ["--pure"]
        if self._model:
            arguments.append(f"--model={self._model}")
        if self.id:
            arguments.append(f"--session={self.id}")
        return arguments

    def _environment(self, extra: dict[str, str] | None = None) -> dict[str, str]:
        job = self.job
        own, config = self._own, deepcopy(self._config)
        config["plugin"] = [self._plugins.write_proxy()] if self._plugins.is_needed else []
        if instructions := self.instructions:
            config["instructions"].append(str(self.write("instructions.md", instructions)))
        config["mcp"] = config.get("mcp", {}) | mcp.config(job.mcp)
        config["shell"] = str(self.folder / "bin/bash")
        interactive = bool(job.lease.get("interactive"))
        config |= permissions.for_step(
            config,
            *job.readable,
            read_only=job.read_only,
            interactive=interactive,
            git=self.has_git_shell,
            mcp_tools=[f"{link.name}_{tool}" for link in job.mcp for tool in link.tools],
            run_dir=job.run_dir,
            editable=self._run_dir_pattern() if job.writes_run_dir else None,
        )
        if self.tool_limits:
            config |= permissions.with_limits(config, self.tool_limits)
        logins.deny_reading(config, job.private, job.cwd)
        changed = settings.variables(self.folder, own, config) | (extra or {})
        if self.in_sandbox:  # It runs programs from its cache, which earlier steps could change.
            changed["XDG_CACHE_HOME"] = str(self.folder / "cache")
        if self.has_git_shell:
            self.write_git_shell("bin/bash")
        else:
            shell = str(self.private_shell or find_program("bash", job.env) or "/bin/sh")
            hidden = self.hidden_secrets(settings.API_KEYS)
            script = settings.shell_script(shell, job.env, [*changed], hidden)
            self.write("bin/bash", script).chmod(0o700)
        return {**job.env, **changed, "PWD": str(job.cwd)}

    def _run_dir_pattern(self) -> str | None:
        """Its rules name a file from the top of the repository, or else from the root."""
        folder, cwd = self.job.run_dir, self.job.cwd.resolve()
        if not folder or any(path.is_symlink() for path in folder.rglob("*")):
            return None  # It would write through a link, wherever that leads.
        top = next((each for each in (cwd, *cwd.parents) if (each / ".git").exists()), "/")
        return f"{os.path.relpath(folder, top)}/*"

    def _on_search(self, state: Json) -> None:
        if state["status"] == "completed":
            self.progress.any_call_ran = True
        elif "ripgrep" in state["error"] and not find_program("rg", self.job.env):
            with suppress(OSError):  # A missing folder causes the same error.
                (self.job.cwd / state["input"].get("path", "")).stat()
                self.progress.start_error = NO_RIPGREP

    def _count(self, part: Json) -> None:
        if part["id"] not in self._counted:
            self._counted.add(part["id"])
            self.on_reply()
            used, cache = part["tokens"], part["tokens"]["cache"]
            output = used["output"] + used["reasoning"]
            counts = Counts(used["input"], cache["write"], cache["read"], output)
            model = database.model_of(self._database, part.get("messageID", "")) or self._model
            self.count(part["id"], counts, model, part["cost"])


def _denied_call(part: Json) -> str | None:
    state = part["state"]
    if part["tool"] == "invalid":  # The call's arguments are not stored.
        return state["input"]["tool"] if state["input"]["error"].startswith(DENIED) else None
    return (
        f"{part['tool']} {main_argument(state['input'])}"
        if state["error"].startswith(DENIED)
        else None
    )


def _has_broken_signature(part: Json) -> bool:
    return bool(part["type"] == "reasoning" and was_masked(part["text"]))
