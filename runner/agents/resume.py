"""Which session an attempt goes on in, and where it is kept afterwards."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Literal

from runner.agents.job import PromptJob
from runner.agents.sessions import (
    SavedSession,
    SessionHandle,
    UnusableSessionError,
    new_handle,
    offshoot_handle,
)
from runner.agents.tasks import finish
from runner.agents.tool import Tool
from runner.engine.messages import Session

TRANSCRIPT_LIMIT = 100_000
TOOL_TEXT_LIMIT = 2_000


class SessionResumer:
    def __init__(self, job: PromptJob, holds: ExitStack) -> None:
        self._job = job
        self._holds = holds
        self._how: Literal["resumed", "copied", "fresh"] = "fresh"
        self._handle = new_handle()
        self._taken: tuple[SessionHandle, SavedSession] | None = None
        self._restoring = False

    async def take(self, tool: Tool, prompt: str) -> str:
        """Put the lease's session into the tool, and give the prompt to send."""
        lease, store = self._job.lease, self._job.sessions
        if "session" not in lease:
            return prompt
        handle = lease["session"].get("handle", "")
        with ExitStack() as looking:
            hold = looking.enter_context(store.hold(handle))
            saved = await asyncio.to_thread(store.load, handle)
            offshoot = offshoot_handle(saved, lease["step"], lease["tool"])
            if store.has(offshoot):
                handle, hold = offshoot, self._holds.enter_context(store.hold(offshoot))
                saved = await asyncio.to_thread(store.load, handle)
            elif saved.tool == lease["tool"]:
                self._holds.push(looking.pop_all())
        origin = lease["session"]["step"]
        if saved.tool != lease["tool"]:
            tool.log("session", f"copied from {origin}, which used {saved.tool}")
            self._how, self._handle = "copied", offshoot
            return _with_transcript(prompt, saved.transcript)
        self._how, self._handle, self._taken = "resumed", handle, (hold, saved)
        self._restoring = True
        await tool.restore(saved)
        self._restoring = False
        tool.log("session", f"resuming from {origin}")
        return prompt

    def start_afresh(self, reason: UnusableSessionError) -> None:
        why = " ".join(self._job.masker.text(str(reason)).split())
        self._job.log(f"session: starting fresh, since the earlier one is of no use: {why}")
        self._how, self._handle, self._taken = "fresh", new_handle(), None
        self._restoring = False

    async def leave(self, tool: Tool) -> None:
        """Save the session. Being cancelled meanwhile changes nothing but what is raised."""
        if self._restoring:  # half of a session must not replace the whole
            return
        saving = asyncio.ensure_future(asyncio.to_thread(self._save, tool))
        try:
            await finish(saving)
        finally:
            if error := saving.exception():
                tool.log("session", f"not saved: {error}")
            else:
                tool.spent.session = saving.result()

    def _save(self, tool: Tool) -> Session | None:
        name, handle = self._job.lease["tool"], self._handle
        records = tool.records()
        if not records:
            return None
        session_id = tool.id
        if self._taken and self._taken[0].shared:
            handle = offshoot_handle(self._taken[1], self._job.lease["step"], name)
            session_id = tool.fork_id()
            if session_id != tool.id:
                records = json.loads(json.dumps(records).replace(tool.id, session_id))
        transcript = _transcript(tool.dialogue(records))
        self._job.sessions.save(handle, SavedSession(name, session_id, records, transcript))
        return {"tool": name, "id": session_id, "how": self._how, "handle": handle}


def _transcript(dialogue: Iterable[tuple[str, str]]) -> str:
    turns = (
        f"[{speaker}]\n{text if speaker in ('user', 'assistant') else cut(text, TOOL_TEXT_LIMIT)}"
        for speaker, text in dialogue
        if text
    )
    return cut("\n\n".join(turns), TRANSCRIPT_LIMIT)


def cut(text: str, limit: int) -> str:
    """Shorten from the middle: the task is at the start, and where things stand is at the end."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[… {len(text) - 2 * half} characters left out …]\n{text[-half:]}"


def _with_transcript(prompt: str, transcript: str) -> str:
    return (
        "You are taking over from another agent. Its conversation is given as background, and "
        f"your task follows it.\n\n<earlier-conversation>\n{transcript}\n</earlier-conversation>"
        f"\n\n{prompt}"
    )
