"""Price a model's tokens: by the project's `prices`, or else by the list in genai-prices."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cache
from typing import NamedTuple

from runner.language.prices import Price

# What may follow a model's name: Bedrock's version, a release date, the size of its context.
_SUFFIXES = (r"\[\w+\]$", r"-v\d+:\d+$", r"[-@]\d{4}-?\d\d-?\d\d$")
_TOOL_ALIAS = r"[a-z]+(-lite|\[\w+\])?|auto-.*"  # sonnet[1m], flash-lite, auto


class Counts(NamedTuple):
    """The tokens of a model request. The four counts do not overlap."""

    input: int = 0
    cache_writes: int = 0
    cache_reads: int = 0
    output: int = 0

    @property
    def tokens(self) -> int:
        """What a token budget counts."""
        return self.input + self.cache_writes + self.output

    def plus(self, other: Counts) -> Counts:
        return Counts(*map(operator.add, self, other))

    def minus(self, other: Counts) -> Counts:
        """Subtract `other`, stopping at zero."""
        return Counts(*(max(amount, 0) for amount in map(operator.sub, self, other)))


def project_price(prices: Mapping[str, Price], model: str) -> Price | None:
    """Return the model's entry in `prices`. An entry may leave out the provider and the date."""
    by_name = {name.lower(): price for name, price in prices.items()}
    return next((by_name[name] for name in _names(model) if name in by_name), None)


def has_price(prices: Mapping[str, Price], model: str) -> bool:
    return project_price(prices, model) is not None or _listed_as(model) is not None


def is_sure_to_lack_price(prices: Mapping[str, Price], model: str) -> bool:
    """Whether the name has no price, and is no tool's alias for a model that may have one."""
    return not (re.fullmatch(_TOOL_ALIAS, model) or has_price(prices, model))


def cost_at(price: Price, counts: Counts) -> Decimal:
    rates = (Decimal(str(getattr(price, name))) for name in Counts._fields)
    return sum(map(operator.mul, rates, counts), Decimal()) / 10**6


def list_cost(
    model: str, counts: Counts, *, hour_writes: int = 0, is_total: bool = False
) -> Decimal | None:
    """Return the cost at list prices, or None if there are none.

    `hour_writes` are those of the cache writes that are kept for an hour, and cost more.
    """
    if not (listed := _listed_as(model)):
        return None
    if not is_total:
        return _calculate(*listed, counts, min(hour_writes, counts.cache_writes))
    # A long context costs more for each token, but a sum of requests is no long context.
    rates = (_calculate(*listed, Counts(**{name: 1})) for name in Counts._fields)
    return sum(map(operator.mul, rates, counts), Decimal())


def _names(model: str) -> Iterator[str]:
    """Yield the name, then the shorter ones that mean the same model."""
    name = model.lower()
    while True:
        yield (short := name)
        for suffix in _SUFFIXES:
            yield (short := re.sub(suffix, "", short))
        # A provider, as in anthropic/NAME, or Bedrock's region and maker, as in us.anthropic.NAME
        if not (prefix := re.match(r"[^/]*/|[a-z-]+\.", name)):
            return
        name = name[prefix.end() :]


@cache
def _listed_as(model: str) -> tuple[str, str | None] | None:
    """Return the name and provider under which genai-prices has a price for the model."""
    provider, _, rest = re.sub(_SUFFIXES[0], "", model).partition("/")
    candidates: list[tuple[str, str | None]] = [(rest, provider)] if rest else []
    if re.search(r"(?:^|/)[a-z-]+\.[a-z]", model):
        candidates.append((model.rpartition("/")[2], "aws"))
    for candidate in (*candidates, *((name, None) for name in dict.fromkeys(_names(model)))):
        try:
            if _calculate(*candidate, Counts(input=1, output=1)):  # some entries have no price
                return candidate
        except LookupError:
            continue
    return None


def _calculate(model: str, provider: str | None, counts: Counts, hour_writes: int = 0) -> Decimal:
    from genai_prices import Usage, calc_price

    usage = Usage(
        input_tokens=counts.input + counts.cache_writes + counts.cache_reads,
        cache_write_tokens=counts.cache_writes,
        cache_write_1h_tokens=hour_writes,
        cache_read_tokens=counts.cache_reads,
        output_tokens=counts.output,
    )
    return calc_price(usage, model, provider_id=provider).total_price


def listed_name(model: str) -> str | None:
    """Return the price list's own name for the model, which holds nothing else of `model`."""
    if not (listed := _listed_as(model)):
        return None
    from genai_prices import Usage, calc_price

    return calc_price(Usage(input_tokens=1), listed[0], provider_id=listed[1]).model.id
