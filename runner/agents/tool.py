"""The interface that every agent tool implements, with its inputs and results."""

from __future__ import annotations

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from runner.agents.clouds.login import Login
from runner.agents.meter import Charge, Meter, cost_of
from runner.agents.prices import Counts
from runner.engine.reports import MAX_DENIED
from runner.language.types import json_schema, parse_type

if TYPE_CHECKING:
    from runner.agents.sessions import SavedSession, SessionStore
    from runner.engine.messages import Failure, Lease, Session, Usage
    from runner.language.definition import CustomTool
    from runner.language.prices import Price
    from runner.process.supervise import Runner
    from runner.secrets.masker import Masker

Json = dict[str, Any]
LINE_LIMIT = 240
# The exceptions that code raises when a tool's JSON has an unexpected shape.
SHAPE_ERRORS = (AttributeError, LookupError, TypeError, ValueError)


class ToolInfo(NamedTuple):
    """What a driver needs to know about a tool before starting it in a given environment."""

    installed: bool
    credentials: tuple[str, ...] = ()  # Variables to keep in its environment.
    endpoints: tuple[tuple[str, int], ...] = ()  # The hosts and ports of its model and login.
    reads: tuple[Path, ...] = ()  # Existing paths that a sandbox must expose, besides scratch.
    writes: tuple[Path, ...] = ()
    enforces_max_turns: bool = False
    login: Login = Login()  # The cloud login that is selected, which adds to all of the above.

    @property
    def secrets(self) -> tuple[str, ...]:
        return (*self.credentials, *self.login.keys)


class Private(NamedTuple):
    """What a tool may use, and its shell may not."""

    variables: Sequence[str] = ()
    files: Sequence[Path] = ()
    shell: Path | None = None  # Where a sandbox puts a bash that can read neither.
    direct: Mapping[str, str] = {}  # As in `Login`.


class McpLink(NamedTuple):
    """How an agent reaches an MCP server that Baton runs for it. It holds none of its keys."""

    name: str
    argv: tuple[str, ...]  # A program that speaks for the server on its standard streams.
    tools: tuple[str, ...] = ()  # Those that the step may use, as agents spell them.


class ToolReply(NamedTuple):
    """A tool's final answer. `data` is set if the tool returns JSON separately from its text."""

    text: str
    data: Any = None
    problem: str | None = None  # Set if the tool's own validation of the answer failed.


class Tool(ABC):
    """One attempt's conversation with an agent. Methods raise BatonError on failure."""

    remembers_task = True  # A resumed session is sure to hold its earlier prompts.

    def __init__(self, job: PromptJob, spent: PromptUsage, folder: Path) -> None:
        self.job = job
        self.spent = spent
        self.folder = folder  # Private to this tool, and removed when the attempt ends.
        is_raw = job.lease.get("answer") and job.lease.get("output") == {"text": "string"}
        has_type = "output" in job.lease and not is_raw
        self.output_type = parse_type(job.lease["output"]) if has_type else None
        self.schema = None if self.output_type is None else json_schema(self.output_type)
        self.id = ""  # The session id, once there is one.
        self.got_transcript = False  # It could take its restored session only as text.
        self.has_replied = False  # The model has said or done something in this attempt.
        self._is_recounting = False

    def fork_obstacle(self) -> str | None:
        """Say why this tool could run a fork's code or reveal its key, or None if it cannot."""
        return "Baton cannot limit it to reading files"

    def unattended_obstacle(self) -> str | None:
        """Say why this tool may ask for something under `permissions: unattended`, if it may."""
        return None

    @abstractmethod
    async def restore(self, saved: SavedSession) -> None:
        """Load `saved` as the session to continue, or raise UnusableSessionError."""

    @abstractmethod
    async def ask(self, prompt: str) -> ToolReply:
        """Send a prompt without a terminal, continuing the session if there is one."""

    @abstractmethod
    async def run_interactive(self, prompt: str) -> ToolReply:
        """Run interactively in the user's terminal."""

    @abstractmethod
    def records(self) -> list[Json]:
        """Return the masked session. Start no process: a cancelled job has only seconds left."""

    @abstractmethod
    def dialogue(self, records: list[Json]) -> Iterator[tuple[str, str]]:
        """Yield (speaker, text) pairs. A speaker is user, assistant, call, result or error."""

    def fork_id(self) -> str:
        """Return the session id to use for a fork of this session."""
        return self.id

    def log(self, label: str, text: str) -> None:
        if line := self._line(text):
            self.job.log(f"{label}: {line}")

    def record_denial(self, call_id: str, call: str) -> None:
        """Record a call that the tool did not allow."""
        if len(self.spent.denied) < MAX_DENIED:
            self.spent.denied.setdefault(call_id, self._line(call))

    def model_to_price(self) -> str | None:
        """Return the model, if it is known before the first request and only Baton can price it."""
        return None

    def count(
        self,
        request: str,
        counts: Counts | None,
        model: str | None,
        cost: float | None = None,
        *,
        hour_writes: int = 0,
        is_total: bool = False,
    ) -> None:
        """Record one model request, or with `is_total` a sum of them, replacing any earlier count.

        `cost` is the tool's own figure for it, in dollars.
        """
        counts = counts and counts.minus(Counts())  # none below zero
        price = cost_of(
            self.job.prices, counts, model, cost, hour_writes=hour_writes, is_total=is_total
        )
        self.charge(request, Charge(counts.tokens if counts else None, counts, price, model))

    def charge(self, request: str, charge: Charge) -> None:
        if charge.model:
            self.spent.usage.setdefault("model", charge.model)
        self.spent.meter.record(f"{self.folder.name} {request}", charge)
        self._pass_on_spending()

    @contextmanager
    def recounting(self, requests: Iterable[str]) -> Iterator[None]:
        """Drop these requests in favour of what is counted meanwhile, as one change."""
        for request in requests:
            self.spent.meter.remove(f"{self.folder.name} {request}")
        self._is_recounting = True
        try:
            yield
        finally:
            self._is_recounting = False
            self._pass_on_spending()

    def _pass_on_spending(self) -> None:
        spent = self.spent
        before = spent.tokens, spent.usage.copy()
        if not self._is_recounting:
            spent.tokens = spent.meter.tokens
            spent.meter.write_to(spent.usage)
        if (spent.tokens, spent.usage) != before:
            self.job.on_tokens(spent.tokens or 0)

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8", "replace")
        return path

    def _line(self, text: str) -> str:
        line = " ".join(self.job.masker.for_logs.text(text).split())
        return line[:LINE_LIMIT] + ("…" if line[LINE_LIMIT:] else "")


async def wait_uninterrupted(task: asyncio.Future[Any]) -> None:
    """Wait for the task to end. If cancelled meanwhile, raise the cancellation afterwards."""
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled


class PromptJob(NamedTuple):
    lease: Lease
    prompt: str
    cwd: Path
    env: Mapping[str, str]
    read_only: bool  # The tool is to hold the agent to reading.
    run: Runner
    log: Callable[[str], None]  # Takes one masked line, without a newline.
    on_tokens: Callable[[int], None]  # Takes the running total, whenever the usage has changed.
    custom_tools: Mapping[str, CustomTool]
    sessions: SessionStore
    # The attempt's scratch folder, outside the worktree. The agent may read all of it, and the tool
    # must be able to write to it at the same path inside a sandbox.
    scratch: Path
    masker: Masker  # Mask before truncating, so that no partial secret is left.
    # Makes `run` start processes in Baton's sandbox from then on, or raises a BatonError.
    enter_sandbox: Callable[[], Awaitable[None]] | None = None
    # Whether this tool's provider has answered earlier in the run. If not, its URL may be wrong.
    was_reached: Callable[[], bool] = bool
    notes: str = ""  # The end of `prompt` that is about this attempt's workspace.
    private: Private = Private()
    mcp: Sequence[McpLink] = ()
    ci_keys: Sequence[str] = ()  # The secrets that generated pipelines give this tool, if chosen.
    # Returns a folder with the base's files, which no step has changed. None without a commit.
    base_files: Callable[[], Awaitable[Path]] | None = None
    runs_hooks: bool = True  # False if the project has turned them off.
    prices: Mapping[str, Price] = {}  # The project's own.
    run_dir: Path | None = None  # The agent may read it, and write there unless it is read-only.
    writes_run_dir: bool = False  # It may write there even so.
    may_not_change: bool = False  # The step is read-only, though only its sandbox holds it to that.
    workflow_dir: Path | None = None  # A copy of the workflow's folder, which the agent may read.

    @property
    def readable(self) -> list[Path]:
        """The folders outside `cwd` that Baton gives the agent to read."""
        return [self.scratch, *filter(None, [self.workflow_dir])]

    @property
    def is_unattended(self) -> bool:
        return self.lease.get("permissions") == "unattended"

    def may_write(self, path: str) -> bool:
        """Whether a read-only agent may write this file."""
        if not (self.run_dir and self.writes_run_dir) or "\0" in path:
            return False
        return self.run_dir.resolve() in Path(os.path.realpath(self.cwd / path)).parents

    @property
    def on_fork(self) -> bool:
        """Whether the worktree holds a fork's code, which the tool must not run."""
        head = self.lease.get("workspace", {}).get("head")
        return bool(head and head["fork"])


class PromptUsage:
    """An attempt's tokens, session and denied calls. Filled in even if it fails or is stopped."""

    def __init__(self) -> None:
        self.tokens: int | None = None
        self.usage: Usage = {}
        self.meter = Meter()  # It keeps `tokens` and the amounts in `usage` up to date.
        self.session: Session | None = None
        self.last_words = ""  # What the agent last said since its prompt, by its session.
        self.denied: dict[str, str] = {}  # Denied tool calls, by call id.


class PromptResult(NamedTuple):
    outputs: Any = None
    failure: Failure | None = None
