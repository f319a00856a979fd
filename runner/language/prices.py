"""A model's price, as `prices` in config.yaml gives it."""

from collections.abc import Mapping
from typing import NamedTuple


class Price(NamedTuple):
    """In dollars per million tokens."""

    input: float
    cache_writes: float
    cache_reads: float
    output: float


def price_of(entry: Mapping[str, float]) -> Price:
    return Price(**{"cache_writes": entry["input"], "cache_reads": entry["input"], **entry})
