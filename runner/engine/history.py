"""Encode a run's history as JSON lines, and load a run by validating and replaying them."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from pydantic import TypeAdapter, ValidationError

from runner.engine.audit import audit_before_retry
from runner.engine.events import FORMAT, HistoryEvent, RunHeader
from runner.engine.integrity import check_definitions, check_nodes
from runner.engine.run import COMMIT, RUN_ID, Run
from runner.errors import BatonError, Code, check_format
from runner.language.pinned import load_pinned

_MAY_NOT_BE_FINITE = re.compile(r"[:,\[]\s*-?(NaN|Infinity|[\d.]+[eE]|\d{300})")
_LAST_TIME = 1e11  # seconds, past the year 5000

encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


def load(lines: Sequence[str]) -> Run:
    header = read_header(lines[0] if lines else "")
    with unreadable_if_damaged():
        run = Run(header, load_pinned(header["workflow"], header["files"], header["format"]))
        check_definitions(run.definitions)
        for event in parse_events(lines[1:]):
            _replay(run, event)
        check_nodes(run, run.nodes.values())
    return run


def extend(run: Run, lines: Sequence[str]) -> list[HistoryEvent]:
    """Replay the lines that another process has appended, and return their events."""
    if not lines:
        return []
    with unreadable_if_damaged():
        added = list(parse_events(lines))
        for event in added:
            _replay(run, event)
        check_nodes(run, (run.nodes[patch[0]] for event in added for patch in event["nodes"]))
        return added


def parse_events(lines: Iterable[str]) -> Iterator[HistoryEvent]:
    for line in lines:
        event = _event_reader().validate_json(line)
        if _MAY_NOT_BE_FINITE.search(line):
            encode(event)  # raises on NaN or infinity, which could not be stored again
        yield event


def read_header(line: str) -> RunHeader:
    with unreadable_if_damaged():
        header = json.loads(line)
        check_format("The run", header["format"], FORMAT)
        read = _header_reader().validate_python(header)
        encode(read).encode()  # raises on NaN or a lone surrogate, which cannot be stored
        commits = (read["base"]["commit"], *map(read["origin"].get, ("config", "target")))
        is_malformed = any(each is not None and not COMMIT.fullmatch(str(each)) for each in commits)
        if is_malformed or not RUN_ID.fullmatch(read["run"]):
            raise ValueError("its first line has a malformed id")
        return read


@contextmanager
def unreadable_if_damaged() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AssertionError, RecursionError) as error:
        cause = str(error) if isinstance(error, ValueError) else repr(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        message = f"The run's history is damaged ({cause}). It was left as it is."
        raise BatonError(Code.RUN_UNREADABLE, message) from None


def is_retry(event: HistoryEvent) -> bool:
    return any("retries" in facts for _, _, facts in event["nodes"])


def _replay(run: Run, event: HistoryEvent) -> None:
    if not (0 <= event["at"] < _LAST_TIME and 0 <= event["elapsed"] < _LAST_TIME):
        raise ValueError(f"line {event['n']} of its history has an impossible time")
    if is_retry(event):
        audit_before_retry(run)
    run.replay(event)


@cache
def _event_reader() -> TypeAdapter[HistoryEvent]:
    return TypeAdapter(HistoryEvent)


@cache
def _header_reader() -> TypeAdapter[RunHeader]:
    return TypeAdapter(RunHeader)
