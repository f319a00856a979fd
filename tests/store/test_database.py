"""The SQLite store: atomic changes, concurrent connections and recovery from errors."""

import sqlite3
from contextlib import closing

import pytest

from runner.engine import controls, leasing, reports
from runner.engine.summary import summarise
from runner.errors import Code
from runner.store.database import Database, read_listing
from tests.engine.harness import DRIVER, raises_code, report_of, start_run

FLOW = "[{id: a, command: x, timeout: 10s}, {id: b, needs: [], command: x}]"


@pytest.fixture
def path(tmp_path):
    Database.create(tmp_path / "run.db", start_run(FLOW), lambda: 0.0).close()
    return tmp_path / "run.db"


def opened(path, clock=lambda: 0.0):
    return closing(Database.open(path, clock))


def take(store):
    with store.change("next") as run:
        return leasing.take(run, DRIVER)


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(statement)


def test_two_connections_see_each_others_changes_and_listeners_hear_every_line(path):
    with opened(path) as one, opened(path) as other:
        events = []
        other.listeners.append(lambda entry: events.append(entry["n"]))
        assert (take(one)["step"], take(other)["step"], take(one)) == ("a", "b", None)
        assert (events, summarise(one.run)) == ([2, 3], summarise(other.run))


def test_run_listing_reflects_the_current_status(path):
    assert read_listing(path) == ("main", 0, "running")
    with opened(path) as store, store.change("cancel") as run:
        controls.cancel(run, None)
    assert read_listing(path).status == "cancelled"


def test_expired_lease_is_stored_even_if_the_operation_is_refused(path):
    with opened(path) as store:
        lease = take(store)
    with (
        opened(path, lambda: 60.0) as store,
        raises_code(Code.LEASE_CANCELLED),
        store.change("report") as run,
    ):
        reports.report(run, report_of(lease))
    with opened(path) as store:
        assert store.run.find("a").outcome == "timeout"


def test_interrupted_operation_is_rolled_back(path):
    with opened(path) as store:
        with pytest.raises(KeyboardInterrupt), store.change("next") as run:
            leasing.take(run, DRIVER)
            raise KeyboardInterrupt
        assert take(store)["step"] == "a"


def test_report_can_be_resent_after_a_failed_database_write(path):
    with opened(path) as store:
        sent = report_of(take(store), outputs="x" * 100_000)
        events, before = [], store.lines()
        store.listeners.append(events.append)
        store._connection.execute("PRAGMA max_page_count = 1")  # as on a full disk
        with raises_code(Code.SYSTEM_ERROR, "space"), store.change("report") as run:
            reports.report(run, sent)
        assert (store.lines(), events, store.run.find("a").status) == (before, [], "leased")
        store._connection.execute("PRAGMA max_page_count = 100000")
        with store.change("report") as run:
            reports.report(run, sent)
    with opened(path) as store:
        assert store.run.find("a").status == "succeeded"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: execute(path, "PRAGMA user_version = 2"), "has format 2"),
        (lambda path: execute(path, "UPDATE history SET line = '{\"format\": 7}'"), "format 7"),
        (lambda path: execute(path, "UPDATE history SET line = '{' WHERE n = 1"), "damaged"),
        (lambda path: execute(path, "UPDATE history SET line = CAST(x'ff' AS TEXT)"), "damaged"),
        (lambda path: execute(path, "DROP TABLE history"), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
        (lambda path: path.write_bytes(b"not a database" * 100), "damaged"),
    ],
)
def test_newer_or_damaged_database_is_rejected_and_left_unchanged(path, damage, message):
    damage(path)
    before = path.read_bytes()
    with raises_code(Code.RUN_UNREADABLE, message):
        Database.open(path, lambda: 0.0)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


@pytest.fixture
def histories(path):
    """The stored history before and after a step is leased."""
    with opened(path) as store:
        early = store.lines()
        take(store)
        return early, store.lines()


def test_restore_replaces_the_stored_history(path, histories):
    early, _ = histories
    with closing(Database.restore(path, early, lambda: 0.0)) as store:
        assert store.lines() == early


def test_restore_rejects_a_damaged_history_and_keeps_the_stored_one(path, histories):
    early, late = histories
    with raises_code(Code.RUN_UNREADABLE):
        Database.restore(path, [*early, "{"], lambda: 0.0)
    with opened(path) as store:
        assert store.lines() == late


def test_restore_does_not_overwrite_a_database_of_a_newer_format(path, histories):
    _, late = histories
    execute(path, "PRAGMA user_version = 2")
    with raises_code(Code.RUN_UNREADABLE, "format 2"):
        Database.restore(path, late, lambda: 0.0)


def test_open_connection_reloads_the_history_after_a_restore(path):
    with opened(path) as store:
        early = store.lines()
        take(store)
        Database.restore(path, early, lambda: 0.0).close()
        assert take(store)["step"] == "a"
    with opened(path) as store:
        assert store.run.revision == 3
