"""Read usage limits and outages from OpenCode's log and its last event."""

import re

from runner.agents.builtin import parse_record
from runner.agents.installation import table
from runner.agents.limits import ProviderError, classify, seconds_until
from runner.agents.tool import Json

# It sleeps through any `retry-after` in silence. Its log says that a model request failed, and
# only its runtime's trace of that request has the status and headers.
LOG_VARIABLES = {
    "OPENCODE_PRINT_LOGS": "1",
    "OPENCODE_LOG_LEVEL": "ERROR",
    "BUN_CONFIG_VERBOSE_FETCH": "true",
}
_REQUEST = re.compile(r"(?:\[fetch\])?[ >]*HTTP/\S+ ([A-Z]+) ")
_RESPONSE = re.compile(r"(?:\[fetch\] )?< (?:(\d{3})\b|([\w-]+): (.*))")
_FAILED = re.compile(
    r'timestamp=\S+ level=ERROR run=\S+ message="stream error" .*?error\.error=(.*)'
)
_NO_CONNECTION = '"AI_APICallError: Cannot connect to API'
_STREAM_ERRORS = {"overloaded_error": 529, "api_error": 500, "rate_limit_error": 429}


class RequestTrace:
    """Follows one run's standard error, to find the model requests that fail."""

    def __init__(self) -> None:
        self._has_begun = False
        self._status, self._is_post = 0, False
        self._headers: dict[str, str] = {}

    def is_noise(self, line: str) -> bool:
        """Whether to drop the line. The trace has a stored login's token, which no mask knows."""
        if self._has_begun:
            return not line.lower().startswith(("error", "panic"))
        return bool(re.search(r"(?i)^timestamp=|(authorization|key|token|cookie): ", line))

    def read(self, line: str) -> ProviderError | None:
        """Return the error if the line says that a model request has failed."""
        if request := _REQUEST.match(line):
            self._has_begun, self._is_post = True, request[1] == "POST"
            self._status, self._headers = 0, {}
        elif (response := _RESPONSE.match(line)) and self._is_post:
            if response[1]:
                self._status = int(response[1])
            else:
                self._headers[response[2]] = response[3]
        elif failed := _FAILED.match(line):
            message = failed[1].strip('"').removeprefix("AI_APICallError: ")
            if failed[1].startswith(_NO_CONNECTION):
                return ProviderError("unreachable", message)
            return classify(self._status, message, self._headers)
        return None


def of_error(error: Json) -> ProviderError | None:
    """Classify the error that ended a run."""
    data = table(error, "data")
    message = data.get("message", "")
    body = table(parse_record(data.get("responseBody") or ""), "error")
    if status := data.get("statusCode"):
        found = classify(status, message, table(data, "responseHeaders"))
        reset = seconds_until(body.get("resets_at"))
        return found._replace(retry_after=reset) if found and reset else found
    # An error in the middle of a reply has no status.
    body = body or parse_record(message)
    if body.get("code") == "insufficient_quota":
        return ProviderError("limit", message)
    if status := _STREAM_ERRORS.get(str(body.get("type"))):
        return classify(status, str(body.get("message", message)), {})
    return ProviderError("unreachable", message) if data.get("isRetryable") else None
