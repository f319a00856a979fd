"""Read token and cost totals from Claude Code's results and session file."""

import operator
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from runner.agents.builtin import parse_record
from runner.agents.tool import SHAPE_ERRORS, Json

TOKEN_FIELDS = ("inputTokens", "cacheCreationInputTokens", "outputTokens")


class UsageTotals(NamedTuple):
    tokens: int = 0
    cache_reads: int = 0
    cost: float = 0

    def plus(self, other: "UsageTotals") -> "UsageTotals":
        return UsageTotals(*map(operator.add, self, other))

    def minus(self, other: "UsageTotals") -> "UsageTotals":
        """Subtract `other`, stopping at zero."""
        return UsageTotals(*(max(amount, 0) for amount in map(operator.sub, self, other)))


def sum_models(by_model: Mapping[str, Json]) -> UsageTotals:
    return UsageTotals(
        sum(usage[name] for usage in by_model.values() for name in TOKEN_FIELDS),
        sum(usage["cacheReadInputTokens"] for usage in by_model.values()),
        sum(usage["costUSD"] for usage in by_model.values()),
    )


def session_totals(path: Path | None) -> UsageTotals:
    """Return the totals over all runs of a session. It writes them on exit, even after SIGTERM."""
    if path is None:
        return UsageTotals()
    with path.open("rb") as file:
        records = [parse_record(line) for line in file if b'"cost-state"' in line]
    states = [record for record in records if record.get("type") == "cost-state"]
    try:
        return sum_models(states[-1]["modelUsage"])
    except SHAPE_ERRORS:
        return UsageTotals()
