"""A run on this machine: its history in SQLite, changed one atomic operation at a time."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from runner.engine import history
from runner.engine.advance import catch_up, settle
from runner.engine.events import HistoryEvent
from runner.engine.run import Run
from runner.errors import BatonError, Code, check_format

FORMAT = 1
_BUSY_SECONDS = 120
_SCHEMA = (
    "DROP TABLE IF EXISTS history",  # which other connections notice: see _generation
    "DROP TABLE IF EXISTS about",
    "CREATE TABLE history (n INTEGER PRIMARY KEY, line TEXT NOT NULL)",
    "CREATE TABLE about (workflow TEXT, started REAL, status TEXT)",
    f"PRAGMA user_version = {FORMAT}",
)

Clock = Callable[[], float]


class About(NamedTuple):
    """What a list of runs shows, kept beside the history so that listing loads no run."""

    workflow: str
    started: float
    status: str


class Store:
    """A run that is kept in memory alone, as a dry run's is."""

    def __init__(self, run: Run, clock: Clock) -> None:
        self.run = run
        self.listeners: list[
            Callable[[HistoryEvent], None]
        ] = []  # told of each line once it is safe
        self._clock = clock

    @contextmanager
    def change(self, operation: str, *, clock_ran: bool = True) -> Iterator[Run]:
        """One atomic operation. If the engine refuses it, what expired first is still stored."""
        refusal = None
        with self._transaction() as entries:
            catch_up(self.run, self._clock(), clock_ran=clock_ran)
            try:
                yield self.run
            except BatonError as error:
                refusal = error
            settle(self.run)
            if entry := self.run.seal(operation):
                self._append(entry)
                entries.append(entry)
        for entry in entries:
            for listener in self.listeners:
                listener(entry)
        if refusal:
            raise refusal

    @contextmanager
    def _transaction(self) -> Iterator[list[HistoryEvent]]:
        """Gives the lines that other processes have added."""
        yield []

    def _append(self, entry: HistoryEvent) -> None:
        pass


class Database(Store):
    def __init__(self, path: Path, connection: sqlite3.Connection, run: Run, clock: Clock) -> None:
        super().__init__(run, clock)
        self.path = path
        self._connection = connection
        # Of the history that the run in memory follows. None while it has unstored changes.
        self._generation: int | None = _generation(connection)

    @classmethod
    def create(cls, path: Path, run: Run, clock: Clock) -> Database:
        """Store a run that has just been started."""
        entry = run.seal("start")
        return cls._write(path, run, [history.encode(run.header), history.encode(entry)], clock)

    @classmethod
    def restore(
        cls, path: Path, lines: Sequence[str], clock: Clock, loaded: Run | None = None
    ) -> Database:
        """Store a history from elsewhere, in place of any that is here. Hold the driver's lock.

        `loaded` is the run as just read from these lines, which saves reading them again.
        """
        return cls._write(path, loaded or history.load(lines), lines, clock)

    @classmethod
    def open(cls, path: Path, clock: Clock) -> Database:
        with _explained(path):
            connection = _connect(path)
            try:
                with connection:
                    connection.execute("BEGIN")  # one view, for the lines and their generation
                    return cls(path, connection, history.load(_lines(connection, 0)), clock)
            except BaseException:
                connection.close()
                raise

    def lines(self, start: int = 0) -> list[str]:
        """The history from that line on."""
        with _explained(self.path):
            return _lines(self._connection, start)

    def close(self) -> None:
        self._connection.close()

    @classmethod
    def _write(cls, path: Path, run: Run, lines: Sequence[str], clock: Clock) -> Database:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _explained(path):
            connection = _connect(path)
            connection.execute("PRAGMA journal_mode = WAL")
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                for statement in _SCHEMA:
                    connection.execute(statement)
                connection.executemany("INSERT INTO history VALUES (?, ?)", enumerate(lines))
                about = About(run.definitions.name, run.header["at"], run.root.status)
                connection.execute("INSERT INTO about VALUES (?, ?, ?)", about)
                return cls(path, connection, run, clock)

    @contextmanager
    def _transaction(self) -> Iterator[list[HistoryEvent]]:
        connection = self._connection
        try:
            with _explained(self.path), connection:
                connection.execute("BEGIN IMMEDIATE")
                generation = _generation(connection)
                if generation != self._generation:
                    self.run = history.load(_lines(connection, 0))
                self._generation = None
                foreign = history.extend(self.run, _lines(connection, self.run.revision))
                status = self.run.root.status
                yield foreign
                if self.run.root.status is not status:
                    connection.execute("UPDATE about SET status = ?", (self.run.root.status,))
        except BatonError:
            with suppress(BatonError):  # so that what is shown next is what was stored
                self.run = history.load(self.lines())
            raise
        self._generation = generation

    def _append(self, entry: HistoryEvent) -> None:
        row = (entry["n"], history.encode(entry))
        self._connection.execute("INSERT INTO history VALUES (?, ?)", row)


def read_about(path: Path) -> About | None:
    """None where a start was killed before it stored anything."""
    with _explained(path):
        connection = _connect(path)
        try:
            if connection.execute("PRAGMA user_version").fetchone() == (0,):
                return None
            row = connection.execute("SELECT * FROM about").fetchone()
            return About(*row) if row else None
        finally:
            connection.close()


def read_lines(path: Path) -> list[str]:
    """The history as it is stored, unchecked."""
    with _explained(path), closing(_connect(path)) as connection:
        return _lines(connection, 0)


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None)
    try:
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        check_format(f"The store {path}", found, FORMAT)
        connection.execute("PRAGMA synchronous = FULL")
        # The log then soon stops growing, and is quicker to sync.
        connection.execute("PRAGMA wal_autocheckpoint = 64")
    except BaseException:
        connection.close()
        raise
    return connection


def _lines(connection: sqlite3.Connection, start: int) -> list[str]:
    query = "SELECT line FROM history WHERE n >= ? ORDER BY n"
    with closing(connection.execute(query, (start,))) as rows:
        return [line for (line,) in rows]


def _generation(connection: sqlite3.Connection) -> int:
    """Changes when a restore replaces the history, and not when lines are added."""
    return int(connection.execute("PRAGMA schema_version").fetchone()[0])


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        damaged = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
        if getattr(error, "sqlite_errorname", "SQLITE_CORRUPT").startswith(damaged):
            message = f"{path} is damaged ({error}). It was left as it is."
            raise BatonError(Code.RUN_UNREADABLE, message) from error
        message = f"Cannot use {path}: {error}. Check its disk's space and rights, then resume."
        raise BatonError(Code.SYSTEM_ERROR, message) from error
