"""Opening a stored run, to look at it or to change it without driving it."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, closing, suppress
from typing import Literal

from runner.driver.project import Project
from runner.engine.messages import Identity
from runner.engine.run import Run
from runner.engine.summary import RunSummary, summarise
from runner.errors import BatonError, Code
from runner.store.database import Database
from runner.store.home import RunFolder
from runner.store.lock import driver_lock, is_held
from runner.system.process import stop_survivors

# Why a run is opened. To inspect it also takes its logs and commits.
Purpose = Literal["look", "inspect", "change", "cancel"]

BUILT_IN_KINDS = frozenset({"local", "github", "gitlab", "generic"})


def is_built_in(driver: Identity) -> bool:
    return driver["kind"] in BUILT_IN_KINDS


class OpenRun:
    def __init__(self, folder: RunFolder, store: Database, *, claimed: bool = False) -> None:
        """`claimed`: a job elsewhere holds the run."""
        self.folder = folder
        self.store = store
        self._claimed = claimed

    @property
    def run(self) -> Run:
        return self.store.run

    @property
    def driver_at_work(self) -> bool:
        drivers = (node.attempts[-1]["driver"] for node in self.run.leased.values())
        return self._claimed or not all(map(is_built_in, drivers)) or is_held(self.folder.lock)

    def change(self, operation: str) -> AbstractContextManager[Run]:
        # A crashed driver leaves its leases open, and the time since then must cost nothing.
        crashed = bool(self.run.leased) and not self.driver_at_work
        return self.store.change(operation, clock_ran=not crashed)

    def summary(self) -> RunSummary:
        return summarise(self.run, driver_at_work=self.driver_at_work)


@asynccontextmanager
async def open_run(project: Project, name: str, *, to_change: bool) -> AsyncIterator[OpenRun]:
    """A run in this machine's store."""
    folder = project.home.find(name, anywhere=True)
    if folder is None:
        raise not_found(name)
    if to_change:
        refuse_from_inside(project, folder.id)
    with closing(Database.open(folder.database, time.time)) as store:
        project.follow(store.run)
        yield OpenRun(folder, store)


def is_from_ci(run: Run) -> bool:
    return "pipeline" in run.header["origin"]


def not_found(name: str) -> BatonError:
    return BatonError(Code.RUN_NOT_FOUND, f'There is no run "{name}". `baton runs` lists them.')


def refuse_from_inside(project: Project, run: str) -> None:
    if project.env.get("BATON_RUN") == run:
        raise BatonError(
            Code.NESTED_WORKFLOW,
            f"This command runs inside a step of run {run}, and a step may not change its own run.",
        )


async def stop_orphans(folder: RunFolder) -> None:
    """Stop the steps that outlived a killed driver. A live driver stops its own."""
    if folder.processes.exists() and not is_held(folder.lock):
        with suppress(BatonError), driver_lock(folder.lock, folder.id):
            await stop_survivors(folder.processes)
