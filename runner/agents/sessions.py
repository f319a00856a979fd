"""Store a run's agent sessions as masked files, in a folder that is part of the handoff.

Files are named by handles that Baton generates, so an untrusted session id is never a path.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from runner.agents.session_versions import earlier_versions, rewound
from runner.errors import BatonError, check_format
from runner.fs.files import write_atomic

FORMAT = 1


class UnusableSessionError(Exception):
    """The session is missing or unreadable. The message says why."""


class SavedSession(NamedTuple):
    """A stored session. Its creator must mask `records` and `transcript`."""

    tool: str
    id: str
    records: list[dict[str, Any]]  # In the tool's own format.
    transcript: str  # Plain text, for handing over to a different tool.


class SessionHold:
    """One step's hold on a stored session."""

    def __init__(self, shared: bool) -> None:
        self.shared = shared  # Another step also held it, so this one must fork it.


class SessionStore:
    """The session files. Share one store among a driver's steps: it tracks who holds each.

    With `parallel_jobs`, other jobs work on copies of this folder at the same time. Existing
    sessions are then always forked, so that merging the copies only adds files.
    """

    def __init__(self, folder: Path, *, parallel_jobs: bool = False) -> None:
        self._folder = folder
        self._holds: dict[str, list[SessionHold]] = {}
        self._parallel_jobs = parallel_jobs
        self._inherited = {path.stem for path in folder.glob("*.json")} if parallel_jobs else set()

    @contextmanager
    def hold(self, handle: str) -> Iterator[SessionHold]:
        holds = self._holds.setdefault(handle, [])
        is_foreign = self._parallel_jobs and (handle in self._inherited or not self.has(handle))
        hold = SessionHold(shared=bool(holds) or is_foreign)
        for other in holds:
            other.shared = True
        holds.append(hold)
        try:
            yield hold
        finally:
            holds.remove(hold)

    def has(self, handle: str) -> bool:
        return self._path(handle).is_file()

    def load(self, handle: str, version: str | None = None) -> SavedSession:
        """Return the session or, if it has that earlier version, the session as it was then."""
        stored = self._read(handle)
        session = SavedSession(*(stored[field] for field in SavedSession._fields))
        if version is None or version == stored.get("version", ""):
            return session
        try:
            return SavedSession(*rewound(session, stored.get("earlier", []), version))
        except (LookupError, TypeError, ValueError) as error:
            raise UnusableSessionError("its file is damaged") from error

    def _read(self, handle: str) -> dict[str, Any]:
        path = self._path(handle)
        if path.is_symlink() or not path.is_file():
            raise UnusableSessionError("it is neither on this machine nor in the handoff")
        try:
            stored = json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise UnusableSessionError(f"its file cannot be read ({error})") from error
        if isinstance(stored, dict) and isinstance(stored.get("format"), int):
            try:
                check_format("it", stored["format"], FORMAT)
            except BatonError as error:  # The step starts a fresh session instead of failing.
                raise UnusableSessionError(error.message) from error
        match stored:
            case {"tool": str(), "id": str(), "records": list(records), "transcript": str()}:
                if all(isinstance(record, dict) for record in records):
                    return dict(stored)
        raise UnusableSessionError("its file is damaged")

    def save(self, handle: str, session: SavedSession, version: str = "") -> None:
        """Save the session. Given a `version`, the one that it replaces can still be loaded."""
        document: dict[str, Any] = {"format": FORMAT, **session._asdict()}
        if version:
            document["version"] = version
            with suppress(UnusableSessionError):
                document["earlier"] = earlier_versions(self._read(handle), document)
        self._folder.mkdir(parents=True, exist_ok=True)
        write_atomic(self._path(handle), json.dumps(document).encode("ascii"))

    def _path(self, handle: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{32}", handle):
            raise UnusableSessionError("it was not saved by Baton")
        return self._folder / f"{handle}.json"


def fork_handle(source: SavedSession, step: str, tool: str) -> str:
    """Derive the handle of a step's fork or copy. Retries reuse it until `source` changes."""
    return hashlib.sha256(json.dumps([source, step, tool]).encode()).hexdigest()[:32]
