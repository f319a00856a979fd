"""Opening a stored run, to look at it or to change it without driving it."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path
from typing import Literal

from runner.engine.reports import stop_waiting
from runner.engine.run import Run, is_built_in
from runner.engine.summary import RunSummary, summarise
from runner.errors import BatonError, Code
from runner.language.pull import pins_the_same
from runner.project.project import Project
from runner.store.database import Database
from runner.store.driver_lock import is_held
from runner.store.home import RunFolder

# Why a run is opened. To inspect it also takes its logs and commits.
Purpose = Literal["look", "inspect", "change", "cancel"]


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

    @contextmanager
    def change(self, operation: str) -> Iterator[Run]:
        # A crashed driver leaves its leases open, and the time since then must cost nothing.
        crashed = bool(self.run.leased) and not self.driver_at_work
        with self.store.change(operation, clock_ran=not crashed) as run:
            self._wait_for_no_dead_driver(run)
            yield run
            self._wait_for_no_dead_driver(run)

    def summary(self) -> RunSummary:
        return summarise(self.run, driver_at_work=self.driver_at_work)

    def _wait_for_no_dead_driver(self, run: Run) -> None:
        if run.draining and not (self._claimed or is_held(self.folder.lock)):
            stop_waiting(run)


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


async def refuse_from_other_folder(project: Project, folder: RunFolder, run: Run) -> None:
    """Unless the run's own folder is gone, and this one has what the run needs.

    That is how a run is known whose folder was moved with no id: one of 1.0, or outside git.
    """
    if folder.path.is_relative_to(project.home.path):
        return
    repository = project.repository
    drivers = (each["driver"] for node in run.attempts.values() for each in node.attempts)
    places = [Path(driver["workspace"]) for driver in drivers if is_built_in(driver)]
    if repository and (owner := repository.clone_id.ids_elsewhere().get(folder.path.parts[-3])):
        places.append(owner.parent if owner.name == ".git" else owner)
    own = next((each for each in places if each != project.root and each.exists()), None)
    commits = [*filter(None, (run.base["commit"], *(copy.tip for copy in run.copies.values())))]
    if commits:
        fits = repository is not None and not await repository.lacking(commits)
    else:
        fits = pins_the_same(project.files, {}, run.definitions)
    if own or not fits:
        where = f"the folder {own}" if own else "another folder"
        raise BatonError(Code.RUN_NOT_FOUND, f"Run {run.id} belongs to {where}. Resume it there.")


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
