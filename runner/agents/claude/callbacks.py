"""Hooks that Claude Code asks Baton to answer, which work while all of its own are off.

They apply an agent file's patterns. They also run the base's hooks where an organization's managed
settings replace Baton's policy, so that it could not be kept from loading the worktree's.
"""

import asyncio
import json

from runner.agents.builtin import BuiltInTool, parse_record
from runner.agents.claude import tool_guard
from runner.agents.hooks.table import Entry
from runner.agents.installation import pick
from runner.agents.tool import Json
from runner.agents.tool_limits import ToolLimits
from runner.process.supervise import Command

_LIMITS = "limits"


class Callbacks:
    def __init__(self, tool: BuiltInTool) -> None:
        self._tool, self._job = tool, tool.job
        self.entries: list[Entry] = []  # Each names its wrapped hook in `args`.
        self._tasks: set[asyncio.Future[Json]] = set()

    def request(self) -> Json | None:
        """Return the message that registers them, if there are any."""
        hooks: Json = {}
        if self._tool.tool_limits.has_patterns:
            hooks["PreToolUse"] = [{"hookCallbackIds": [_LIMITS]}]
        for number, (event, group, hook) in enumerate(self.entries):
            kept = pick(group, ["matcher"]) | pick(hook, ["timeout"])
            hooks.setdefault(event, []).append(kept | {"hookCallbackIds": [str(number)]})
        request = {"subtype": "initialize", "hooks": hooks}
        message = {"type": "control_request", "request_id": "hooks", "request": request}
        return message if hooks else None

    def start(self, request: Json) -> asyncio.Future[Json]:
        """Begin to work out the answer."""
        self._tasks.add(task := asyncio.ensure_future(self._answer(request)))
        return task

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._tasks.clear()

    async def _answer(self, request: Json) -> Json:
        call, root = request["input"], str(self._job.cwd)
        if request["callback_id"] == _LIMITS:
            return tool_guard.answer(call, self._tool.tool_limits, root)
        event, _, hook = self.entries[int(request["callback_id"])]
        if rule := hook.get("if"):
            outside = ToolLimits(None, [str(rule)])
            if "tool_name" not in call or outside.allows(
                call["tool_name"], tool_guard.subject(call), root
            ):
                return {}
        if hook.get("async") or hook.get("asyncRewake"):
            self._tasks.add(asyncio.ensure_future(self._run(event, hook, call)))
            return {}
        return await self._run(event, hook, call)

    async def _run(self, event: str, hook: Json, call: Json) -> Json:
        job, out, err = self._job, bytearray(), bytearray()
        argv = [*self._tool.hooks.launcher, *hook["args"]]
        command = Command(argv, job.cwd, job.env, json.dumps(call).encode())
        status = await job.run(command, out.extend, err.extend)
        if status == 2:
            return _block(event, err.decode(errors="replace"))
        answer, text = parse_record(bytes(out)), out.decode(errors="replace").strip()
        if not answer and text not in ("", "{}") and event == "UserPromptSubmit":
            answer = {"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}}
        return {} if status else answer


def _block(event: str, reason: str) -> Json:
    if event == "PreToolUse":
        fields: Json = {"permissionDecision": "deny", "permissionDecisionReason": reason}
    elif event == "PermissionRequest":
        fields = {"decision": {"behavior": "deny", "message": reason}}
    else:
        return {"decision": "block", "reason": reason}
    return {"hookSpecificOutput": {"hookEventName": event, **fields}}
