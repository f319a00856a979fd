"""`baton ci --wake`, and the last look of a hand-written job that has parked its run."""

import logging
import time
from collections.abc import Awaitable, Callable
from copy import copy
from dataclasses import dataclass, field

from providers.job import Job, Thread
from runner.ci.config import JobConfig
from runner.ci.job import CiJob, JobResult, LoadSecrets
from runner.ci.own_events import NothingToStart
from runner.ci.roles.role_job import RoleJob
from runner.ci.waking.waker import Waker, nothing_woken
from runner.engine.run import RUN_ID, Run
from runner.engine.states import Status
from runner.errors import BatonError, Code
from runner.fs.temporary import TemporaryFolder
from runner.project.forge_client import ForgeClient
from runner.project.project import Project
from runner.store.database import Store

logger = logging.getLogger(__name__)


class _Signalled(Exception):
    """The job was told to stop, so it takes no further run."""


@dataclass
class WakeJob:
    project: Project
    job: Job
    config: JobConfig
    load_secrets: LoadSecrets
    drive: Callable[[CiJob], Awaitable[JobResult]]  # installs the agents and runs the steps
    _results: dict[str, JobResult] = field(default_factory=dict)

    async def wake(self) -> JobResult:
        """Return the result of one of the runs, a failed one first. Raise if none could go on."""
        config, job = self.config, self.job
        config.remove_dotenv_files()
        if job.on_own_comment:
            raise NothingToStart("No run was woken: the comment is Baton's own.")
        if config.run and not RUN_ID.fullmatch(config.run):
            message = f"{config.run[:100]!r} is not a run's id. Give a whole one, or leave it out."
            raise BatonError(Code.RUN_NOT_FOUND, message)
        waker = self._waker(is_recheck=False)
        try:
            listed = await waker.wake(None if config.run else thread_to_wake(job), config.run or "")
        except _Signalled:
            return next(each for each in self._results.values() if each.signal)
        waker.raise_errors()
        if results := list(self._results.values()):
            return max(results[::-1], key=_needs_attention)
        if not waker.moved:
            raise NothingToStart(nothing_woken(listed))
        run, config.role = waker.moved[-1], "commands"  # its own pipeline's jobs judge the run
        with TemporaryFolder() as scratch:
            waker.role.reporter(Store(run, time.time)).write_outputs_and_summary(scratch, None)
        return JobResult(run, False, None, None)

    async def recheck(self, result: JobResult) -> JobResult:
        """Go on if an event came while this job had the run, since its wake left the run alone."""
        run = result.run
        self._results[run.id] = result
        if run.parked and not (result.signal or self.config.is_continued):
            waker = self._waker(is_recheck=True)
            try:
                await waker.wake(run=run.id)
            except _Signalled:
                pass
            except BatonError as error:
                logger.warning(f"the run is left for the next wake. {error.message}")
            waker.raise_errors()
        return self._results[run.id]

    def _waker(self, *, is_recheck: bool) -> Waker:
        config, (secrets, masker) = self.config, self.load_secrets(None)
        forge = ForgeClient(self.project, secrets, self.job.repository, config.token)
        role = RoleJob(self.project, self.job._replace(command=None), config, forge, masker)
        drive = None if config.role else self._drive_run
        workflow = config.start.name if config.start and config.wake else None
        return Waker(role, drive, workflow, is_recheck)

    async def _drive_run(self, run: Run) -> None:
        config, files = copy(self.config), self.project.files
        config.run, config.start, config.respond, config.retry_failed = run.id, None, None, False
        if config.wake and config.state:  # a handoff holds one run
            config.state = config.state / run.id
            config.public_folder = config.public_folder and config.state
        config.wake = True
        job = self.job._replace(command=None, omits_head=False, rerun=False)
        try:
            result = await self.drive(CiJob(self.project, job, config, self.load_secrets))
        finally:
            self.project.files = files  # a pull request's run has switched to its own
        self._results[run.id] = result
        if result.signal or (await self.recheck(result)).signal:
            raise _Signalled


def thread_to_wake(job: Job) -> Thread | None:
    """Return the thread whose runs the job's event concerns. None means all runs."""
    thread = job.wakes or job.thread or (job.forge_event and job.forge_event.thread)
    return None if job.wakes_all else thread or None


def _needs_attention(result: JobResult) -> tuple[bool, bool]:
    run = result.run
    is_unfinished = result.unpushed or bool(run.schedule.ready.members)
    return run.root.settled and run.root.status is not Status.SUCCEEDED, is_unfinished
