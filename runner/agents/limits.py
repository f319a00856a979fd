"""Tell a provider's usage limits and outages from its other errors, and find when they end."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from math import isfinite
from typing import Literal, NamedTuple

from runner.errors import BatonError, Code

# Anthropic gives these two the status and type of any bad request, so only their text tells.
_SPEND_LIMIT = r"You have reached your specified (workspace )?API usage limits"
_NO_CREDIT = r"Your credit balance is too low"
_NEVER_MENDS = (501, 505)  # the server does not speak this protocol


class QuotaError(BatonError):
    """The agent cannot go on now, but may later."""

    def __init__(self, message: str, retry_after: float | None) -> None:
        super().__init__(Code.QUOTA, message)
        self.retry_after = retry_after


class ProviderError(NamedTuple):
    """A model request that failed for a reason that may pass."""

    kind: Literal["limit", "outage", "unreachable"]
    detail: str
    retry_after: float | None = None  # in seconds, if the provider gave a time


def classify(status: int, message: str, headers: Mapping[str, str]) -> ProviderError | None:
    """Classify a provider's response. `message` must be its own, and never the model's text."""
    detail = f"HTTP {status}: {message}" if message else f"HTTP {status}"
    if status in (402, 429):
        return ProviderError("limit", detail, _seconds_in(headers))
    if status == 408 or (status >= 500 and status not in _NEVER_MENDS):
        return ProviderError("outage", detail, _seconds_in(headers))
    if status == 400 and re.match(f"{_SPEND_LIMIT}|{_NO_CREDIT}", message):
        return ProviderError("limit", detail, _seconds_until_access(message))
    return None


def seconds_until(timestamp: object) -> float | None:
    """Return the time left until a Unix time, or None if that is not a number or has passed."""
    left = (_number(timestamp) or 0) - time.time()
    return left if left > 0 else None


def _seconds_in(headers: Mapping[str, str]) -> float | None:
    named = {name.lower(): value for name, value in headers.items()}
    resets = [
        named.get(name.removesuffix("used-percent") + "reset-at")
        for name, value in named.items()
        if name.endswith("-used-percent") and (_number(value) or 0) >= 100
    ]
    if named.get("anthropic-ratelimit-unified-status") == "rejected":
        resets.append(named.get("anthropic-ratelimit-unified-reset"))
    if latest := max(filter(None, map(seconds_until, resets)), default=None):
        return latest
    if (milliseconds := _number(named.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    given = named.get("retry-after", "")
    if given and _number(given) is None:
        from email.utils import parsedate_to_datetime

        with suppress(ValueError, OverflowError):
            return seconds_until(parsedate_to_datetime(given).timestamp())
    return _number(given)


def _seconds_until_access(message: str) -> float | None:
    if found := re.search(r"regain access on (\d{4}-\d\d-\d\d) at (\d\d:\d\d) UTC", message):
        with suppress(ValueError):
            moment = datetime.fromisoformat(f"{found[1]}T{found[2]}").replace(tzinfo=UTC)
            return seconds_until(moment.timestamp())
    return None


def _number(value: object) -> float | None:
    with suppress(ValueError):
        number = float(str(value))
        return number if isfinite(number) and number >= 0 else None
    return None
