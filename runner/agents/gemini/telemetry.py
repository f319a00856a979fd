"""Read Gemini CLI's model requests from its telemetry, which is written to a private file.

Nothing else has them all: ACP and the session omit routing, compression and web searches.
"""

import re
from pathlib import Path

from runner.agents.builtin import parse_record
from runner.agents.installation import table
from runner.agents.limits import ProviderError, classify
from runner.agents.prices import Counts
from runner.agents.tool import Json

REQUEST, RESPONSE, ERROR = (f"gemini_cli.api_{end}" for end in ("request", "response", "error"))
RECORD_END = b"\n}\n"  # Its records are indented.
_RETRY_INFO = "type.googleapis.com/google.rpc.RetryInfo"


def variables(path: Path) -> dict[str, str]:
    return {
        "GEMINI_TELEMETRY_ENABLED": "true",
        "GEMINI_TELEMETRY_TARGET": "local",
        "GEMINI_TELEMETRY_OUTFILE": str(path),
        "GEMINI_TELEMETRY_LOG_PROMPTS": "false",
        "GEMINI_TELEMETRY_USE_CLI_AUTH": "false",
        "OTEL_SDK_DISABLED": "false",
        "OTEL_BLRP_SCHEDULE_DELAY": "1",  # In milliseconds. A budget needs each count at once.
        "OTEL_TRACES_SAMPLER": "always_off",
    }


def counts(event: Json) -> Counts:
    reads = event["cached_content_token_count"]
    fresh = event["input_token_count"] - reads + event["tool_token_count"]
    return Counts(fresh, 0, reads, event["output_token_count"] + event["thoughts_token_count"])


def message(event: Json) -> str:
    return str(_body(event).get("message") or event["error"])


def is_rejection(event: Json) -> bool:
    """Whether the key was refused. Google answers a bad API key with 400."""
    reasons = [each.get("reason") for each in _body(event).get("details", ())]
    return event.get("status_code") == 401 or "API_KEY_INVALID" in reasons


def provider_error(event: Json) -> ProviderError | None:
    if not isinstance(status := event.get("status_code"), int):
        is_network = "fetch failed" in event["error"]
        return ProviderError("unreachable", event["error"]) if is_network else None
    headers = {}
    for detail in _body(event).get("details", ()):
        if detail.get("@type") == _RETRY_INFO and re.fullmatch(r"[\d.]+s", detail["retryDelay"]):
            headers["retry-after"] = detail["retryDelay"].removesuffix("s")
    return classify(status, message(event), headers)


def _body(event: Json) -> Json:
    """Return the provider's error. A streamed request's is inside the message of another."""
    outer = table(parse_record(event["error"]), "error")
    return table(parse_record(str(outer.get("message"))), "error") or outer
