"""Store a run's history in SQLite, and apply each operation to it in one transaction."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from runner.engine import history
from runner.engine.advance import advance, catch_up
from runner.engine.events import HistoryEvent
from runner.engine.run import Run
from runner.engine.spending import Cost
from runner.errors import BatonError, Code, check_format

FORMAT = 1
_BUSY_SECONDS = 120
_SCHEMA = (
    "DROP TABLE IF EXISTS history",  # other connections detect this through `_generation`
    "DROP TABLE IF EXISTS about",
    "DROP TABLE IF EXISTS cost",
    "CREATE TABLE cost (usd REAL, is_complete INTEGER)",  # release 1.0 neither has nor reads it
    "CREATE TABLE history (n INTEGER PRIMARY KEY, line TEXT NOT NULL)",
    "CREATE TABLE about (workflow TEXT, started REAL, status TEXT)",
    f"PRAGMA user_version = {FORMAT}",
)

Clock = Callable[[], float]


class RunListing(NamedTuple):
    """The fields that a list of runs shows, stored separately so that listing loads no history."""

    workflow: str
    started: float
    status: str


class Store:
    """Holds a run and applies operations to it. This base class is in-memory, for dry runs."""

    def __init__(self, run: Run, clock: Clock) -> None:
        self.run = run
        self.listeners: list[Callable[[HistoryEvent], None]] = []  # called after each commit
        self._clock = clock

    @contextmanager
    def change(self, operation: str, *, clock_ran: bool = True) -> Iterator[Run]:
        """Apply one operation atomically. If the engine refuses it, expiries are still stored."""
        refusal = None
        with self._transaction() as events:
            catch_up(self.run, self._clock(), clock_ran=clock_ran)
            try:
                yield self.run
            except BatonError as error:
                refusal = error
            advance(self.run)
            if event := self.run.end_operation(operation):
                self._append(event)
                events.append(event)
        for event in events:
            for listener in self.listeners:
                listener(event)
        if refusal:
            raise refusal

    @contextmanager
    def _transaction(self) -> Iterator[list[HistoryEvent]]:
        """Open a transaction, and yield the events that other processes have added."""
        yield []

    def _append(self, event: HistoryEvent) -> None:
        pass


class Database(Store):
    """A `Store` backed by a SQLite file, which several processes can share."""

    def __init__(self, path: Path, connection: sqlite3.Connection, run: Run, clock: Clock) -> None:
        super().__init__(run, clock)
        self.path = path
        self._connection = connection
        # The generation that `self.run` was loaded from. None while it has uncommitted changes.
        self._generation: int | None = _generation(connection)

    @classmethod
    def create(cls, path: Path, run: Run, clock: Clock) -> Database:
        """Store a run that has just been started."""
        event = run.end_operation("start")
        return cls._write(path, run, [history.encode(run.header), history.encode(event)], clock)

    @classmethod
    def restore(
        cls, path: Path, lines: Sequence[str], clock: Clock, loaded: Run | None = None
    ) -> Database:
        """Replace any stored history with `lines`. The caller must hold the driver lock.

        Pass the run as `loaded` if it was already parsed from `lines`, to avoid parsing them again.
        """
        return cls._write(path, loaded or history.load(lines), lines, clock)

    @classmethod
    def open(cls, path: Path, clock: Clock) -> Database:
        with _convert_errors(path):
            connection = _connect(path)
            try:
                with connection:
                    connection.execute("BEGIN")  # read the lines and generation from one snapshot
                    return cls(path, connection, history.load(_select_lines(connection, 0)), clock)
            except BaseException:
                connection.close()
                raise

    def lines(self, start: int = 0) -> list[str]:
        """Return the history's lines, from index `start`."""
        with _convert_errors(self.path):
            return _select_lines(self._connection, start)

    def close(self) -> None:
        self._connection.close()

    @classmethod
    def _write(cls, path: Path, run: Run, lines: Sequence[str], clock: Clock) -> Database:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _convert_errors(path):
            connection = _connect(path)
            connection.execute("PRAGMA journal_mode = WAL")
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                for statement in _SCHEMA:
                    connection.execute(statement)
                connection.executemany("INSERT INTO history VALUES (?, ?)", enumerate(lines))
                about = RunListing(run.definitions.name, run.header["at"], run.root.status)
                connection.execute("INSERT INTO about VALUES (?, ?, ?)", about)
                connection.execute("INSERT INTO cost VALUES (?, ?)", run.root.estimate)
                return cls(path, connection, run, clock)

    @contextmanager
    def _transaction(self) -> Iterator[list[HistoryEvent]]:
        connection = self._connection
        try:
            with _convert_errors(self.path), connection:
                connection.execute("BEGIN IMMEDIATE")
                generation = _generation(connection)
                if generation != self._generation:
                    self.run = history.load(_select_lines(connection, 0))
                self._generation = None
                external_events = history.extend(
                    self.run, _select_lines(connection, self.run.revision)
                )
                status, cost = self.run.root.status, self.run.root.estimate
                yield external_events
                if self.run.root.status is not status:
                    connection.execute("UPDATE about SET status = ?", (self.run.root.status,))
                if (new := self.run.root.estimate) != cost and _has_cost(connection):
                    connection.execute("UPDATE cost SET usd = ?, is_complete = ?", new)
        except BatonError:
            with suppress(BatonError):  # discard the changes that were rolled back
                self.run = history.load(self.lines())
            raise
        self._generation = generation

    def _append(self, event: HistoryEvent) -> None:
        row = (event["n"], history.encode(event))
        self._connection.execute("INSERT INTO history VALUES (?, ?)", row)


def read_listing(path: Path) -> RunListing | None:
    """Return a run's listing, or None if its start was killed before anything was stored."""
    with _convert_errors(path), closing(_connect(path)) as connection:
        if connection.execute("PRAGMA user_version").fetchone() == (0,):
            return None
        row = connection.execute("SELECT * FROM about").fetchone()
        return RunListing(*row) if row else None


def read_cost(path: Path) -> Cost:
    """Return a run's cost. Only a store that release 1.0 made has its history loaded for that."""
    with _convert_errors(path), closing(_connect(path)) as connection:
        if not _has_cost(connection):
            return history.load(_select_lines(connection, 0)).root.estimate
        usd, is_complete = connection.execute("SELECT usd, is_complete FROM cost").fetchone()
        return Cost(usd, bool(is_complete))


def read_lines(path: Path) -> list[str]:
    """Return the stored history without validating it."""
    with _convert_errors(path), closing(_connect(path)) as connection:
        return _select_lines(connection, 0)


def read_last_line(path: Path) -> str | None:
    """Return the history's last line, or None if its start was killed before any was stored."""
    with _convert_errors(path), closing(_connect(path)) as connection:
        if connection.execute("PRAGMA user_version").fetchone() == (0,):
            return None
        row = connection.execute("SELECT line FROM history ORDER BY n DESC LIMIT 1").fetchone()
        return str(row[0]) if row else None


def read_header_line(path: Path) -> str:
    with _convert_errors(path), closing(_connect(path)) as connection:
        row = connection.execute("SELECT line FROM history WHERE n = 0").fetchone()
        return str(row[0]) if row else ""


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None)
    try:
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        check_format(f"The store {path}", found, FORMAT)
        connection.execute("PRAGMA synchronous = FULL")
        # A small write-ahead log soon stops growing, which makes it quicker to sync.
        connection.execute("PRAGMA wal_autocheckpoint = 64")
    except BaseException:
        connection.close()
        raise
    return connection


def _has_cost(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'cost'").fetchall())


def _select_lines(connection: sqlite3.Connection, start: int) -> list[str]:
    query = "SELECT line FROM history WHERE n >= ? ORDER BY n"
    with closing(connection.execute(query, (start,))) as rows:
        return [line for (line,) in rows]


def _generation(connection: sqlite3.Connection) -> int:
    """Return a number that changes when a restore replaces the history, but not on appends."""
    return int(connection.execute("PRAGMA schema_version").fetchone()[0])


@contextmanager
def _convert_errors(path: Path) -> Iterator[None]:
    """Convert SQLite errors to `run_unreadable` or `system_error`."""
    try:
        yield
    except sqlite3.Error as error:
        damaged = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
        if getattr(error, "sqlite_errorname", "SQLITE_CORRUPT").startswith(damaged):
            message = f"{path} is damaged ({error}). It was left as it is."
            raise BatonError(Code.RUN_UNREADABLE, message) from error
        message = f"Cannot use {path}: {error}. Check its disk's space and rights, then resume."
        raise BatonError(Code.SYSTEM_ERROR, message) from error
