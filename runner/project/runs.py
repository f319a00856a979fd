"""`OpenRun`: why it was opened, whether it is running, and whether its pinned files changed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import TYPE_CHECKING

from runner.engine.reports import abandon_draining
from runner.engine.run import Run
from runner.engine.summary import RunSummary, is_running, run_status, summarise
from runner.errors import BatonError, Code
from runner.language.diagnostics import listed
from runner.language.pinned import changed_files
from runner.project.project import Project
from runner.store.database import Database
from runner.store.driver_lock import is_held
from runner.store.home import RunFolder

if TYPE_CHECKING:
    from runner.project.remote.sources import RunSources

FINISHED = ("succeeded", "failed", "cancelled")


class Purpose(Enum):
    """Why a run is opened. It decides what is fetched, locked and claimed."""

    READ = auto()  # its history
    READ_FILES = auto()  # its logs and commits too
    CHANGE = auto()  # a CI run is claimed, and written back to its run ref
    CANCEL = auto()  # as CHANGE, but takes the claim from a job that holds it
    CHANGE_LOCAL = auto()  # only what this machine's store has: origin is not asked
    DRIVE = auto()  # in this machine's store, locked, and claimed if it has a run ref

    @property
    def writes(self) -> bool:
        return self not in (Purpose.READ, Purpose.READ_FILES)


def driver_at_work(folder: RunFolder | None, *, claimed: bool = False) -> bool:
    """Whether a built-in driver is active: it holds the local lock, or a claim on the run ref.

    Leases cannot show this: a driver has none while it asks at a gate, and a crash leaves them
    open.
    """
    return claimed or (folder is not None and is_held(folder.lock))


class OpenRun:
    """A stored run, as `open_run` yields it."""

    def __init__(
        self,
        project: Project,
        folder: RunFolder,
        store: Database,
        sources: RunSources | None = None,
        *,
        claimed: bool = False,
    ) -> None:
        """`sources` is set for a CI run. `claimed` means that someone else holds its claim."""
        self.project, self.folder, self.store, self.sources = project, folder, store, sources
        self._claimed = claimed

    @property
    def run(self) -> Run:
        return self.store.run

    @property
    def driver_at_work(self) -> bool:
        return driver_at_work(self.folder, claimed=self._claimed)

    @property
    def is_running(self) -> bool:
        return is_running(self.run, driver_at_work=self.driver_at_work)

    @property
    def status(self) -> str:
        return run_status(self.run, driver_at_work=self.driver_at_work)

    def summary(self) -> RunSummary:
        return summarise(self.run, driver_at_work=self.driver_at_work)

    @contextmanager
    def change(self, operation: str) -> Iterator[Run]:
        """Change the run in one atomic operation, without driving it."""
        # A crashed driver leaves its leases open, and the time since must not count against them.
        crashed = bool(self.run.leased) and not self.is_running
        with self.store.change(operation, clock_ran=not crashed) as run:
            self._stop_waiting_for_dead_driver(run)
            yield run
            self._stop_waiting_for_dead_driver(run)

    def _stop_waiting_for_dead_driver(self, run: Run) -> None:
        if run.draining and not self.driver_at_work:
            abandon_draining(run)


def is_from_ci(run: Run) -> bool:
    return "pipeline" in run.header["origin"]


def not_found(name: str) -> BatonError:
    hint = "`baton runs` lists them. Of one that `clean --remote` removed, only the record is left."
    return BatonError(Code.RUN_NOT_FOUND, f'There is no run "{name}". {hint}')


def refuse_from_inside(project: Project, run: str) -> None:
    """Raise if this command was started by a step of the same run."""
    if project.env.get("BATON_RUN") == run:
        raise BatonError(
            Code.NESTED_WORKFLOW,
            f"This command runs inside a step of run {run}, and a step may not change its own run.",
        )


def changed_since_start(project: Project, run: Run) -> list[str]:
    """Return the pinned files that have changed. Empty for a finished run, which uses none."""
    return [] if run.root.settled else changed_files(run.definitions, project.files)


def pinned_files_warning(run: Run, changed: list[str]) -> str:
    return (
        f"Run {run.id} uses the files that it pinned at its start, and not your changed "
        f"{listed(changed)}. To use the change and keep the rest, run `baton rerun {run.id}`."
    )
