"""The `read` step: one issue or pull request, or a list of them."""

import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import islice
from typing import Any, Literal

from providers.forge import Forge
from providers.job import Thread
from providers.threads import ThreadQuery
from providers.triggers import ForgeEvent
from runner.errors import BatonError, Code
from runner.language.forge_actions import LIST_STATES
from runner.language.values import parse_duration, to_text
from runner.project.forge_client import ForgeClient
from runner.project.project import Project
from runner.reading import limits
from runner.reading.event import EVERYTHING, read_event
from runner.reading.threads import Record, thread_fields
from runner.secrets.masker import Masker

THREAD_NUMBER = r"([#!]?)([1-9][0-9]{0,11})"


async def read(
    forge: ForgeClient, project: Project, masker: Masker, spec: Mapping[str, Any]
) -> Record:
    """Return the outputs for a lease's `read`. Raise `read_failed`, with the fix."""
    ((what, given),) = spec.items()
    if what == "thread":
        event = ForgeEvent("manual", thread=await find_thread(forge, given))
        try:
            value = (await read_event(forge, project, masker, event, "", EVERYTHING)).value
        except BatonError as error:
            raise BatonError(Code.READ_FAILED, error.message, cause=error) from error
        return {"thread": value["thread"], "pr": value["pr"]}
    filters = {key: value for key, value in (given or {}).items() if value not in (None, "")}
    query, limit = _query(what, filters), _limit(what, filters.get("limit", limits.DEFAULT_ITEMS))
    in_thread = masker.copy()

    def items(api: Forge) -> list[Record]:
        found = list(islice(api.reader.search(query), limit))
        body_limit = min(limits.ITEM_BODY, limits.ITEM_BODIES // max(len(found), 1))
        return [thread_fields(info, in_thread, body_limit) for info in found]

    return {"items": masker.json(await forge.call(items, Code.READ_FAILED))}


async def find_thread(forge: ForgeClient, given: object) -> Thread:
    """Return the thread that `12`, `#12` or `!12` names."""
    written = re.fullmatch(THREAD_NUMBER, to_text(given).strip())
    if not written:
        raise BatonError(
            Code.READ_FAILED,
            'A thread is a number, as in 12, or "#12" for an issue and "!12" for a merge '
            f"request. This is {_quoted(given)}.",
        )
    sign, number = written[1], int(written[2])

    def find(api: Forge) -> list[Thread]:
        found = api.reader.find(number)
        if sign == "!" or (sign and (len(found) > 1 or api.reader.numbers_kinds_apart)):
            return [thread for thread in found if (thread.kind == "request") == (sign == "!")]
        return found

    found = await forge.call(find, Code.READ_FAILED)
    if len(found) > 1:
        message = (
            f'Both an issue and a merge request have the number {number}. Write "#{number}" '
            f'for the issue, or "!{number}" for the merge request, with the quotes.'
        )
    elif not found:
        message = (
            f"{forge.repository.path} has no issue or pull request {written[0]} that Baton can "
            "read. Check the number, that it is not deleted or confidential, and that the token "
            "may read it."
        )
    else:
        return found[0]
    raise BatonError(Code.READ_FAILED, message)


def _query(what: str, filters: Mapping[str, Any]) -> ThreadQuery:
    state, labels = filters.get("state", "open"), filters.get("labels", [])
    if state not in LIST_STATES[what]:
        raise _invalid(what, "state", f"one of {', '.join(LIST_STATES[what])}", state)
    labels = labels if isinstance(labels, list) else [labels]
    if not all(isinstance(label, str | int | float) and label != "" for label in labels):
        raise _invalid(what, "labels", "a list of names", labels)
    kind: Literal["issue", "request"] = "issue" if what == "issues" else "request"
    since = _since(what, filters["since"]) if "since" in filters else None
    search = to_text(filters.get("search", ""))
    return ThreadQuery(kind, state, tuple(map(to_text, labels)), since, search)


def _since(what: str, given: object) -> float:
    text = to_text(given).strip()
    try:
        if not re.match(r"\d{4}-\d\d-\d\d", text):
            return max(time.time() - parse_duration(text), 0)
        date = datetime.fromisoformat(text)
        return max(date.replace(tzinfo=date.tzinfo or UTC).timestamp(), 0)
    except (ValueError, OverflowError):
        expected = "a duration, as in 7d, or a date, as in 2025-03-31"
        raise _invalid(what, "since", expected, given) from None


def _limit(what: str, given: object) -> int:
    text = to_text(given)
    if not re.fullmatch("[1-9][0-9]{0,5}", text) or int(text) > limits.MAX_ITEMS:
        raise _invalid(what, "limit", f"a whole number from 1 to {limits.MAX_ITEMS}", given)
    return int(text)


def _invalid(what: str, key: str, expected: str, given: object) -> BatonError:
    message = f"`read.{what}.{key}` must be {expected}. It is {_quoted(given)}."
    return BatonError(Code.READ_FAILED, message)


def _quoted(given: object) -> str:
    # Never part of a text: the masker would not recognize part of a secret.
    text = to_text(given)
    return "empty" if not text else f'"{text}"' if len(text) <= 60 else "a long text"
