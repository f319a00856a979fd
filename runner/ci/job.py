"""The stages of `baton ci`: find the run, open it, drive it and report the result."""

import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from providers.job import Job
from providers.log import Log
from runner.ci import reruns, start
from runner.ci.checkpoints import HandoffCheckpoint, RefCheckpoint
from runner.ci.comment_commands import RunCommands
from runner.ci.config import JobConfig
from runner.ci.job_run import JobRun, RunOpener
from runner.ci.own_events import NothingToStart
from runner.ci.records import finish_records
from runner.ci.reporting import Reporter, reply
from runner.ci.shard_job import ShardWatch, begin_shard, take_share
from runner.driver.branch_pusher import BranchPusher
from runner.driver.capabilities import DriverSettings
from runner.driver.driver import Driver
from runner.driver.kept_work import KeptWork
from runner.driver.plugin import Plugin
from runner.driver.run_context import RunContext
from runner.driver.steps.delivery import Deliverer
from runner.driver.steps.forge_steps import ForgeSteps, calls_forge
from runner.engine import shards
from runner.engine.messages import Lease
from runner.engine.retry import retry, retry_automatically
from runner.engine.run import Run
from runner.engine.states import STOPPED, Status
from runner.engine.teardown import has_outcome, pending_status
from runner.errors import BatonError, Code
from runner.memory.plugin import MemoryPlugin
from runner.process.signals import catching_signals
from runner.project.forge_client import ForgeClient, available_deliveries
from runner.project.project import Project
from runner.project.remote.parked import may_be_listed
from runner.project.remote.sources import RunSources, locked_sources, new_writer, state_key
from runner.project.runs import changed_since_start, pinned_files_warning
from runner.secrets.masker import Masker
from runner.secrets.sources import SecretSources
from runner.store.database import Store
from runner.store.handoff_writer import HandoffWriter
from runner.store.home import RunFolder
from runner.views.ci_log import CiLogProgress
from runner.views.log_handler import annotation

if TYPE_CHECKING:
    from runner.ci.roles.role_job import RoleJob
    from runner.ci.roles.turn import Turn

logger = logging.getLogger(__name__)


LoadSecrets = Callable[[Run | None], tuple[SecretSources, Masker]]


class JobResult(NamedTuple):
    run: Run
    unpushed: bool  # a push failed
    signal: int | None
    unfinished_reason: str | None  # such as an expired token, or an answer that did not count


class CiJob:
    """One `baton ci` command: builds the driver and its plug-ins, and runs them."""

    def __init__(
        self,
        project: Project,
        job: Job,
        config: JobConfig,
        load_secrets: LoadSecrets,
        turn: "Turn | None" = None,
        *,
        owes_retry: bool = False,
    ) -> None:
        """`owes_retry` means that this job has just finished a `finally`, in order to retry."""
        self._owes_retry, self._defers_retry = owes_retry, False
        self._asked_for: tuple[str, ...] = ()  # the workflows whose `on` takes the comment
        if job.command and job.command.problem:
            from runner.ci.triggers.handwritten import workflows_asked_for

            self._asked_for = workflows_asked_for(project, job)
        self._event_job = job  # still has such a comment, to reply to
        job = job._replace(command=None) if self._asked_for else job
        self._project, self._job, self._config, self._turn = project, job, config, turn
        self._load_secrets = load_secrets
        secrets, self._masker = load_secrets(None)
        self._forge = ForgeClient(project, secrets, job.repository, config.token)
        self._commands = RunCommands(job, self._forge, config.respond, config.note)
        self._state_key = state_key(project)
        by_job = job.provider.artifacts_named_by_job and config.artifact
        artifact, pipeline = job.name if by_job else config.artifact, job.pipeline or ""
        self._writer = new_writer(job.identity, config.key, pipeline, job.attempt, artifact)
        if job.retries:
            self._writer["retries"] = job.retries
        if config.role:
            self._writer["role"] = config.role

    async def work(self, settings: DriverSettings, log: Log) -> JobResult:
        """Run the job. Raise NothingToStart if Baton's own push or comment triggered it."""
        try:
            result = await self._work(settings, log)
        except BatonError as error:
            if self._asked_for and error.code is Code.RUN_NOT_FOUND and not self._config.start:
                raise NothingToStart("The comment is for a workflow's own pipeline.") from None
            if not self._commands.comment_is_applied:
                await self._reply(error.message)
            raise
        if not self._retries_now(result.run, result.signal):
            return result
        # Opening the run anew gives the retry all that the end of the run has just put away.
        arguments = self._project, self._event_job, self._config, self._load_secrets, self._turn
        return await CiJob(*arguments, owes_retry=True).work(settings, log)

    def _retries_now(self, run: Run, signal: int | None) -> bool:
        """Whether the `finally` that this job's retry had to wait for is done."""
        return self._defers_retry and run.root.settled and not signal

    async def _work(self, settings: DriverSettings, log: Log) -> JobResult:
        project, config, forge, key = self._project, self._config, self._forge, self._state_key
        config.remove_dotenv_files()  # a refused job must not leave an earlier job's outputs
        if (command := self._job.command) and command.problem:
            from runner.ci.triggers.handwritten import skip_feedback

            await skip_feedback(self._role())
        if self._asked_for and config.start and config.start.name not in self._asked_for:
            raise NothingToStart("No run was started: the comment asks for another workflow.")
        await self._commands.check(project)
        self._job = await start.with_head(self._job, forge)
        opener = RunOpener(
            *(project, self._job, config, forge, self._commands, self._masker, self._writer, key),
            on_claim=self._turn.admit if self._turn else None,
        )
        name = await opener.run_id()
        folder = project.home.run_folder(name)
        if shard := config.shard:  # shards may share a machine
            folder = RunFolder(project.home.path / "shards" / "{}-of-{}".format(*shard) / name)
        async with locked_sources(project, folder, key) as sources:
            job_run = await opener.open(sources, folder)
            with closing(job_run.store) as store:
                secrets, self._masker = self._load_secrets(store.run)
                moved = await project.has_moved_from(store.run)
                kinds = available_deliveries(project, forge) if config.push else ()
                progress = CiLogProgress(log, sources.scratch / "spool")
                context = RunContext(
                    project, folder, store, settings, secrets, self._masker, progress, kinds, moved
                )
                return await self._drive(context, sources, job_run)

    async def _drive(self, context: RunContext, sources: RunSources, job_run: JobRun) -> JobResult:
        project, job, config, masker = self._project, self._job, self._config, self._masker
        store, workspace, schedule = context.store, context.workspace, context.schedule
        turn = self._turn
        is_wanted = turn.wants_status if turn else None
        reporter = Reporter(store, job, config, self._forge, masker, is_wanted)
        watch, has_marker = await begin_shard(project, config, self._writer, sources, job_run)
        unrecorded = None if sources.claim or has_marker else context.settings
        prepare = partial(self._prepare, job_run, unrecorded, watch, reporter)
        hooks = _JobPlugin(prepare, store, sources.declined, config.scatter)
        folder, handoff, ref, counter = context.folder, None, None, None
        if config.wake and sources.recorded:
            from runner.ci.waking.counter import WakeCounter

            counter = WakeCounter(store, sources.recorded.writer, self._writer)
        if config.state:
            writer = HandoffWriter(config.state, folder.id, self._writer, folder.path, sources.key)
            writer.set_previous_writers(job_run.earlier)
            handoff = HandoffCheckpoint(store, workspace, folder, writer, sources.scratch)
        if sources.claim:
            sources.claim.set_previous_writers(job_run.earlier)
            ref = RefCheckpoint(
                store, workspace, schedule, sources.claim, sources.scratch, sources.record_refs
            )
        logger.info(f"Run {store.run.id} of {store.run.definitions.name}")
        if (command := self._commands.command) and command.verb == "cancel":
            # Cancel before the displaced job's steps are requeued, which would fail a `once` step.
            with store.change("orders", clock_ran=False) as run:
                self._commands.apply(run, masker.text)
        pushes, sender = config.push and not job_run.is_late, ref or watch
        pusher = BranchPusher(
            *(store, workspace, schedule, masker),
            skip_reason=None if pushes else "This job may not push; a later one can.",
            send=sender.push if sender else None,
            sends_history=bool(ref),
            may_deliver=bool(context.deliveries),
        )
        kept = KeptWork(
            *(store, workspace, masker),
            pushes=pushes and not watch,
            in_run_ref=bool(ref),
            in_handoff=bool(handoff),
            is_encrypted=bool(sources.key),
        )
        forge_steps = ForgeSteps(
            *(context, self._forge),
            posts="send" if pushes else "hold",
            inherited=job_run.inherited,
            pinned=job_run.recorded if turn else 0,
            waits=pushes and bool(ref),
        )
        with catching_signals(steps_stop_first=job.provider.cancel_signals_steps) as signals:
            if turn:
                turn.opened(job_run, signals)
            recalls = config.role in (None, "start") and not config.shard
            kept_in = () if config.role else config.handoff_folders
            memory = MemoryPlugin(
                context, self._forge, recalls=recalls, records=bool(ref), folders=kept_in
            )
            # The checkpoints come last, since they save what the others have changed.
            checkpoints = [each for each in (handoff, ref, watch) if each]
            plugins: list[Plugin] = [p for p in (hooks, memory, pusher, kept, turn or counter) if p]
            plugins += checkpoints
            if store.run.definitions.scorers:
                from runner.scoring.plugin import ScoringPlugin

                plugins.append(ScoringPlugin(context, checkpoints, config.role, config.deadline))
            driver = Driver(
                context,
                plugins,
                signals,
                pushes=pushes,
                deliverer=Deliverer(store, workspace, masker, self._forge, pusher.push_now),
                forge_steps=forge_steps if calls_forge(store.run) else None,
                max_seconds=config.deadline and max(0.0, config.deadline - time.monotonic()),
            )
            try:
                with workspace.caches.as_ci_cache() if config.cache_dir else nullcontext():
                    await driver.work()
            finally:
                config.remove_dotenv_files()
            if self._retries_now(store.run, signals.received):
                return JobResult(store.run, pusher.has_failed, None, None)
            why = driver.token_expiry or self._commands.early_answer_reason
            why = why or (turn and turn.lost_work) or None
            reporter.write_outputs_and_summary(sources.scratch, why)
        if not signals.received:
            await reporter.update_comment(driver_at_work=bool(turn and turn.is_passed_on))
            await reporter.write_page(project, folder)
            if ref and store.run.root.settled and may_be_listed(store.run):
                from runner.ci.waking.ending import close_listing

                await close_listing(self._role(), store.run)
            if pushes and not config.shard:
                await finish_records(project, store.run, sources, has_ref=config.checkpoint)
        return JobResult(store.run, pusher.has_failed, signals.received, why)

    def _role(self) -> "RoleJob":
        from runner.ci.roles.role_job import RoleJob

        return RoleJob(self._project, self._job, self._config, self._forge, self._masker)

    async def _prepare(
        self,
        job_run: JobRun,
        unrecorded: DriverSettings | None,  # set if this job leaves no record on origin
        watch: ShardWatch | None,
        reporter: Reporter,
    ) -> None:
        """Apply the job's commands and retries, and post its comments, before any step."""
        config = self._config
        if self._turn:
            await self._turn.begin()
        with job_run.store.change("orders") as run:
            self._commands.apply(run, self._masker.text)
            if config.shard:
                take_share(job_run, *config.shard)
            if unrecorded:
                reruns.record_lost_attempt(run, self._job, job_run.earlier, unrecorded)
            retried = self._retry(run, job_run)
            if retried:
                self._commands.answer_after_retry(run, self._masker.text)
        if retried:
            logger.info(f"Trying again: {', '.join(filter(None, retried[:20]))}")
        if watch:
            await watch.before_step()
        if why := self._commands.ignored_reason:
            await self._reply(why)
        run = job_run.store.run
        compares = job_run.earlier and not self._turn
        if compares and (changed := changed_since_start(self._project, run)):
            logger.warning(pinned_files_warning(run, changed), extra=annotation())
        await reporter.update_comment(driver_at_work=True)

    def _retry(self, run: Run, job_run: JobRun) -> list[str]:
        """Make the retry that this job is for, if any. Return the paths of the steps."""
        is_asked = self._config.retry_failed
        if not (is_asked or self._owes_retry or reruns.is_first_job(self._job, job_run.earlier)):
            return []
        if status := pending_status(run):
            self._defers_retry = status in STOPPED if is_asked else status is Status.FAILED
            if self._defers_retry:
                logger.info("The run's `finally` is left, and comes before a retry.")
            return []
        if not is_asked:
            return retry_automatically(run)
        with suppress(BatonError):  # nothing has failed
            return retry(run, None)
        return []

    async def _reply(self, reason: str) -> None:
        if self._config.comment and not self._config.shard:
            job = self._event_job
            author = (job.actor or "") if self._asked_for else self._commands.commenter
            await reply(job, self._forge, self._masker, author, reason)


@dataclass
class _JobPlugin(Plugin):
    """The job's own hooks: before the steps, before a `once` step and after the steps."""

    on_prepare: Callable[[], Awaitable[None]]
    store: Store
    declined: BatonError | None  # why origin rejects pushes to the run ref
    scatters: bool

    async def prepare(self) -> None:
        await self.on_prepare()

    async def before_side_effect(self, lease: Lease) -> None:
        """Refuse a `once` step that the run ref cannot record: the next job would repeat it."""
        if self.declined and "deliver" not in lease and "post" not in lease:
            message = (
                "A `once` step was not started, since the run ref cannot record that. "
                f"{self.declined.message}\nRun this job again when origin takes pushes."
            )
            raise BatonError(Code.GIT_FAILED, message)

    async def finish(self) -> None:
        if self.scatters and not has_outcome(self.store.run):
            with self.store.change("scatter") as run:
                shards.scatter(run)
