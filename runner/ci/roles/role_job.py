"""What every role works with, and how it speaks on a thread."""

import logging
from dataclasses import dataclass

from providers.job import Job, Thread
from providers.markdown import inline
from runner.ci.config import JobConfig
from runner.ci.reporting import Reporter
from runner.engine.run import Run
from runner.engine.states import Status
from runner.engine.teardown import pending_status, stopped_in_finally
from runner.errors import BatonError
from runner.project.forge_client import ForgeClient
from runner.project.project import Project
from runner.project.remote.parked import has_wait, status_thread
from runner.project.remote.sources import new_writer
from runner.secrets.masker import Masker
from runner.store.database import Store
from runner.store.manifest import WriterInfo
from runner.views.markdown import reply_markdown
from runner.views.markdown_parts import link
from runner.views.markdown_results import delivering_passes

logger = logging.getLogger(__name__)


@dataclass
class RoleJob:
    project: Project
    job: Job
    config: JobConfig
    forge: ForgeClient
    masker: Masker

    def writer(self) -> WriterInfo:
        """Return this job as the run ref names it, for a change that leaves no handoff."""
        job = self.job
        writer = new_writer(job.identity, "", job.pipeline or "", job.attempt)
        writer["role"] = self.config.role or ""
        return writer

    async def start_pipeline(self, run: Run) -> str | None:
        name = run.definitions.name
        pipeline = await self.forge.call(lambda api: api.triggers.start_pipeline(name, run.id))
        logger.info(f"Run {run.id} of {name} goes on in a new pipeline.")
        return pipeline

    async def go_on(self, store: Store) -> None:
        """Update the status comment, and start a pipeline if steps are ready."""
        is_ready = bool(store.run.schedule.ready.members)
        reporter = self.reporter(store)
        await reporter.update_comment(driver_at_work=is_ready)
        try:
            if is_ready:
                await self.start_pipeline(store.run)
        except BatonError:
            await reporter.update_comment(driver_at_work=False)
            raise

    async def cancel_pipeline(self, pipeline: str) -> None:
        try:
            await self.forge.call(lambda api: api.triggers.cancel_pipeline(pipeline))
        except BatonError as error:
            logger.warning(f"pipeline {pipeline} is left to stop by itself. {error.message}")

    async def wants_status(self, run: Run) -> bool:
        """Return whether to keep a status comment. A run that nobody asked for is mostly quiet."""
        thread = status_thread(run)
        if (
            run.header.get("event", {}).get("kind") in ("comment", "label")
            or Status.FAILED in (run.root.status, pending_status(run))
            or stopped_in_finally(run)
            or run.root.comments
            or run.gates
            or run.parked
            or delivering_passes(run)
        ):
            return True
        return bool(thread and run.id in await self.forge.call(lambda a: a.list_run_ids(thread)))

    def reporter(self, store: Store) -> Reporter:
        return Reporter(store, self.job, self.config, self.forge, self.masker, self.wants_status)

    async def reply(self, thread: Thread, comment: int, author: str, reason: str) -> None:
        """Tell a writer why their comment did nothing. All jobs together reply once."""
        text = reply_markdown(author, reason, self.masker, self.job)
        await self.say(thread, str(comment), text)

    async def report_stop(self, run: Run, reason: str) -> None:
        """Say on the run's thread that this job could not go on with it."""
        if thread := status_thread(run):
            url = self.job.url
            log = f" See {link('the log', url)} of its job." if url else ""
            why = inline(self.masker.text(reason)[:2000])
            again = "To go on, run the job again, or comment `/baton retry`."
            text = f"**Run {run.id} of {inline(run.definitions.name)} has stopped.** {why}{log}"
            subject = f"{run.id}/{self.job.pipeline}"
            if has_wait(run) or any(node.parked for node in run.nodes.values()):
                # Wakes try again, in new pipelines, so say it once for each point in the run.
                again = "The next wake tries again. To go on now, comment `/baton retry`."
                done = sum(node.settled for node in run.nodes.values())
                subject = f"{run.id}/stopped/{done}/{len(run.root.comments)}"
            await self.say(thread, subject, f"{text} {again}\n")

    async def say(self, thread: Thread, subject: str, text: str) -> None:
        """Comment on the thread, once for each subject."""
        try:
            await self.forge.call(lambda api: api.reply(thread, subject, text))
        except BatonError as error:
            logger.warning(f"the thread could not be told. {error.message}")
