"""Read the records of this machine's runs. Each is derived from its history once, and cached."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress

from runner.engine import history
from runner.errors import BatonError
from runner.fs.files import write_atomic
from runner.records.build import record_of
from runner.records.envelope import parse_record
from runner.records.record import FORMAT, RunRecord, Unread
from runner.store.database import read_last_line, read_lines
from runner.store.home import ProjectHome, RunFolder


def read_local(home: ProjectHome, since: float, unread: list[Unread]) -> Iterator[RunRecord]:
    """Yield the records that were updated at `since` or later, including unfinished runs'."""
    for folder in home.run_folders():
        try:
            last = read_last_line(folder.database)
            with history.unreadable_if_damaged():
                is_wanted = last and json.loads(last)["at"] >= since
                record = _cached(folder, last) or _derive(folder) if last and is_wanted else None
        except BatonError as error:
            unread.append(Unread(folder.id, error.message))
            continue
        if record:
            yield record


def _cached(folder: RunFolder, last_line: str) -> RunRecord | None:
    with suppress(OSError, ValueError):
        stamp, _, data = folder.record.read_bytes().partition(b"\n")
        if stamp == _stamp(last_line):
            return parse_record(data)
    return None


def _derive(folder: RunFolder) -> RunRecord:
    lines = read_lines(folder.database)
    record = record_of(history.load(lines))
    with suppress(OSError):  # it is derived again the next time
        write_atomic(folder.record, b"%s\n%s\n" % (_stamp(lines[-1]), json.dumps(record).encode()))
    return record


def _stamp(last_line: str) -> bytes:
    """Identify a history by its last line, which has its length and its time."""
    digest = hashlib.sha256(last_line.encode()).hexdigest()
    return json.dumps({"format": FORMAT, "history": digest}).encode()
