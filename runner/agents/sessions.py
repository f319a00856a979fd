"""A run's agent sessions: one masked file each, in a folder that travels with the run.

A file is named by a handle of Baton's own, so an id from a tool or a handoff is never a path.
"""

from __future__ import annotations

import hashlib
import json
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

FORMAT = 1


class UnusableSessionError(Exception):
    """The session cannot be had or read. The message says why."""


class SavedSession(NamedTuple):
    """A session at rest. Whoever makes one has masked `records` and `transcript`."""

    tool: str
    id: str
    records: list[dict[str, Any]]  # in the tool's own form
    transcript: str  # for another tool


class SessionHandle:
    """One step's use of a stored session."""

    def __init__(self, shared: bool) -> None:
        self.shared = shared  # another step had it too, so this one must leave it as it is


class SessionStore:
    """Use one store for all of a driver's steps: it knows which of them hold a session.

    With `parallel_jobs`, other jobs work on copies of this folder at the same time. Sessions that
    were already there are then only ever forked, so the copies merge by adding their files.
    """

    def __init__(self, folder: Path, *, parallel_jobs: bool = False) -> None:
        self._folder = folder
        self._holds: dict[str, list[SessionHandle]] = {}
        self._inherited = {path.stem for path in folder.glob("*.json")} if parallel_jobs else set()

    @contextmanager
    def hold(self, handle: str) -> Iterator[SessionHandle]:
        holds = self._holds.setdefault(handle, [])
        mine = SessionHandle(shared=bool(holds) or handle in self._inherited)
        for other in holds:
            other.shared = True
        holds.append(mine)
        try:
            yield mine
        finally:
            holds.remove(mine)

    def has(self, handle: str) -> bool:
        return self._path(handle).is_file()

    def load(self, handle: str) -> SavedSession:
        path = self._path(handle)
        if path.is_symlink() or not path.is_file():
            raise UnusableSessionError("it is neither on this machine nor in the handoff")
        try:
            stored = json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise UnusableSessionError(f"its file cannot be read ({error})") from error
        match stored:
            case {"format": int(found)} if found > FORMAT:
                raise UnusableSessionError(f"it has format {found}, from a newer Baton")
            case {"tool": str(), "id": str(), "records": list(records), "transcript": str()} if all(
                isinstance(record, dict) for record in records
            ):
                return SavedSession(*(stored[field] for field in SavedSession._fields))
        raise UnusableSessionError("its file is damaged")

    def save(self, handle: str, session: SavedSession) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        partial = self._folder / f"{new_handle()}.partial"
        try:
            partial.write_text(json.dumps({"format": FORMAT, **session._asdict()}), "ascii")
            partial.replace(self._path(handle))
        finally:
            partial.unlink(missing_ok=True)

    def _path(self, handle: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{32}", handle):
            raise UnusableSessionError("it was not saved by Baton")
        return self._folder / f"{handle}.json"


def new_handle() -> str:
    return uuid.uuid4().hex


def offshoot_handle(source: SavedSession, step: str, tool: str) -> str:
    """Where a step keeps its fork or copy. A retry finds it again until the source moves on."""
    return hashlib.sha256(json.dumps([source, step, tool]).encode()).hexdigest()[:32]
