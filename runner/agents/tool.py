"""The interface that every agent tool meets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from runner.engine.reports import MAX_DENIED

if TYPE_CHECKING:
    from runner.agents.job import PromptJob, PromptUsage
    from runner.agents.sessions import SavedSession

Json = dict[str, Any]
LINE_LIMIT = 240


class ToolInfo(NamedTuple):
    """What a driver needs to know of a tool, in one environment, before it starts it."""

    installed: bool
    credentials: tuple[str, ...] = ()  # variables to leave in its environment
    endpoints: tuple[tuple[str, int], ...] = ()  # its model's host and port, and its login's
    reads: tuple[Path, ...] = ()  # for a sandbox, besides the scratch folder; all of them exist
    writes: tuple[Path, ...] = ()
    enforces_max_turns: bool = False


class ToolReply(NamedTuple):
    """A tool's final answer: `data` where the tool gives JSON apart from its text."""

    text: str
    data: Any = None
    problem: str | None = None  # the tool's own check of the answer failed


class Tool(ABC):
    """One attempt's conversation with a tool. A failure is raised as a BatonError."""

    def __init__(
        self, job: PromptJob, spent: PromptUsage, folder: Path, schema: Json | None
    ) -> None:
        self.job = job
        self.spent = spent
        self.folder = folder  # private, and removed when the attempt ends
        self.schema = schema
        self.id = ""  # the session's, once there is one
        self._counts: dict[str, tuple[int, int]] = {}

    @abstractmethod
    async def restore(self, saved: SavedSession) -> None:
        """Make `saved` the session to go on in, or raise UnusableSessionError."""

    @abstractmethod
    async def ask(self, prompt: str) -> ToolReply:
        """Run headless, in the session if there is one."""

    @abstractmethod
    async def converse(self, prompt: str) -> ToolReply:
        """Run on the person's terminal."""

    @abstractmethod
    def records(self) -> list[Json]:
        """The session as it stands, masked. This starts no process: a cancelled job has seconds."""

    @abstractmethod
    def dialogue(self, records: list[Json]) -> Iterator[tuple[str, str]]:
        """The records as (speaker, text). A speaker is user, assistant, call, result or error."""

    def fork_id(self) -> str:
        """The id for a fork of this session."""
        return self.id

    def log(self, label: str, text: str) -> None:
        if line := self._line(text):
            self.job.log(f"{label}: {line}")

    def deny(self, call_id: str, call: str) -> None:
        """Record a call that the tool did not allow."""
        if len(self.spent.denied) < MAX_DENIED:
            self.spent.denied.setdefault(call_id, self._line(call))

    def count(self, request: str, tokens: int, cache_reads: int) -> None:
        """Record what a request has cost. A later figure for it replaces the earlier one."""
        tokens_before, reads_before = self._counts.get(request, (0, 0))
        self._counts[request] = (tokens, cache_reads)
        spent = self.spent
        spent.usage["cache_reads"] = spent.usage.get("cache_reads", 0) + cache_reads - reads_before
        total = (spent.tokens or 0) + tokens - tokens_before
        if total != spent.tokens:
            spent.tokens = total
            self.job.on_tokens(total)

    def charge(self, dollars: float) -> None:
        self.spent.usage["cost_usd"] = round(self.spent.usage.get("cost_usd", 0) + dollars, 8)

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8", "replace")
        return path

    def _line(self, text: str) -> str:
        line = " ".join(self.job.masker.for_logs.text(text).split())
        return line[:LINE_LIMIT] + ("…" if line[LINE_LIMIT:] else "")
