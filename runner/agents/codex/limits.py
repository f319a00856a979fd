"""Read usage limits and outages from Codex's log and session file. Its events have only text."""

import re
from contextlib import suppress
from datetime import date, datetime

from runner.agents.builtin import parse_record
from runner.agents.installation import table
from runner.agents.limits import ProviderError, classify, seconds_until
from runner.agents.tool import Json

# It sleeps through any `retry-after`, and only these logs show it. Others may quote the model.
LOG_FILTER = "off,codex_exec=error,codex_http_client::client=debug,codex_core::responses_retry=warn"
LOG_LINE = re.compile(r"\S+ +[A-Z]+ .*?codex_(http_client::client|core::responses_retry): (.*)")
_REQUEST = re.compile(r"Request (completed|failed) method=POST url=\S+/responses\S* (.*)")
_RESPONSE = re.compile(r"status=(\d+) .*?headers=(\{.*\})")
_RETRY = re.compile(r"retrying response stream .* delay=(\d+(?:\.\d+)?)s ")
_LONGEST_BACKOFF = 40  # a longer delay, in seconds, is the provider's
_OUTAGES = ("server_overloaded", "internal_server_error", "policy_capacity_unavailable")
_LIMITS = r"(usage|rate|\w+_spend)_limit_exceeded"


def of_log(text: str) -> ProviderError | None:
    """Classify the text of a LOG_LINE, if it tells of a model request that failed."""
    if (retry := _RETRY.match(text)) and float(retry[1]) > _LONGEST_BACKOFF:
        return ProviderError("limit", "the provider asked for a pause", float(retry[1]))
    if not (request := _REQUEST.match(text)):
        return None
    if response := _RESPONSE.match(request[2]):
        return classify(int(response[1]), "", parse_record(response[2]))
    return ProviderError("unreachable", "no connection") if request[1] == "failed" else None


def of_turn(error: Json, rate_limits: Json) -> ProviderError | None:
    """Classify the error that ended a turn. `rate_limits` are the last that its session noted."""
    message = error["message"]
    match error.get("codex_error_info"):
        case str(name) if re.fullmatch(_LIMITS, name):
            return ProviderError("limit", message, _reset_of(rate_limits) or _reset_in(message))
        case str(name) if name in _OUTAGES:
            return ProviderError("outage", message)
        case dict(info) if len(info) == 1:
            ((name, details),) = info.items()
            if status := details.get("http_status_code"):
                found = classify(status, "", {})
                return found and found._replace(detail=message)
            if name.startswith(("http_", "response_")):
                return ProviderError("unreachable", message)
    return None


def is_abort_notice(record: Json) -> bool:
    """Whether it is the note, left when Codex is stopped, that the user wanted it to stop."""
    match record:
        case {"payload": {"role": "user" | "developer", "content": [{"text": str(text)}]}}:
            return text.startswith("<turn_aborted>")
    return False


def without_compaction_hash(record: Json) -> Json:
    """Drop what makes it ask the last model, which is at its limit, to sum up for the next one."""
    if record.get("type") != "turn_context":
        return record
    kept = {name: value for name, value in table(record, "payload").items() if name != "comp_hash"}
    return {**record, "payload": kept}


def _reset_of(rate_limits: Json) -> float | None:
    windows = (rate_limits.get(name) or {} for name in ("primary", "secondary"))
    full = (each.get("resets_at") for each in windows if each.get("used_percent", 0) >= 100)
    return max(filter(None, map(seconds_until, full)), default=None)


def _reset_in(message: str) -> float | None:
    """Read the reset from Codex's message, in local time. It keeps the body's field nowhere."""
    day = r"(?:(\w{3} \d+)[a-z]{2}(, \d{4}) )?"
    if found := re.search(rf"[Tt]ry again at {day}(\d+:\d\d [AP]M)", message):
        when = found[1] + found[2] if found[1] else f"{date.today():%b %d, %Y}"
        with suppress(ValueError):
            moment = datetime.strptime(f"{when} {found[3]}", "%b %d, %Y %I:%M %p")
            return seconds_until(moment.timestamp() + 60)  # it leaves out the seconds
    return None
