"""Listing this machine's runs, each with the status that `baton status` gives it."""

import time
from contextlib import closing, suppress

from runner.errors import BatonError
from runner.project.open_run import open_run
from runner.project.project import Project
from runner.project.runs import FINISHED, OpenRun, Purpose, driver_at_work, is_from_ci
from runner.store.database import Database, RunListing
from runner.store.home import RunFolder


async def list_runs(project: Project) -> list[tuple[RunFolder, RunListing]]:
    """Newest first.

    A history is loaded only if the run is unfinished, and no driver is at work on it here. Origin
    is asked only about such runs that came from CI, and not again once it has failed to answer.
    """
    runs, ask_origin = [], project.has_origin
    for folder, about in project.home.runs():
        if about.status in (*FINISHED, "unreadable"):
            status = about.status
        elif driver_at_work(folder):
            status = "running"
        else:
            status, from_ci = _read_locally(project, folder)
            if from_ci and ask_origin:
                with suppress(BatonError):  # an encrypted run ref, say, must not fail the list
                    async with open_run(project, folder.id, Purpose.READ, quiet=True) as found:
                        status = found.status
                        ask_origin = not (found.sources and found.sources.error)
        runs.append((folder, about._replace(status=status)))
    return runs


def _read_locally(project: Project, folder: RunFolder) -> tuple[str, bool]:
    """The run's status by this machine's store alone, and whether it came from CI."""
    try:
        with closing(Database.open(folder.database, time.time)) as store:
            return OpenRun(project, folder, store).status, is_from_ci(store.run)
    except BatonError:
        return "unreadable", False
