"""A run as lines of JSON, and back."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from pydantic import TypeAdapter, ValidationError

from runner.engine.facts import FORMAT, Entry, Header
from runner.engine.run import Run
from runner.errors import BatonError, Code
from runner.language.pinned import load_pinned

encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode


def load(lines: Sequence[str]) -> Run:
    header = read_header(lines[0] if lines else "")
    run = Run(header, load_pinned(header["workflow"], header["files"]))
    with unreadable_if_damaged():
        for entry in entries(lines[1:]):
            run.replay(entry)
        _check_whole(run)
    return run


def extend(run: Run, lines: Sequence[str]) -> list[Entry]:
    """Apply what another process has added to the history."""
    if not lines:
        return []
    with unreadable_if_damaged():
        added = list(entries(lines))
        for entry in added:
            run.replay(entry)
        return added


def entries(lines: Iterable[str]) -> Iterator[Entry]:
    return (_entry_reader().validate_json(line) for line in lines)


def read_header(line: str) -> Header:
    with unreadable_if_damaged():
        header = json.loads(line)
        if header["format"] > FORMAT:
            raise BatonError(
                Code.RUN_UNREADABLE,
                f"The run has format {header['format']}, and this Baton reads up to format "
                f"{FORMAT}. Upgrade Baton; the run was left as it is.",
            )
        return _header_reader().validate_python(header)


@contextmanager
def unreadable_if_damaged() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AssertionError, RecursionError) as error:
        cause = repr(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        message = f"The run's history is damaged ({cause}). It was left as it is."
        raise BatonError(Code.RUN_UNREADABLE, message) from None


def _check_whole(run: Run) -> None:
    for node in run.nodes.values():
        if node.workflow and (node.children or node.is_root):
            if node.children.keys() != node.workflow.steps.keys():
                raise ValueError(f"{node.title} lacks steps")
        elif node.is_fan_out and list(node.children) != list(range(len(node.children))):
            raise ValueError(f"{node.title} lacks items")
        if any(index not in node.parent.children for index in node.after):
            raise ValueError(f"{node.title} follows an item that is not there")
        if node.stopped and not node.failure:
            raise ValueError(f"{node.title} stopped for no reason")


@cache
def _entry_reader() -> TypeAdapter[Entry]:
    return TypeAdapter(Entry)


@cache
def _header_reader() -> TypeAdapter[Header]:
    return TypeAdapter(Header)
