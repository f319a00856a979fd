"""Count Claude Code's requests as they stream, and put its own totals in their place later."""

import time
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import reduce
from pathlib import Path
from typing import NamedTuple

from runner.agents.builtin import new_records, parse_record
from runner.agents.prices import Counts, has_price, project_price
from runner.agents.tool import SHAPE_ERRORS, Json, Tool

# Its names for the fields of `Counts`: in a request's usage, and in a model's totals.
_REQUEST = (
    "input_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
    "output_tokens",
)
_TOTAL = ("inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens", "outputTokens")


class _Request(NamedTuple):
    model: str
    counts: Counts = Counts()
    hour_writes: int = 0


class _Total(NamedTuple):
    counts: Counts = Counts()
    cost: float = 0
    is_guess: bool = False  # It charges for a model that it does not know as for its default.


class UsageCounter:
    """Its totals also have the requests that it does not stream, such as those of compaction."""

    def __init__(self, tool: Tool) -> None:
        self.model = ""  # The session's, as it was asked for.
        self._tool = tool
        self._requests: dict[str, _Request] = {}  # Those that no total has yet.
        self._replaced: set[str] = set()
        self._replaced_at = 0.0
        self._streaming: dict[str | None, str] = {}  # The request in progress, by subagent.
        self._accounted: dict[str, _Total] = {}  # Its totals so far, over all runs of the session.
        self._offsets: dict[Path, int] = {}  # Bytes already counted, by subagent's transcript.

    def on_start(self, session: Path | None) -> None:
        self._accounted = _session_totals(session)

    def on_message(self, message: Json, subagent: str | None, *, begins: bool = False) -> None:
        name = message["id"]
        if message.get("model") == "<synthetic>":
            return
        if begins:
            self._streaming[subagent] = name
        if name not in self._requests and name not in self._replaced:
            self._requests[name] = _Request(self._model_of(message.get("model"), subagent))
        self._count(name, message["usage"])

    def on_message_end(self, usage: Json, subagent: str | None) -> None:
        self._count(self._streaming.pop(subagent), usage)

    def read_subagents(self, transcripts: Iterable[Path]) -> None:
        """Count from their transcripts: events lack a subagent's output, and its last request."""
        for path in transcripts:
            for record in new_records(path, self._offsets):
                with suppress(*SHAPE_ERRORS):
                    at = datetime.fromisoformat(record["timestamp"]).timestamp()
                    if record["type"] == "assistant" and at > self._replaced_at:
                        self.on_message(record["message"], path.stem)

    def on_result(self, event: Json) -> None:
        if by_model := event.get("model_usage_since_last_result"):  # Others span earlier runs.
            self._replace_requests(_totals(by_model))

    def on_exit(self, session: Path | None) -> None:
        """Read the totals from the session file: a stopped or interactive run prints no result."""
        rest = {}
        for model, total in _session_totals(session).items():
            known = self._accounted.get(model, _Total())
            if any(counts := total.counts.minus(known.counts)):
                rest[model] = _Total(counts, total.cost - known.cost, total.is_guess)
        if rest:
            self._replace_requests(rest)

    def _model_of(self, answered: str | None, subagent: str | None) -> str:
        """Choose the name to price by. A reply has no alias, region or deployment in its name."""
        if not answered or (self.model and answered in self.model):
            return self._own_name(self.model)
        prices, asked = self._tool.job.prices, self._own_name(self.model)
        if not subagent and (project_price(prices, asked) or not has_price(prices, answered)):
            return asked
        return answered

    def _own_name(self, model: str) -> str:
        """Return the step's name for the session's model, such as `opus`, if `prices` has that."""
        job = self._tool.job
        given = job.lease.get("model")
        return (
            given if given and model == self.model and project_price(job.prices, given) else model
        )

    def _count(self, name: str, usage: Json) -> None:
        """Count a request's tokens. They arrive in several partial updates, so keep the maximum."""
        if known := self._requests.get(name):
            counts = Counts(*map(max, known.counts, (usage.get(each) or 0 for each in _REQUEST)))
            hour_writes = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
            hour_writes = max(known.hour_writes, hour_writes)
            self._requests[name] = _Request(known.model, counts, hour_writes)
            self._tool.count(name, counts, known.model, hour_writes=hour_writes)

    def _replace_requests(self, totals: Mapping[str, _Total]) -> None:
        tool, old, self._requests = self._tool, self._requests, {}
        self._replaced.update(old)
        self._replaced_at = time.time()
        missed = reduce(Counts.plus, (request.counts for request in old.values()), Counts())
        with tool.recounting(old):
            for model, (counts, cost, is_guess) in totals.items():
                figure = None if is_guess else cost
                tool.count(str(uuid.uuid4()), counts, self._own_name(model), figure, is_total=True)
                known = self._accounted.get(model, _Total())
                self._accounted[model] = _Total(known.counts.plus(counts), known.cost + cost)
                missed = missed.minus(counts)
            if any(missed):  # A request was cut off, or is still under way and in a later total.
                name, model = str(uuid.uuid4()), [*old.values()][-1].model
                self._requests[name] = _Request(model, missed)
                tool.count(name, missed, model, is_total=True)


def _totals(by_model: Mapping[str, Json], *, is_guess: bool = False) -> dict[str, _Total]:
    return {
        model: _Total(
            Counts(*(usage[name] for name in _TOTAL)),
            usage["costUSD"],
            is_guess or usage.get("costBasis") == "unknown",
        )
        for model, usage in by_model.items()
    }


def _session_totals(path: Path | None) -> dict[str, _Total]:
    """Return the totals over all runs of a session. It writes them on exit, even after SIGTERM."""
    if path is None:
        return {}
    with path.open("rb") as file:
        records = [parse_record(line) for line in file if b'"cost-state"' in line]
    states = [record for record in records if record.get("type") == "cost-state"]
    try:
        return _totals(
            states[-1]["modelUsage"], is_guess=states[-1].get("hasUnknownModelCost", False)
        )
    except SHAPE_ERRORS:
        return {}
