"""Read usage limits and outages from Claude Code's events."""

from runner.agents.limits import ProviderError, classify, seconds_until
from runner.agents.tool import Json

# Without this it gives up at a long `retry-after`, and never says how long that was.
REPORT_DELAYS = "CLAUDE_CODE_RETRY_WATCHDOG"
_LONGEST_BACKOFF = 40  # a longer delay, in seconds, is the provider's


def of_retry(event: Json) -> ProviderError:
    """Describe the failed request that an `api_retry` event is about to repeat."""
    status, error = event.get("error_status"), event.get("error")
    if status is None and error not in ("rate_limit", "overloaded"):
        return ProviderError("unreachable", "no connection")
    delay = event.get("retry_delay_ms", 0) / 1000
    reset = seconds_until((event.get("usage_limit") or {}).get("resets_at"))
    seconds = reset or (delay if delay > _LONGEST_BACKOFF else None)
    detail = f"HTTP {status}: {error}" if status else str(error)
    return ProviderError("limit" if error == "rate_limit" else "outage", detail, seconds)


def of_message(event: Json, text: str) -> ProviderError | None:
    """Classify the message that Claude Code puts in the model's place when it gives up."""
    if not event.get("is_api_error_message"):
        return None
    details = event.get("api_error_params") or {}
    if event.get("api_error") == "connection_failed":
        return ProviderError("unreachable", text)
    if event.get("error") in ("rate_limit", "billing_error"):
        reset = (details.get("rate_limit_info") or {}).get("resetsAt")
        return ProviderError("limit", text, seconds_until(reset))
    if status := event.get("api_error_status"):
        return classify(status, details.get("server_message", ""), {})
    is_cut_off = event.get("error") in ("server_error", "overloaded")  # in the middle of a reply
    return ProviderError("outage", text) if is_cut_off else None
