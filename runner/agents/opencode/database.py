"""Read OpenCode's SQLite database directly: `opencode export` is too slow for a stopping job."""

import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any

from runner.agents.builtin import parse_record
from runner.agents.tool import Json


def main_session(path: Path) -> str:
    rows = _select(path, "SELECT id FROM session WHERE parent_id IS NULL ORDER BY time_created")
    return str(rows[0][0]) if rows else ""


def version(path: Path) -> str | None:
    """Return the OpenCode version that created the sessions. An imported session has none."""
    rows = _select(path, "SELECT version FROM session WHERE version != ''")
    return str(rows[0][0]) if rows else None


def messages(path: Path, session: str) -> list[Json]:
    """Return the session's messages in the format of `opencode import`."""
    parts = defaultdict(list)
    query = "SELECT id, message_id, data FROM part WHERE session_id = ? ORDER BY id"
    for part, message, data in _select(path, query, session):
        ids = {"id": part, "messageID": message, "sessionID": session}
        parts[message].append(parse_record(data) | ids)
    query = "SELECT id, data FROM message WHERE session_id = ? ORDER BY time_created, id"
    return [
        {
            "info": parse_record(data) | {"id": message, "sessionID": session},
            "parts": parts[message],
        }
        for message, data in _select(path, query, session)
    ]


def finished_requests(path: Path, after: int) -> list[tuple[int, Json]]:
    """Return the `step-finish` parts of all sessions after row `after`, with their row ids."""
    query = (
        "SELECT rowid, id, message_id, data FROM part"
        " WHERE rowid > ? AND json_extract(data, '$.type') = 'step-finish' ORDER BY rowid"
    )
    rows = _select(path, query, after)
    return [
        (row, parse_record(data) | {"id": part, "messageID": message})
        for row, part, message, data in rows
    ]


def model_of(path: Path, message: str) -> str | None:
    """Return the model that wrote a message, as PROVIDER/MODEL. A subagent may have its own."""
    name = "json_extract(data, '$.providerID') || '/' || json_extract(data, '$.modelID')"
    rows = _select(path, f"SELECT {name} FROM message WHERE id = ?", message)
    return rows[0][0] if rows else None


def failed_calls(path: Path) -> list[Json]:
    """Return the tool calls of all sessions that failed or named an unavailable tool."""
    query = (
        "SELECT id, data FROM part WHERE json_extract(data, '$.state.status') = 'error'"
        " OR json_extract(data, '$.tool') = 'invalid' ORDER BY rowid"
    )
    return [parse_record(data) | {"id": part} for part, data in _select(path, query)]


def _select(path: Path, query: str, *values: object) -> list[Any]:
    """Run a read-only query. Return no rows if OpenCode has not created its tables yet."""
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=0.2)) as db:
            return db.execute(query, values).fetchall()
    except sqlite3.Error:
        return []
