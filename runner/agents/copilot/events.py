"""Copilot CLI's own events, which its session file has and which it also sends beside ACP's."""

import re
from collections.abc import Iterator

from runner.agents.builtin import main_argument, parse_record, was_masked
from runner.agents.installation import table
from runner.agents.limits import ProviderError, classify
from runner.agents.prices import Counts
from runner.agents.tool import Json

METHOD = "github.com/copilot/sessionEvent"
SUBSCRIPTION = {
    "github.com/copilot": {
        "events": ["assistant.usage", "assistant.message", "model.call_failure"],
    }
}
# A stored session must grant nothing, and these are not part of the conversation.
_NOT_KEPT = ("permission.", "hook.", "session.permission", "session.mode_", "session.schedule")
_REASONING = ("reasoningText", "reasoningOpaque", "reasoningBlocks", "encryptedContent")


def conversation(events: list[Json]) -> list[Json]:
    kept = [event for event in events if not event["type"].startswith(_NOT_KEPT)]
    for event in kept:
        data = event["data"]
        data.pop("toolTelemetry", None)
        table(data, "result").pop("detailedContent", None)  # As a diff, it may split a secret.
        if any(was_masked(str(data.get(name))) for name in _REASONING):  # Its signature is broken.
            for name in _REASONING:
                data.pop(name, None)
    return kept


def is_subagents(event: Json) -> bool:
    return bool(event.get("agentId") or event["data"].get("parentToolCallId"))


def dialogue(events: list[Json]) -> Iterator[tuple[str, str]]:
    for event in (each for each in events if not is_subagents(each)):
        data = event["data"]
        if event["type"] == "user.message":
            yield "user", data["content"]
        elif event["type"] == "assistant.message":
            yield "assistant", data["content"]
            yield from (("call", call_text(call)) for call in data.get("toolRequests", ()))
        elif event["type"] == "tool.execution_complete" and data["success"]:
            yield "result", table(data, "result").get("content", "")
        elif event["type"] == "tool.execution_complete":
            yield "error", table(data, "error").get("message", "")


def call_text(call: Json) -> str:
    arguments = call.get("arguments") or {}
    if not isinstance(arguments, dict):  # A patch is plain text.
        return f"{call['name']} {arguments}"
    is_file = "path" in arguments and "pattern" not in arguments
    return f"{call['name']} {arguments['path'] if is_file else main_argument(arguments)}"


def counts(usage: Json) -> Counts:
    reads, writes = usage.get("cacheReadTokens", 0), usage.get("cacheWriteTokens", 0)
    return Counts(usage["inputTokens"] - reads - writes, writes, reads, usage["outputTokens"])


def is_denial(error: Json) -> bool:
    """Whether a rule or a hook denied the call, or the step lacks that tool."""
    is_missing = re.fullmatch(r"Tool '.*' does not exist\.", str(error.get("message")))
    return error.get("code") == "denied" or bool(is_missing)


def message(data: Json) -> str:
    text = str(data.get("message") or data.get("errorMessage"))
    given = table(body := parse_record(text), "error").get("message") or body.get("message")
    return str(given or text).strip('"').removeprefix(f"{data.get('statusCode')} ")


def provider_error(data: Json) -> ProviderError | None:
    """Classify a failed request, or the error that ended a turn. Neither has the headers."""
    status = data.get("statusCode")
    if status:
        return classify(status, message(data), {})
    if data.get("failureKind") == "transport":
        return ProviderError("unreachable", message(data))
    is_limit = data.get("errorType") in ("quota", "rate_limit")
    return ProviderError("limit", message(data)) if is_limit else None
