"""What Claude Code says that it has used, from a result or from its session file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from runner.agents.records import MISSHAPEN, parse_record
from runner.agents.tool import Json

COUNTED = ("inputTokens", "cacheCreationInputTokens", "outputTokens")


class Totals(NamedTuple):
    tokens: int = 0
    cache_reads: int = 0
    cost: float = 0

    def plus(self, other: Totals) -> Totals:
        return Totals(
            self.tokens + other.tokens, self.cache_reads + other.cache_reads, self.cost + other.cost
        )

    def beyond(self, other: Totals) -> Totals:
        return Totals(
            max(self.tokens - other.tokens, 0),
            max(self.cache_reads - other.cache_reads, 0),
            max(self.cost - other.cost, 0),
        )


def over_models(by_model: Mapping[str, Json]) -> Totals:
    return Totals(
        sum(usage[name] for usage in by_model.values() for name in COUNTED),
        sum(usage["cacheReadInputTokens"] for usage in by_model.values()),
        sum(usage["costUSD"] for usage in by_model.values()),
    )


def of_session(path: Path | None) -> Totals:
    """The session's totals over all its runs, which it writes as it exits, also after SIGTERM."""
    if path is None:
        return Totals()
    with path.open("rb") as file:
        records = [parse_record(line) for line in file if b'"cost-state"' in line]
    states = [record for record in records if record.get("type") == "cost-state"]
    try:
        return over_models(states[-1]["modelUsage"])
    except MISSHAPEN:
        return Totals()
