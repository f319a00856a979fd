"""Resume, fork or copy an earlier agent session for an attempt, and save it afterwards."""

import asyncio
import json
import uuid
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Literal

from runner.agents.sessions import SavedSession, SessionHold, UnusableSessionError, fork_handle
from runner.agents.tool import PromptJob, Tool, wait_uninterrupted
from runner.engine.messages import Session

TRANSCRIPT_LIMIT = 100_000
TOOL_TEXT_LIMIT = 2_000


class SessionResumer:
    def __init__(self, job: PromptJob, holds: ExitStack) -> None:
        self._job = job
        self._holds = holds
        self._how: Literal["resumed", "copied", "fresh"] = "fresh"
        self._handle = uuid.uuid4().hex
        self._resumed: tuple[SessionHold, SavedSession] | None = None
        self._restoring = False

    async def resume(self, tool: Tool, prompt: str) -> str:
        """Restore the lease's session. Return the prompt, with a transcript if the tool differs."""
        lease, store = self._job.lease, self._job.sessions
        if "session" not in lease:
            return prompt
        handle = lease["session"].get("handle", "")
        with ExitStack() as source_hold:
            hold = source_hold.enter_context(store.hold(handle))
            saved = await asyncio.to_thread(store.load, handle)
            fork = fork_handle(saved, lease["step"], lease["tool"])
            if store.has(fork):
                handle, hold = fork, self._holds.enter_context(store.hold(fork))
                saved = await asyncio.to_thread(store.load, handle)
            elif saved.tool == lease["tool"]:
                self._holds.push(source_hold.pop_all())
        origin = lease["session"]["step"]
        if saved.tool != lease["tool"]:
            tool.log("session", f"copied from {origin}, which used {saved.tool}")
            self._how, self._handle = "copied", fork
            return _with_transcript(prompt, saved.transcript)
        self._how, self._handle, self._resumed = "resumed", handle, (hold, saved)
        self._restoring = True
        await tool.restore(saved)
        self._restoring = False
        tool.log("session", f"resuming from {origin}")
        return prompt

    def start_fresh(self, reason: UnusableSessionError) -> None:
        why = " ".join(self._job.masker.text(str(reason)).split())
        self._job.log(f"session: starting fresh, since the earlier one is of no use: {why}")
        self._how, self._handle, self._resumed = "fresh", uuid.uuid4().hex, None
        self._restoring = False

    async def save(self, tool: Tool) -> None:
        """Save the session. A cancellation is delayed until it is saved."""
        if self._restoring:  # A partly restored session must not overwrite the stored one.
            return
        saving = asyncio.ensure_future(asyncio.to_thread(self._save, tool))
        try:
            await wait_uninterrupted(saving)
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
        if self._resumed and self._resumed[0].shared:
            handle = fork_handle(self._resumed[1], self._job.lease["step"], name)
            session_id = tool.fork_id()
            if session_id != tool.id:
                records = json.loads(json.dumps(records).replace(tool.id, session_id))
        transcript = _transcript(tool.dialogue(records))
        self._job.sessions.save(handle, SavedSession(name, session_id, records, transcript))
        return {"tool": name, "id": session_id, "how": self._how, "handle": handle}


def _transcript(dialogue: Iterable[tuple[str, str]]) -> str:
    turns = []
    for speaker, text in dialogue:
        if text and speaker not in ("user", "assistant"):
            text = _truncate_middle(text, TOOL_TEXT_LIMIT)
        if text:
            turns.append(f"[{speaker}]\n{text}")
    return _truncate_middle("\n\n".join(turns), TRANSCRIPT_LIMIT)


def _truncate_middle(text: str, limit: int) -> str:
    """Truncate the middle of a text: the task is at the start, and the latest state at the end."""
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
