"""Any agent that speaks ACP, as `custom_tools: {NAME: {acp: COMMAND}}`."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from runner.agents.acp.connection import AUTH_REQUIRED, METHOD_NOT_FOUND, RpcError
from runner.agents.acp.tool import ONLY_READS, AcpTool
from runner.agents.builtin import text_of
from runner.agents.installation import table
from runner.agents.limits import classify
from runner.agents.resume import transcript_of, with_transcript
from runner.agents.sessions import SavedSession, UnusableSessionError
from runner.agents.tool import Json, PromptJob, PromptUsage, ToolInfo, ToolReply
from runner.errors import BatonError, Code
from runner.process.shell import shell

READING_KINDS = ("read", "search", "think", "fetch")
MODEL_VARIABLE = "BATON_MODEL"


class CustomAcpTool(AcpTool):
    """Baton keeps the dialogue itself, since ACP cannot export a session."""

    remembers_task = False

    def __init__(self, job: PromptJob, spent: PromptUsage, folder: Path) -> None:
        super().__init__(job, spent, folder)
        self.program = job.lease["tool"]
        self._entry = job.custom_tools[self.program]
        self._argv = shell(self._entry.command, job.env)
        self._turns: list[Json] = []  # A prompt's turn also names the agent's session that has it.
        self._replayed: list[str] = []  # The user's messages in a session that it has loaded.
        self._last_replayed = ""
        self._is_first_ask = True
        self._is_new = False  # This process created the session, so its cost is this turn's.
        self._cost: float | None = None

    @staticmethod
    def info(env: Mapping[str, str], model: str | None) -> ToolInfo:
        return ToolInfo(installed=True)

    async def restore(self, saved: SavedSession) -> None:
        fields = (each.get(name) for each in saved.records for name in ("speaker", "text"))
        if not all(isinstance(field, str) for field in fields):
            raise UnusableSessionError("it was not saved through ACP")
        self._turns, self.id = list(saved.records), saved.id

    def headless(self) -> tuple[list[str], dict[str, str]]:
        env = {
            **self.job.env,
            MODEL_VARIABLE: self.job.lease.get("model") or "",
            "BATON_READ_ONLY": "1" if self.job.read_only or self.job.may_not_change else "",
            "BATON_PERMISSIONS": self.job.lease.get("permissions", ""),
        }
        return self._argv[1:], env

    def path(self) -> str:
        return self._argv[0]

    async def ask(self, prompt: str) -> ToolReply:
        self.spent.usage.setdefault("tool_version", "unknown")  # Its command takes no --version.
        if self._is_first_ask and self.job.lease.get("instructions"):
            prompt = f"{self.job.lease['instructions']}\n\n{prompt}"
        try:
            return await super().ask(prompt)
        except UnusableSessionError as error:  # It is not the session: that would go as text.
            cause = self.progress.error or " ".join(self.progress.stderr)
            message = f"The tool {self.program} did not open a session. {cause}"
            raise BatonError(Code.TOOL_FAILED, message.strip()) from error
        finally:
            self._is_first_ask = False

    async def send(self, prompt: str) -> int:
        self._cost = None
        try:
            return await super().send(prompt)
        finally:  # Only now, so that a budget does not stop a turn that has ended.
            self._count()

    async def open_session(self, prompt: str) -> str:
        text, opened = prompt, await self._load() if self.id else None
        self._is_new = opened is None
        if opened is None:
            opened = await self.new_session()
            if self._turns:
                text = with_transcript(prompt, transcript_of(self.dialogue(self._turns)))
                self.got_transcript |= self._is_first_ask
        await self._choose_model(opened)
        if effort := self.job.lease.get("effort"):
            await self._choose_effort(opened, effort)
        self._turns.append({"speaker": "user", "text": prompt, "session": self.id})
        return text

    async def objection(self, call: Json) -> str | None:
        words = re.split(r"[^A-Za-z0-9]+", str(call.get("title")))
        is_mcp = call.get("kind", "other") == "other" and any(
            set(re.split(r"[^A-Za-z0-9]+", link.name)) <= set(words) for link in self.job.mcp
        )
        if self.job.read_only and call.get("kind") not in READING_KINDS and not is_mcp:
            return None if self.edits_only_run_dir(call) else ONLY_READS
        return None

    def on_notification(self, method: str, params: Json) -> None:
        if method == "session/update" and not self.is_prompted:
            self._on_replay(params["update"])
        super().on_notification(method, params)

    def on_update(self, update: Json) -> None:
        match update:
            case {"cost": {"currency": "USD", "amount": int() | float() as dollars}}:
                self._cost = dollars
            case _:
                super().on_update(update)

    def on_turn(self, speaker: str, text: str) -> None:
        session = {"session": self.id} if speaker == "user" else {}
        self._turns.append({"speaker": speaker, "text": text, **session})
        super().on_turn(speaker, text)

    def on_error(self, error: RpcError) -> None:
        super().on_error(error)
        # ACP has no code for a usage limit. Some agents pass on the HTTP status.
        if error.code in (402, 429, 502, 503, 529):
            self.progress.provider_error = classify(error.code, error.message, {})

    def login_hint(self) -> str:
        return f"Log in to it, or list its key in `custom_tools.{self.program}.env`."

    def records(self) -> list[Json]:
        masked: list[Json] = self.job.masker.json(self._turns)
        return masked

    def dialogue(self, records: list[Json]) -> Iterator[tuple[str, str]]:
        return ((record["speaker"], record["text"]) for record in records)

    def fork_id(self) -> str:
        return self.id  # Whichever fork the agent's own session no longer matches goes on as text.

    async def _load(self) -> Json | None:
        """Load the agent's own session. Return None unless it replays just the recorded prompts."""
        self._replayed, self._last_replayed = [], ""
        if not table(self.agent, "agentCapabilities").get("loadSession"):
            why = "cannot load sessions"
        else:
            try:
                opened = await self.load_session()
            except RpcError as error:
                if error.code == AUTH_REQUIRED:
                    raise
                why = f"did not load it ({error.message})"
            else:
                if self._has_replayed_prompts():
                    return opened
                why = "did not show the same history"
        self.log("session", f"passed as text, since {self.program} {why}")
        return None

    def _on_replay(self, update: Json) -> None:
        kind = update["sessionUpdate"]
        if kind == "user_message_chunk":
            if self._last_replayed != kind:
                self._replayed.append("")
            self._replayed[-1] += text_of([update["content"]])
        self._last_replayed = kind

    def _has_replayed_prompts(self) -> bool:
        def plain(text: str) -> str:
            return "".join(self.job.masker.text(text).split())

        sent = [each["text"] for each in self._turns if each.get("session") == self.id]
        return 0 < len(sent) == len(self._replayed) and all(
            plain(ours) in plain(theirs) for ours, theirs in zip(sent, self._replayed, strict=True)
        )

    async def _choose_model(self, opened: Json) -> None:
        option, wanted = _option(opened, "model"), self.job.lease.get("model")
        current = option.get("currentValue") or table(opened, "models").get("currentModelId")
        self.model = wanted or (current and str(current))
        if self.model:
            self.spent.usage["model"] = self.model
        if not wanted or wanted == current or MODEL_VARIABLE in self._entry.command:
            return
        try:
            if option:
                await self._set(option, wanted)
            else:
                params = {"sessionId": self.id, "modelId": wanted}
                await self.connection.request("session/set_model", params)
        except RpcError as error:
            cause = "ACP cannot choose its model" if error.code == METHOD_NOT_FOUND else error
            raise BatonError(
                Code.TOOL_FAILED,
                f"The tool {self.program} did not take the model {wanted}: {cause}. Correct the "
                f'name, or pass "${MODEL_VARIABLE}" in `custom_tools.{self.program}.acp`.',
            ) from error

    async def _choose_effort(self, opened: Json, effort: str) -> None:
        if option := _option(opened, "thought_level"):
            await self._set(option, effort)
        elif self._is_first_ask:
            self.log("left off", f"the effort {effort}, since {self.program} offers no such option")

    async def _set(self, option: Json, value: str) -> None:
        params = {"sessionId": self.id, "configId": option["id"], "value": value}
        await self.connection.request("session/set_config_option", params)

    def _count(self) -> None:
        # After a load, some agents go on from the session's earlier cost, and others from zero.
        has_counts = self.count_turns(self._cost if self._is_new else None)
        if self.is_prompted and not has_counts:
            self.log("tokens", f"{self.program} reported none for this turn")
        elif has_counts and not self._entry.tokens and self._is_first_ask:
            self.log("tokens", f"{self.program}'s own count, which may leave out requests")


def _option(opened: Json, category: str) -> Json:
    options = opened.get("configOptions") or ()
    return next((each for each in options if each.get("category") == category), {})
