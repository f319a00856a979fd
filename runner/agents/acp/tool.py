"""The conversation with an agent that speaks ACP: open a session, prompt it, follow its updates."""

import asyncio
import uuid
from abc import abstractmethod
from collections.abc import Coroutine
from functools import reduce
from pathlib import Path
from typing import Any, NoReturn

from runner.agents.acp.connection import AUTH_REQUIRED, Connection, RpcError
from runner.agents.acp.usage import turn_counts
from runner.agents.builtin import BuiltInTool
from runner.agents.installation import table
from runner.agents.prices import Counts
from runner.agents.streams import open_stdin_pipe
from runner.agents.tool import (
    SHAPE_ERRORS,
    Json,
    PromptJob,
    PromptUsage,
    ToolReply,
    wait_uninterrupted,
)
from runner.errors import BatonError, Code

PROTOCOL_VERSION = 1
START_SECONDS = 300  # Its command may first download it.
EXIT_SECONDS = 5  # How long an agent may stay once its input is closed.
CANCEL_SECONDS = 0.5  # How long it has to end its turn before it is stopped.
MAX_RESTARTS = 50  # Of a turn that the agent ended because a call was denied.
ONLY_READS = "This step may only read the project's files."
_STOP_REASONS = {
    "max_tokens": "it reached its model's token limit",
    "refusal": "its model refused to go on",
    "cancelled": "it cancelled the turn",
}


class AcpTool(BuiltInTool):
    """Starts the agent for each prompt, and ends it after the turn."""

    client_capabilities: Json = {}  # noqa: RUF012 (never changed)

    def __init__(self, job: PromptJob, spent: PromptUsage, folder: Path) -> None:
        super().__init__(job, spent, folder)
        self.cwd = job.cwd.resolve()
        self.model = job.lease.get("model")
        self.agent: Json = {}  # Its answer to `initialize`.
        self.calls: dict[str, Json] = {}  # What it has said of each tool call, by id.
        self.last_text = ""  # What the model has said since its last call.
        self.turn_usage: list[Json] = []  # For each turn of this process.
        self.is_prompted = False  # Until then, its updates replay the session.
        self._chunks: list[str] = []
        self._denial = ""  # Why the last call was denied, until the model goes on.
        self._is_cancelled = False
        self._tasks: set[asyncio.Task[None]] = set()
        self._cut_off: asyncio.TimerHandle | None = None

    @abstractmethod
    async def open_session(self, prompt: str) -> str:
        """Load or create the session, and set `id`. Return the text to send."""

    @abstractmethod
    async def objection(self, call: Json) -> str | None:
        """Say why the call that the agent asks about may not run, or return None to allow it."""

    async def prepare(self) -> None:
        """Write the files that the agent needs before it starts."""

    def describe(self, call: Json) -> str:
        """Return a tool call as a line for the log."""
        title, command = call.get("title") or "", table(call, "rawInput").get("command")
        return f"{call.get('kind') or 'other'} {command if isinstance(command, str) else title}"

    def on_turn(self, speaker: str, text: str) -> None:
        """Log a part of the dialogue."""
        labels = {"assistant": "says", "call": "calls", "error": "denied or failed"}
        if speaker in labels:
            self.log(labels[speaker], text)

    def on_notification(self, method: str, params: Json) -> None:
        if method == "session/update" and self.is_prompted:
            self.on_update(params["update"])

    def on_error(self, error: RpcError) -> None:
        self.fail(error.message, rejected=error.code in (AUTH_REQUIRED, 401))

    def interactive(self, prompt: str) -> NoReturn:
        raise BatonError(
            Code.TOOL_FAILED,
            f"{self.program} cannot run an interactive step: Baton talks to it through ACP, which "
            "has no terminal. Remove `interactive`, or give the step another tool.",
        )

    async def send(self, prompt: str) -> int:
        await self.prepare()
        arguments, env = self.headless()
        self.is_prompted, self.turn_usage, self.calls = False, [], {}
        async with open_stdin_pipe() as stdin:
            self.connection = Connection(stdin)
            talk = asyncio.ensure_future(self._talk(prompt))
            running = asyncio.ensure_future(self.launch(arguments, env, stdin.descriptor))
            try:
                return await asyncio.shield(running)
            finally:
                await wait_uninterrupted(asyncio.ensure_future(self._end(talk, running)))
                talk.result()

    def session_params(self) -> Json:
        servers = [
            {"name": link.name, "command": link.argv[0], "args": link.argv[1:], "env": []}
            for link in self.job.mcp
        ]
        return {"cwd": str(self.cwd), "mcpServers": servers}

    async def new_session(self, **params: Any) -> Json:
        opened = await self.connection.request("session/new", self.session_params() | params)
        if not isinstance(opened["sessionId"], str):
            raise TypeError("sessionId is not a string")
        self.id = opened["sessionId"]
        return opened

    async def load_session(self, **params: Any) -> Json:
        params = self.session_params() | params | {"sessionId": self.id}
        return await self.connection.request("session/load", params)

    def count_turns(self, cost: float | None = None) -> bool:
        """Count this process's turns, for want of each request. Return whether it gave counts."""
        turns = list(filter(None, map(turn_counts, self.turn_usage)))
        if turns or cost:
            counts = reduce(Counts.plus, turns) if turns else None
            self.count(str(uuid.uuid4()), counts, self.model, cost, is_total=True)
        return bool(turns)

    def start_task(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run `work` beside the agent, which is not closed before it ends."""
        self._tasks.add(task := asyncio.ensure_future(work))
        return task

    def on_event(self, event: Json) -> None:
        match event:
            case {"method": "session/request_permission", "id": _}:
                self.start_task(self._answer(event))
            case {"method": _, "id": _}:
                self.connection.refuse(event)
            case {"method": method}:
                self.on_notification(method, event.get("params") or {})
            case _:
                self.connection.on_response(event)

    def on_update(self, update: Json) -> None:
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                if table(update, "_meta").get("reset"):  # The reply begins again.
                    self._chunks.clear()
                self.on_text(text)
            case {"sessionUpdate": "tool_call" | "tool_call_update"}:
                call = self._note_call(update)
                if update.get("status") in ("completed", "failed") and "denial" not in call:
                    self.on_result(call)

    def edits_only_run_dir(self, call: Json) -> bool:
        paths = [each["path"] for each in call.get("locations", ())]
        return call.get("kind") == "edit" and bool(paths) and all(map(self.job.may_write, paths))

    def on_text(self, text: str) -> None:
        self.on_progress()
        self._chunks.append(text)

    def on_progress(self) -> None:
        """Note that the model has gone on after its last call."""
        self.on_reply()
        self._denial = ""

    def on_result(self, call: Json) -> None:
        self.on_turn("error" if call["status"] == "failed" else "result", result_text(call))

    def _note_call(self, update: Json) -> Json:
        if update["toolCallId"] not in self.calls:
            self.on_reply()
            self._end_message()
            self.last_text = ""
        call = self.calls.setdefault(update["toolCallId"], {})
        call.update((name, value) for name, value in update.items() if value is not None)
        # An agent may announce a call before its model has written the arguments.
        is_known = call.get("rawInput") or call.get("status", "pending") != "pending"
        if (is_known or call.get("asked")) and not call.get("logged"):
            call["logged"] = True
            self.on_turn("call", self.describe(call))
        return call

    def _end_message(self) -> None:
        text, self._chunks = "".join(self._chunks), []
        if text.strip():
            self.last_text = text
            self.on_turn("assistant", text)

    async def _talk(self, prompt: str) -> None:
        try:
            await self._initialize()
            # A leading / or $ would be one of its commands.
            prompt = prompt if prompt[:1].isalnum() else f"Your task:\n{prompt}"
            text = await self.open_session(prompt)
            self.progress.started = True
            self._on_stop(await self._prompt(text))
        except RpcError as error:
            self.progress.started |= error.code == AUTH_REQUIRED  # The session is not at fault.
            self.on_error(error)
        except BatonError as error:
            self.progress.error = error
        except SHAPE_ERRORS as error:
            self.fail(f"its answer does not follow ACP ({error!r})")
        except EOFError:
            return
        if self._tasks:
            await asyncio.wait(self._tasks)
        self.connection.close()
        self._cut_off = asyncio.get_running_loop().call_later(EXIT_SECONDS, self._stop)

    async def _end(self, talk: asyncio.Task[Any], running: asyncio.Task[Any]) -> None:
        """Stop the agent if it still runs, and whatever runs beside it."""
        if not running.done() and self.is_prompted:
            self.cancel_turn()
            await asyncio.wait(
                [talk, running], timeout=CANCEL_SECONDS, return_when="FIRST_COMPLETED"
            )
        for task in (running, *self._tasks):
            task.cancel()
        await asyncio.gather(running, *self._tasks, return_exceptions=True)
        self.connection.on_exit()
        await asyncio.wait([talk])
        if self._cut_off:
            self._cut_off.cancel()
        self._end_message()

    def cancel_turn(self) -> None:
        """Ask first: at a signal, an agent may tell its model that its command was killed."""
        self._is_cancelled = True
        self.connection.notify("session/cancel", {"sessionId": self.id})
        for task in self._tasks:  # Each answers its request as cancelled.
            task.cancel()

    def _stop(self) -> None:
        self.progress.must_stop = True

    async def _initialize(self) -> None:
        params = {
            "protocolVersion": PROTOCOL_VERSION,
            "clientCapabilities": self.client_capabilities,
        }
        try:
            async with asyncio.timeout(START_SECONDS):
                self.agent = await self.connection.request("initialize", params)
        except TimeoutError:
            problem = (
                f"it gave no answer in {START_SECONDS} seconds. Check that it starts in ACP mode"
            )
            raise RpcError(problem) from None
        if (version := self.agent["protocolVersion"]) != PROTOCOL_VERSION:
            raise RpcError(f"it speaks version {version} of ACP, and Baton {PROTOCOL_VERSION}")
        if version := table(self.agent, "agentInfo").get("version"):
            self.spent.usage["tool_version"] = self._line(str(version))

    async def _prompt(self, text: str) -> str:
        """Run the turn, and return why it ended. Some agents end it at a denial, for the user."""
        self.is_prompted = True
        for _ in range(MAX_RESTARTS + 1):
            self.last_text = self._denial = ""
            params = {"sessionId": self.id, "prompt": [{"type": "text", "text": text}]}
            result = await self.connection.request("session/prompt", params)
            self.turn_usage.append(table(result, "usage"))
            self._end_message()
            was_cut_short = self._denial and result["stopReason"] in ("end_turn", "cancelled")
            if self._is_cancelled or not was_cut_short:
                break
            text = f"That call was denied. {self._denial} Go on without it."
            self.on_turn("user", text)
        return str(result["stopReason"])

    def _on_stop(self, reason: str) -> None:
        if reason == "end_turn":
            self.progress.reply, self.progress.ignore_status = ToolReply(self.last_text), True
        elif reason == "max_turn_requests":
            self.progress.error = self.out_of_turns()
        else:
            self.fail(_STOP_REASONS.get(reason, f"it stopped with the reason {reason}"))

    def out_of_turns(self) -> BatonError:
        return BatonError(Code.MAX_TURNS, f"{self.program} reached its own limit on turns.")

    async def _answer(self, request: Json) -> None:
        outcome = {"outcome": "cancelled"}
        try:
            call = self._note_call(request["params"]["toolCall"] | {"asked": True})
            if self._is_cancelled:
                return
            if reason := await self.objection(call):
                self._denial = call["denial"] = reason
                self.record_denial(call["toolCallId"], self.describe(call))
                self.on_turn("error", reason)
            options = {each["kind"]: each["optionId"] for each in request["params"]["options"]}
            # An agent may store "always" in the user's own settings.
            if (kind := "reject_once" if reason else "allow_once") in options:
                outcome = {"outcome": "selected", "optionId": options[kind]}
        except (OSError, *SHAPE_ERRORS) as error:
            self.on_turn("error", f"Baton could not check this call ({error!r}).")
        except BatonError as error:
            self.progress.error, self.progress.must_stop = error, True
        finally:
            self.connection.respond(request, {"outcome": outcome})


def result_text(call: Json) -> str:
    texts = (table(each, "content").get("text") for each in call.get("content") or ())
    raw = table(call, "rawOutput")
    return "\n".join(filter(None, texts)) or str(raw.get("message") or raw.get("content") or "")
