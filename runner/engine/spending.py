"""Add up what attempts have used. Money is summed in whole units, so that it cannot drift."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, cast

from runner.engine.events import Attempt
from runner.engine.messages import Usage

Unit = Literal["tokens", "usd"]  # what a budget limits
MAX_AMOUNT = 10**15  # of tokens or dollars
MAX_UNPRICED = 10
PLACES = 10  # of a dollar: one cached token can cost $0.0000000375
COUNTS = ("input", "cache_writes", "cache_reads", "output")
UNNAMED = "unknown"  # stands in `unpriced` for a model that the tool did not name


class Cost(NamedTuple):
    usd: float | None  # what is known of it, or None if there is one and none of it is known
    is_complete: bool


def to_units(dollars: float) -> int:
    # A damaged history may hold any number, and is only checked once it is loaded.
    return round(dollars * 10.0**PLACES) if 0 <= dollars <= MAX_AMOUNT else 0


def to_dollars(units: int) -> float:
    return units / int(10**PLACES)


def cost_in(usage: Usage | None) -> int:
    return to_units(usage.get("cost_usd", 0)) if usage else 0


def has_spent(attempt: Attempt) -> bool:
    return bool(attempt.get("tokens") or attempt.get("usage"))


def is_in_range(usage: Usage) -> bool:
    amounts = (cast(float, usage.get(name, 0)) for name in (*COUNTS, "cost_usd"))
    return all(0 <= amount <= MAX_AMOUNT for amount in amounts)


def with_attempt(total: Usage, before: Usage, after: Usage, attempts: Iterable[Attempt]) -> Usage:
    """Return a step's usage, now that one of its `attempts` went from `before` to `after`."""
    old, new = cast(dict[str, Any], before), cast(dict[str, Any], after)
    result: dict[str, Any] = {**total, **after}
    for name in COUNTS:
        if name in result:
            amount = cast(int, total.get(name, 0)) - old.get(name, 0) + new.get(name, 0)
            result[name] = min(max(amount, 0), MAX_AMOUNT)
    if "cost_usd" in result:
        units = cost_in(total) - cost_in(before) + cost_in(after)
        result["cost_usd"] = min(to_dollars(max(units, 0)), MAX_AMOUNT)
    result.pop("unpriced", None)
    unpriced = (name for each in attempts for name in each.get("usage", {}).get("unpriced", ()))
    if names := list(dict.fromkeys(unpriced)):
        result["unpriced"] = names[:MAX_UNPRICED]
    return cast(Usage, result)


def has_unknown_cost(total: Usage | None, attempts: Sequence[Attempt]) -> bool:
    """Whether a step has used something that its `cost_usd` leaves out."""
    total = total or {}
    counted = [each for each in attempts if each.get("tokens")]
    if any("cost_usd" not in each["usage"] for each in counted if "usage" in each):
        return True
    # Release 1.0 stored the usage of a step's last attempt alone, and on the step.
    old = sum("usage" not in each for each in counted)
    return "unpriced" in total or old > bool(total.get("cost_usd"))


def how_to_price(models: Sequence[str]) -> str:
    """Say that a step under a dollar budget uses these models, which have no price, and the fix."""
    if not (named := [name for name in models if name != UNNAMED]):
        return (
            "It has a budget in dollars, but its tool gave no cost. Make it report `usage` with "
            "`cost_usd`, or with the model and its token counts. Or give the budget in `tokens`."
        )
    return (
        f"It has a budget in dollars, but the cost of {', '.join(named)} is unknown. "
        "Correct the name, or add "
        f'`prices: {{"{named[0]}": {{input: N, output: N}}}}`, in dollars per million tokens, to '
        ".baton/config.yaml, and start a new run. Or give the budget in `tokens`."
    )
