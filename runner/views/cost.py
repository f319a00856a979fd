"""Word a cost as the estimate that it is, and say when some of it is unknown."""

from math import floor, log10

from runner.engine.spending import Cost, Unit, to_dollars


def dollars(amount: float) -> str:
    """Show cents, or two significant digits of a smaller amount."""
    places = max(2, 1 - floor(log10(amount))) if 0 < amount < 0.01 else 2
    return f"${amount:,.{places}f}"


def in_words(cost: Cost) -> str:
    if cost.usd is None:
        return "cost unknown"
    rest = "" if cost.is_complete else ", and more that is unknown"
    return f"about {dollars(cost.usd)}{rest}" if cost.usd else ""


def in_a_cell(cost: Cost) -> str:
    if cost.usd is None:
        return "unknown"
    return f"~{dollars(cost.usd)}{'' if cost.is_complete else ' + unknown'}" if cost.usd else ""


def budget_text(budget: dict[Unit, int]) -> str:
    parts = [f"{budget['tokens']:,} tokens"] if "tokens" in budget else []
    if "usd" in budget:
        whole, _, fraction = f"{to_dollars(budget['usd']):,.10f}".partition(".")
        parts.append(f"${whole}.{fraction.rstrip('0'):0<2}")
    return " and ".join(parts)
