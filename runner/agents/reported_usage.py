"""Read and price the `tokens` and `usage` that a custom tool or an outside driver reports."""

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from runner.agents.meter import Charge, cost_of
from runner.agents.prices import Counts
from runner.engine.messages import Report, Running
from runner.engine.spending import MAX_AMOUNT, PLACES
from runner.language.prices import Price


def reported_charge(
    result: Mapping[str, Any], prices: Mapping[str, Price], model: str | None = None
) -> Charge:
    """Read a result. `model` is the step's. Raise a ValueError that begins with the bad field."""
    usage = result.get("usage")
    if not isinstance(usage := {} if usage is None else usage, dict):
        raise ValueError("`usage` is not a JSON object")
    tokens = _count(result.get("tokens"), "tokens")
    given = [_count(usage.get(name), f"usage.{name}") for name in Counts._fields]
    counts = Counts(*(each or 0 for each in given)) if set(given) != {None} else None
    if not isinstance(usage.get("model") or "", str):
        raise ValueError("`usage.model` is not a string")
    model, figure = (usage.get("model") or model or "")[:200] or None, usage.get("cost_usd")
    cost: Decimal | None
    if figure is not None:  # It may be the bill itself, so no price overrides it.
        if type(figure) not in (int, float) or not 0 <= figure <= MAX_AMOUNT:
            raise ValueError("`usage.cost_usd` is not a number, 0 or more")
        cost = Decimal(str(figure))
    elif counts and counts.tokens >= (tokens or 0):
        cost = cost_of(prices, counts, model, is_total=True)
    else:  # A total cannot be priced, since output costs several times as much as input.
        cost = Decimal() if tokens == 0 else None
    if tokens is None and counts:
        tokens = counts.tokens
    return Charge(tokens, counts, cost, model)


def add_cost(spent: Running | Report, prices: Mapping[str, Price]) -> None:
    """Price the counts of an outside driver that gives them without a cost."""
    usage = spent.get("usage", {})
    if "cost_usd" in usage or not {"input", "output", "model"} <= usage.keys():
        return
    with suppress(ValueError):  # The engine refuses what is out of range.
        if (cost := reported_charge(spent, prices).cost) is None:
            usage.setdefault("unpriced", [usage["model"]])
        else:
            usage["cost_usd"] = round(float(cost), PLACES)


def _count(value: Any, field: str) -> int | None:
    if isinstance(value, float) and value.is_integer():  # JSON has one kind of number
        value = int(value)
    if value is None or (type(value) is int and 0 <= value <= MAX_AMOUNT // 10):
        return value
    raise ValueError(f"`{field}` is not a whole number, 0 or more")
