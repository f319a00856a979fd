"""`baton ci`, stage by stage: find the run, take it up, drive it, and tell of it."""

from __future__ import annotations

import logging
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from runner.ci import reruns, start
from runner.ci.checkpoints import HandoffCheckpoint, RefCheckpoint
from runner.ci.config import JobContext
from runner.ci.job_run import JobRun, open_for_job, run_id
from runner.ci.own_events import NothingToStart
from runner.ci.reporting import Reporter, reply, report_no_run
from runner.ci.shard_watch import ShardWatch
from runner.ci.sharding import begin_shard
from runner.driver.branch_pusher import BranchPusher
from runner.driver.capabilities import DriverSettings
from runner.driver.driver import Driver
from runner.driver.kept_work import KeptWork
from runner.driver.plugin import Plugin
from runner.driver.run_context import RunContext
from runner.driver.steps.delivery import Deliverer
from runner.engine import shards
from runner.engine.messages import Lease
from runner.engine.retry import retry, retry_unasked
from runner.engine.run import Run
from runner.errors import BatonError, Code
from runner.process.signals import catching_signals
from runner.project.changed_files import changed_since_start, pinned_notice
from runner.project.forge_client import deliveries
from runner.project.remote import restore
from runner.project.remote.sources import Sources, locked_sources
from runner.store.database import Database
from runner.store.handoff_writer import HandoffWriter
from runner.store.home import RunFolder
from runner.store.manifest import Writer
from runner.views.ci_log import CiLogProgress
from runner.views.log_handler import annotation

logger = logging.getLogger(__name__)


class JobResult(NamedTuple):
    run: Run
    unpushed: bool  # a push failed
    signal: int | None
    why_unfinished: str | None  # its token expired, or its own answer did not count


async def work(context: JobContext, settings: DriverSettings) -> JobResult:
    """Raises NothingToStart where Baton's own push or comment caused the job."""
    try:
        return await _work(context, settings)
    except NothingToStart as nothing:
        report_no_run(context, str(nothing))
        raise
    except BatonError as error:
        if not context.orders.comment_is_applied:
            await reply(context, error.message)
        raise


async def _work(context: JobContext, settings: DriverSettings) -> JobResult:
    project, shard = context.project, context.request.shard
    context.request.remove_dotenv_files()  # a job that is refused must not leave the last one's
    await context.orders.check(project)
    context.job = await start.with_head(context.job, context.forge)
    name = await run_id(context)
    folder = project.home.run_folder(name)
    if shard:  # shards may share a machine
        folder = RunFolder(project.home.path / "shards" / "{}-of-{}".format(*shard) / name)
    async with locked_sources(project, folder, context.state_key) as sources:
        job_run = await open_for_job(context, sources, folder)
        with closing(job_run.store):
            run_context = await _run_context(context, settings, sources, folder, job_run.store)
            return await _drive(context, run_context, sources, job_run)


async def _run_context(
    context: JobContext,
    settings: DriverSettings,
    sources: Sources,
    folder: RunFolder,
    store: Database,
) -> RunContext:
    project = context.project
    context.learn_secrets_of(store.run)
    settings = settings._replace(
        at_base=await project.has_moved_from(store.run),
        deliver=deliveries(project, context.forge) if context.request.push else (),
        excluded=context.folders,
    )
    progress = CiLogProgress(context.log, sources.scratch / "spool")
    return RunContext(project, folder, store, settings, context.keys, context.masker, progress)


async def _drive(
    context: JobContext, run_context: RunContext, sources: Sources, job_run: JobRun
) -> JobResult:
    request, scratch = context.request, sources.scratch
    reporter = Reporter(
        run_context,
        context.job,
        context.forge if request.comment and not request.shard else None,
        None if context.state_key else request.state,
        scratch,
    )
    watch, is_marked = await begin_shard(context, run_context, sources, job_run)
    job = _JobPlugin(context, run_context, job_run, sources, reporter, watch, is_marked)
    handoff = _handoff(context, run_context, job_run.earlier, scratch)
    ref = None
    if sources.claim:
        sources.claim.come_after(job_run.earlier)
        ref = RefCheckpoint(run_context, sources.claim, scratch)
    logger.info(f"Run {run_context.run.id} of {run_context.run.definitions.name}")
    if (command := context.orders.command) and command.verb == "cancel":
        # Before the displaced job's steps are put back, which would fail a `once` step instead.
        with run_context.store.change("orders", clock_ran=False) as run:
            context.orders.apply(run, context.masker.text)
    pushes, sender = request.push and not job_run.is_late, ref or watch
    pusher = BranchPusher(
        run_context,
        None if pushes else "This job may not push; a later one can.",
        sender.push if sender else None,
        sends_history=bool(ref),
    )
    kept = KeptWork(
        run_context, pushes=pushes and not watch, in_run_ref=bool(ref), in_handoff=bool(handoff)
    )
    with catching_signals(steps_hear_first=context.job.provider.cancel_signals_steps) as signals:
        driver = Driver(
            run_context,
            # The checkpoints come last, since they save what the others have changed.
            [plugin for plugin in (job, pusher, kept, handoff, ref, watch) if plugin],
            signals,
            pushes=pushes,
            deliverer=Deliverer(run_context, context.forge, pusher),
            max_seconds=request.deadline and max(0.0, request.deadline - time.monotonic()),
        )
        try:
            await driver.work()
        finally:
            request.remove_dotenv_files()
        why = driver.token_expiry or context.orders.answer_is_early
        reporter.outputs_and_summary(request.shards, request.dotenv, why)
    if not signals.received:
        await reporter.comment(driver_at_work=False)
        if not request.shard:
            await reporter.page()
    return JobResult(run_context.run, pusher.has_failed, signals.received, why)


def _handoff(
    context: JobContext, run_context: RunContext, earlier: list[Writer], scratch: Path
) -> HandoffCheckpoint | None:
    if not (folder := context.request.state):
        return None
    writer = HandoffWriter(
        folder, run_context.run.id, context.writer, run_context.folder.path, context.state_key
    )
    writer.come_after(earlier)
    return HandoffCheckpoint(run_context, writer, scratch)


@dataclass
class _JobPlugin(Plugin):
    """Applies the job's commands and posts its comments before the steps, and scatters after."""

    context: JobContext
    run_context: RunContext
    job_run: JobRun
    sources: Sources
    reporter: Reporter
    watch: ShardWatch | None
    is_marked: bool  # origin has a marker of this shard's start

    async def prepare(self) -> None:
        context, run_context = self.context, self.run_context
        is_recorded = self.sources.claim or self.is_marked
        _apply_commands(context, self.job_run, None if is_recorded else run_context.settings)
        if self.watch:
            await self.watch.before_step()
        if why := context.orders.comment_is_void:
            await reply(context, why)
        run = run_context.run
        if self.job_run.earlier and (changed := changed_since_start(context.project, run)):
            logger.warning(pinned_notice(run, changed), extra=annotation())
        await self.reporter.comment(driver_at_work=True)

    async def before_side_effect(self, lease: Lease) -> None:
        """Refuse a `once` step that the run ref cannot record: the next job would repeat it."""
        if (cause := self.sources.declined) and "deliver" not in lease:
            message = (
                "A `once` step was not started, since the run ref cannot record that. "
                f"{cause.message}\nRun this job again when origin takes pushes."
            )
            raise BatonError(Code.GIT_FAILED, message)

    async def finish(self) -> None:
        if self.run_context.settings.scatter and not self.run_context.run.root.settled:
            with self.run_context.store.change("scatter") as run:
                shards.scatter(run)


def _apply_commands(
    context: JobContext, job_run: JobRun, unrecorded: DriverSettings | None
) -> None:
    """`unrecorded` are the settings of a job that leaves no trace on origin."""
    request, retried = context.request, []
    with job_run.store.change("orders") as run:
        context.orders.apply(run, context.masker.text)
        if request.shard:
            _take_share(context, job_run, *request.shard)
        if unrecorded:
            reruns.note_last_attempt(run, context.job, job_run.earlier, unrecorded)
        if request.retry_failed:
            with suppress(BatonError):  # nothing has failed
                retried = retry(run, None)
        elif _is_first_of_rerun(context, job_run.earlier):
            retried = retry_unasked(run)
        if retried:
            context.orders.answer_after_retry(run, context.masker.text)
    if retried:
        logger.info(f"Trying again: {', '.join(filter(None, retried[:20]))}")


def _take_share(context: JobContext, job_run: JobRun, index: int, count: int) -> None:
    store, run = job_run.store, job_run.store.run
    is_past = run.root.scattered is None and (run.root.settled or restore.merges(store.lines()))
    if is_past or job_run.is_late:
        logger.info("The run has gone on without this shard, which has nothing to do.")
        shards.take_nothing(run)
    else:
        shards.take_share(run, index, count)


def _is_first_of_rerun(context: JobContext, earlier: list[Writer]) -> bool:
    """Only that job retries, or the next would retry what has just failed a second time."""
    job = context.job
    own = [writer for writer in earlier if writer["pipeline"] == context.writer["pipeline"]]
    if any(writer["attempt"] == job.attempt for writer in own):
        return False
    return job.repeats({writer["job"]: writer["attempt"] for writer in reversed(own)})
