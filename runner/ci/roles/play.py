"""Run a job that has a `role`."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from providers.job import Job
from runner.ci.config import JobConfig
from runner.ci.job import CiJob, JobResult, LoadSecrets
from runner.ci.own_events import NothingToStart
from runner.ci.roles.events import EventHandler, handle_events
from runner.ci.roles.recorded import RecordedRun, read_recorded
from runner.ci.roles.role_job import RoleJob
from runner.ci.roles.step_branches import remove_delivered_branches
from runner.ci.roles.thread_index import remove_if_finished
from runner.ci.roles.turn import RunTaken, Turn, has_turn
from runner.ci.triggers.trusted import repository_of, use_files_at
from runner.ci.waking.waker import recheck
from runner.engine.run import RUN_ID, Run
from runner.engine.teardown import is_tearing_down
from runner.errors import BatonError, Code
from runner.fs.temporary import TemporaryFolder
from runner.language.folder import folder_of
from runner.project.forge_client import ForgeClient
from runner.project.project import Project
from runner.project.remote.reservation import RunReserved
from runner.store.database import Store

Drive = Callable[[CiJob], Awaitable[JobResult]]


async def play(
    project: Project, job: Job, config: JobConfig, load_secrets: LoadSecrets, drive: Drive
) -> JobResult:
    """Do the role's part. `drive` installs the agents and runs the steps."""
    if not (job.repository and job.pipeline):
        message = "`role` is for the pipelines that `baton sync` writes. Leave it out here."
        raise BatonError(Code.INVALID_USAGE, message)
    config.remove_dotenv_files()
    project.files = folder_of({}, project.folder_name)  # the checkout's may be anyone's
    secrets, masker = load_secrets(None)
    forge = ForgeClient(project, secrets, job.repository, config.token)
    job = job._replace(command=None, omits_head=False, role=config.role)
    role = RoleJob(project, job, config, forge, masker)
    if config.role in ("commands", "events"):
        run = await handle_events(role)
        with TemporaryFolder() as scratch:
            role.reporter(Store(run, time.time)).write_outputs_and_summary(scratch, None)
        return JobResult(run, False, None, None)
    run = (await _own_run(role)).run
    config.run = run.id
    if commit := run.config_commit or run.base["commit"]:
        await use_files_at(project, commit)
    turn = Turn(role)
    try:
        result = await drive(CiJob(project, role.job, config, load_secrets, turn))
        if config.role == "publish" and turn.is_passed_on and not result.signal:
            await role.start_pipeline(result.run)
            config.handoff = True
    except (RunReserved, RunTaken) as error:
        raise NothingToStart(error.message) from None
    except BatonError as error:
        if config.role != "work" and error.code is not Code.CLAIM_LOST:
            await _report_stop(role, run, error)
        raise
    if config.role != "work" and not result.signal:
        await remove_if_finished(repository_of(project), result.run)
        await remove_delivered_branches(role, result.run)
        if turn.lost_work:
            await role.report_stop(result.run, turn.lost_work)
        elif not turn.is_passed_on:
            await recheck(role, result.run)
    if turn.is_replaced and not (config.role == "start" and turn.is_passed_on):  # to its `finally`
        raise NothingToStart(f"Run {run.id} is replaced: its pull request has new commits.")
    return result


async def _own_run(role: RoleJob) -> RecordedRun:
    """Return the run of a start, work or publish job, if that has anything to do."""
    config, job = role.config, role.job
    if config.role != "start":
        if not config.run:
            raise NothingToStart("The start job started no run.")
        found = await _named_run(role, config.run)
        if not has_turn(found.writer, job.pipeline):
            if config.role == "publish" and _was_cancelled_in_a_clone(found):
                await role.start_pipeline(found.run)
            raise NothingToStart(f"Run {config.run} has nothing for this job.")
        return found
    if not config.start:
        raise BatonError(Code.INVALID_USAGE, "A start job needs `workflow`. Run `baton sync`.")
    if config.run:
        found = await _named_run(role, config.run)
    else:
        found = await (await EventHandler.open(role, job.forge_event)).start(config.start.name)
    # A run may end as it is pinned, and still needs its report.
    is_reported = found.writer["pipeline"] != job.pipeline and found.writer.get("role") != "pin"
    if found.run.root.settled and is_reported and not job.rerun:
        raise NothingToStart(f"Run {found.run.id} has already ended: {found.run.root.status}.")
    return found


def _was_cancelled_in_a_clone(found: RecordedRun) -> bool:
    """Whether its `finally` is left, by someone who starts no pipeline."""
    return is_tearing_down(found.run) and not (found.writer["pipeline"] or "woken" in found.writer)


async def _named_run(role: RoleJob, name: str) -> RecordedRun:
    found = await read_recorded(role.project, name) if RUN_ID.fullmatch(name) else None
    if not found:
        message = f"Origin has no run {name[:100]!r}. Give a whole id, as `baton runs` lists it."
        raise BatonError(Code.RUN_NOT_FOUND, message)
    workflow, asked = found.run.definitions.name, role.config.start
    if asked and asked.name != workflow:
        message = f'Run {name} is of workflow "{workflow}". Start that workflow\'s pipeline.'
        raise BatonError(Code.INVALID_USAGE, message)
    return found


async def _report_stop(role: RoleJob, run: Run, error: BatonError) -> None:
    found = None
    with suppress(BatonError):
        found = await read_recorded(role.project, run.id)
    await role.report_stop(found.run if found else run, error.message)
    if found:
        await role.reporter(Store(found.run, time.time)).update_comment(driver_at_work=False)
