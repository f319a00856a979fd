"""Add up the tokens and the cost of one attempt's model requests."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple, cast

from runner.agents.prices import Counts, cost_at, list_cost, project_price
from runner.engine.messages import Usage
from runner.engine.spending import MAX_AMOUNT, MAX_UNPRICED, PLACES, UNNAMED
from runner.language.prices import Price


class Charge(NamedTuple):
    """What one request, or one sum of requests, has used."""

    tokens: int | None
    counts: Counts | None
    cost: Decimal | None  # None if it is unknown
    model: str | None


def cost_of(
    prices: Mapping[str, Price],
    counts: Counts | None,
    model: str | None,
    figure: float | None = None,
    *,
    hour_writes: int = 0,
    is_total: bool = False,
) -> Decimal | None:
    """Return the cost of a request, given the tool's own `figure`, or None if it is unknown.

    The project's price comes first: a tool knows only list prices. A tool's 0 means it knows none.
    """
    if counts is not None and model and (price := project_price(prices, model)):
        return cost_at(price, counts)
    if figure and 0 < figure <= MAX_AMOUNT:
        return Decimal(str(figure))
    if counts is not None and not any(counts):
        return Decimal()
    if counts is None or not model:
        return None
    return list_cost(model, counts, hour_writes=hour_writes, is_total=is_total)


class Meter:
    def __init__(self) -> None:
        self._charges: dict[str, Charge] = {}
        self.tokens: int | None = None
        self._counts: Counts | None = None
        self._cost: Decimal | None = None
        self._unpriced: Counter[str] = Counter()

    def record(self, request: str, charge: Charge) -> None:
        """Record a request's charge, replacing any earlier one."""
        self.remove(request)
        self._charges[request] = charge
        self._add(charge, 1)

    def remove(self, request: str) -> None:
        if charge := self._charges.pop(request, None):
            self._add(charge, -1)

    def write_to(self, usage: Usage) -> None:
        if self._counts:
            usage.update(cast(Usage, self._counts._asdict()))
        usage.pop("cost_usd", None)
        usage.pop("unpriced", None)
        if unpriced := list(+self._unpriced):
            usage["unpriced"] = unpriced[:MAX_UNPRICED]
        if self._cost or (self._cost is not None and not unpriced):
            usage["cost_usd"] = round(min(float(self._cost), MAX_AMOUNT), PLACES)

    def _add(self, charge: Charge, sign: int) -> None:
        if charge.tokens is not None:
            self.tokens = (self.tokens or 0) + sign * charge.tokens
        if charge.counts is not None:
            change = Counts(*(sign * count for count in charge.counts))
            self._counts = (self._counts or Counts()).plus(change)
        if charge.cost is None:
            self._unpriced[charge.model or UNNAMED] += sign
        else:
            self._cost = (self._cost or 0) + sign * charge.cost
