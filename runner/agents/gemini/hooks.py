"""Run the base's hooks for Gemini CLI, which through ACP fires none of those for tool calls."""

import json
import re
import shlex
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from runner.agents.acp.builtin import OWN_HOOK, BuiltInAcpTool
from runner.agents.builtin import parse_record
from runner.agents.gemini import settings
from runner.agents.hooks.step import SETUP_SECONDS
from runner.agents.hooks.table import Entry, as_table, entries
from runner.agents.installation import read_config, table
from runner.agents.tool import Json
from runner.process.supervise import Command

BEFORE, AFTER, START = "BeforeTool", "AfterTool", "SessionStart"
DEFAULT_TIMEOUT = 60_000  # In milliseconds, as its own.


def read_hooks(root: Path) -> list[Entry]:
    config = read_config(root / settings.PROJECT_FILE, strict=True)
    switches = table(config, "hooks") | table(config, "hooksConfig")
    if switches.get("enabled") is False:
        return []
    off = settings.names(switches.get("disabled"))
    listed = entries(config.get("hooks"), settings.PROJECT_FILE)
    commands = (each for each in listed if each.hook.get("type", "command") == "command")
    return [each for each in commands if (each.hook.get("name") or each.hook["command"]) not in off]


class _Hook(NamedTuple):
    event: str
    matcher: str
    argv: list[str]

    def matches(self, event: str, name: str) -> bool:
        if event != self.event:
            return False
        try:
            return self.matcher in ("", "*") or bool(re.search(self.matcher, name))
        except re.error:  # It may be valid in JavaScript, and a guard must not be passed over.
            return True


class ProjectHooks:
    def __init__(self, tool: BuiltInAcpTool) -> None:
        self._tool, self._job = tool, tool.job
        self._own: list[_Hook] = []  # Those that Baton fires.
        self.fired_by_tool: Json = {}

    async def load(self) -> None:
        hooks, native = self._tool.hooks, []
        env = dict.fromkeys(("GEMINI_PROJECT_DIR", "GEMINI_CWD", "CLAUDE_PROJECT_DIR"), self._root)
        for event, group, hook in await hooks.load(read_hooks) or ():
            if event in settings.NEVER_FIRED:
                hooks.say(f"{event} is left off, since gemini does not fire it through ACP")
                continue
            variables = {name: str(value) for name, value in table(hook, "env").items()} | env
            timeout = hook.get("timeout") or DEFAULT_TIMEOUT
            argv = hooks.wrap(
                hook["command"],
                event,
                guards=event == BEFORE,
                name=hook.get("name", ""),
                env=variables,
                seconds=timeout / 1000,
            )
            if event in (BEFORE, AFTER, START):
                self._own.append(_Hook(event, str(group.get("matcher") or "").strip(), argv))
            else:
                adapted: Json = {"type": "command", "command": shlex.join(argv), "env": OWN_HOOK}
                adapted["timeout"] = timeout + SETUP_SECONDS * 1000
                native.append(Entry(event, group, hook | adapted))
        self.fired_by_tool = as_table(native)
        await hooks.prepare(self._tool.hidden_secrets(settings.API_KEYS))

    def has(self, *events: str) -> bool:
        return any(hook.event in events for hook in self._own)

    async def objection(self, function: Json) -> str | None:
        for answer in await self._fire(BEFORE, function["name"], _about(function)):
            if (
                answer.get("decision") in ("deny", "block", "ask")
                or answer.get("continue") is False
            ):
                return f"A {BEFORE} hook did not allow it. {answer.get('reason', '')}".strip()
            if "tool_input" in table(answer, "hookSpecificOutput"):
                return f"A {BEFORE} hook would change its arguments, which ACP cannot do."
        return None

    async def after(self, function: Json, result: str) -> None:
        response = {"tool_response": {"llmContent": result, "returnDisplay": result}}
        for answer in await self._fire(AFTER, function["name"], _about(function) | response):
            if answer.get("decision") in ("deny", "block") or _context(answer):
                self._tool.hooks.say(
                    f"the answers of {AFTER} hooks cannot reach gemini through ACP"
                )

    async def start(self, source: str) -> str:
        """Return what the hooks add to the first prompt."""
        answers = await self._fire(START, source, {"source": source})
        return "".join(f"\n\n<hook_context>{x}</hook_context>" for x in map(_context, answers) if x)

    @property
    def _root(self) -> str:
        return str(self._job.cwd)

    async def _fire(self, event: str, name: str, fields: Json) -> list[Json]:
        tool = self._tool
        given = {"session_id": tool.id, "transcript_path": "", "cwd": self._root}
        given |= {"hook_event_name": event, "timestamp": datetime.now(UTC).isoformat()}
        text = json.dumps(given | fields).encode()
        return [await self._run(hook, text) for hook in self._own if hook.matches(event, name)]

    async def _run(self, hook: _Hook, given: bytes) -> Json:
        """Return the hook's answer. An exit status that blocks is a denial."""
        job, out = self._job, bytearray()
        hidden = self._tool.hidden_secrets(settings.API_KEYS)
        env = {name: value for name, value in job.env.items() if name not in hidden}
        command = Command(hook.argv, job.cwd, env | {"GEMINI_SESSION_ID": self._tool.id}, given)
        try:
            status = await job.run(command, out.extend, lambda _: None)
        finally:
            self._tool.hooks.report()
        return parse_record(bytes(out)) | ({} if status in (0, 1) else {"decision": "deny"})


def _about(function: Json) -> Json:
    arguments = function.get("args") or {}
    return {"tool_name": function["name"], "tool_input": arguments, "tool_use_id": function["id"]}


def _context(answer: Json) -> object:
    return table(answer, "hookSpecificOutput").get("additionalContext")
