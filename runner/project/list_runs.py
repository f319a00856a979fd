"""List this machine's runs, each with the status that `baton status` would show."""

import asyncio
import time
from contextlib import closing, suppress
from typing import NamedTuple

from runner.engine.spending import Cost
from runner.engine.teardown import pending_status
from runner.errors import BatonError
from runner.git.remote import Origin
from runner.project.open_run import open_run
from runner.project.project import Project
from runner.project.runs import FINISHED, OpenRun, Purpose, driver_at_work, is_from_ci
from runner.store.database import Database, RunListing, read_cost
from runner.store.home import RunFolder
from runner.store.run_ref import remote_runs

ORIGIN_TIMEOUT = 4.0  # seconds, to list the run refs or to read one

_State = tuple[str, str | None, Cost]  # a status, any pending outcome, and the cost


class ListedRun(NamedTuple):
    folder: RunFolder
    about: RunListing
    cost: Cost
    pending: str | None  # how it ended, if it was loaded and only its `finally` is left


async def list_runs(project: Project) -> list[ListedRun]:
    """Return the runs, newest first. Only unfinished runs with no local driver are loaded."""
    runs, from_ci, pending = [], [], {}
    for folder, about in project.home.runs():
        if about.status in (*FINISHED, "unreadable"):
            status = about.status
        elif driver_at_work(folder):
            status = "running"
        else:
            status, pending[folder.id], started_in_ci = _read_locally(project, folder)
            if started_in_ci:
                from_ci.append(folder.id)
        runs.append((folder, about._replace(status=status)))
    latest, listed = await _states_on_origin(project, from_ci), []
    for folder, about in runs:
        status, outcome, cost = latest.get(folder.id) or (
            about.status,
            pending.get(folder.id),
            _stored_cost(folder),
        )
        listed.append(ListedRun(folder, about._replace(status=status), cost, outcome))
    return listed


def _stored_cost(folder: RunFolder) -> Cost:
    try:
        return read_cost(folder.database)
    except BatonError:
        return Cost(None, is_complete=False)


async def _states_on_origin(project: Project, runs: list[str]) -> dict[str, _State]:
    """Return the state of each run with a run ref. Stops as soon as origin fails."""
    states: dict[str, _State] = {}
    if not (runs and project.repository and project.has_origin):
        return states
    origin = Origin(project.repository.pinned, pauses=())
    origin.git = origin.git.using({"GIT_ASKPASS": ""})  # it could open a password dialog
    with suppress(BatonError, TimeoutError):
        with_ref = await asyncio.wait_for(remote_runs(origin), ORIGIN_TIMEOUT)
        for run in (run for run in runs if run in with_ref):
            with suppress(BatonError):  # an encrypted run ref, say, must not hide the other runs
                async with (
                    asyncio.timeout(ORIGIN_TIMEOUT),
                    open_run(project, run, Purpose.READ, quiet=True) as found,
                ):
                    if found.sources and found.sources.error:
                        break
                    states[run] = found.status, pending_status(found.run), found.run.root.estimate
    return states


def _read_locally(project: Project, folder: RunFolder) -> tuple[str, str | None, bool]:
    """Return the run's local status and pending outcome, and whether it was started in CI."""
    try:
        with closing(Database.open(folder.database, time.time)) as store:
            status = OpenRun(project, folder, store).status
            return status, pending_status(store.run), is_from_ci(store.run)
    except BatonError:
        return "unreadable", None, False
