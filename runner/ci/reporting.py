"""Publish a run's status: job outputs, job summary, status comment, replies and HTML page."""

import logging
import shutil
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from providers.comment_command import refuse_edited
from providers.errors import ProviderError
from providers.job import Job, Thread
from providers.markdown import inline
from providers.output_files import DOTENV_NAME, write_outputs, write_summary
from runner.ci.config import JobConfig
from runner.ci.outputs import WITHOUT_RUN, outputs_of
from runner.engine.run import Run
from runner.engine.states import Status
from runner.errors import BatonError
from runner.fs.temporary import TemporaryFolder
from runner.project.forge_client import ForgeClient
from runner.project.project import Project
from runner.project.remote.parked import followed_threads, status_thread
from runner.secrets.masker import Masker
from runner.store.database import Store
from runner.store.home import RunFolder
from runner.views.markdown import has_only_posts, reply_markdown, status_comments, summary_markdown
from runner.views.markdown_failures import failed_again_markdown
from runner.views.markdown_followed import short_status

logger = logging.getLogger(__name__)


@dataclass
class Reporter:
    """Publishes the run's status. Errors are only warnings, so finished work never fails here."""

    _store: Store
    _job: Job
    _config: JobConfig
    _forge: ForgeClient
    _masker: Masker
    _is_wanted: Callable[[Run], Awaitable[bool]] | None = None  # by default, always
    _last_warning: str = ""
    _said: dict[Thread, str] = field(default_factory=dict)  # by followed thread

    async def update_comment(self, *, driver_at_work: bool) -> None:
        run, thread = self._store.run, status_thread(self._store.run)
        if not (thread and self._config.comment and self._job.repository) or self._config.shard:
            return
        masker = self._masker
        text, *continued = status_comments(run, masker, self._job, driver_at_work=driver_at_work)
        failed, commands = run.root.status is Status.FAILED, run.root.comments
        try:
            # A command finds its run by this comment, also when its event is delivered again.
            if self._job.role and not commands and has_only_posts(run):
                await self._forge.call(lambda api: api.remove_status_comment(thread, run.id))
                return
            if self._is_wanted and not await self._is_wanted(run):
                return
            await self._forge.call(
                lambda api: api.set_status_comment(thread, run.id, text, continued, failed=failed)
            )
            if failed and commands and run.root.retries:  # an edit notifies nobody
                subject = f"{run.id}/failed/{commands[-1]}"
                again = failed_again_markdown(run, masker, self._job)
                await self._forge.call(lambda api: api.reply(thread, subject, again))
            for other in followed_threads(run):
                if other != thread:
                    await self._update_short_status(run, other, thread)
        except BatonError as error:
            if error.message != self._last_warning:
                logger.warning(f"the status comment is not up to date. {error.message}")
            self._last_warning = error.message

    async def _update_short_status(self, run: Run, thread: Thread, status: Thread) -> None:
        text = short_status(run, thread, status, self._masker, self._job)
        if text != self._said.get(thread):
            await self._forge.call(lambda api: api.set_short_status(thread, run.id, text))
            self._said[thread] = text

    def write_outputs_and_summary(self, scratch: Path, warning: str | None) -> None:
        job = self._job
        banner = f"⚠️ {inline(self._masker.text(warning))}\n\n" if warning else ""

        def summary() -> str:
            limit = job.provider.summary_bytes - len(banner.encode())
            return banner + summary_markdown(self._store.run, self._masker, job, limit=limit)

        _write(
            job,
            self._config,
            outputs_of(self._store.run, self._masker, self._config.shards),
            summary,
            scratch,
        )

    async def write_page(self, project: Project, folder: RunFolder) -> None:
        if self._config.shard or not (public := self._config.public_folder):
            return
        from runner.project.run_page import build_page

        try:
            page = await build_page(project, self._store.run, folder, self._masker)
            (public / "page.html").write_text(page, "utf-8", "replace")
        except (BatonError, OSError) as error:
            logger.warning(f"the run's page could not be written. {error}")


async def reply(job: Job, forge: ForgeClient, masker: Masker, author: str, reason: str) -> None:
    """Reply with why a comment was not applied. Only to writers, so others cannot cause spam."""
    thread, command = job.thread, job.command
    if not (thread and command and author):
        return
    # One reply for a comment, however many jobs see it, and one more for all its edits.
    subject = f"{command.comment_id}{'/edit' * (command == refuse_edited(command))}"
    text = reply_markdown(author, reason, masker, job)
    try:
        if not (await forge.call(lambda api: api.access(author))).refusal:
            await forge.call(lambda api: api.reply(thread, subject, text))
    except BatonError as error:
        logger.warning(f"the comment got no reply. {error.message}")


def report_no_run(job: Job, config: JobConfig, reason: str) -> None:
    with TemporaryFolder() as scratch:
        _write(job, config, WITHOUT_RUN, lambda: f"⏭️ {inline(reason)}\n", scratch)


def _write(
    job: Job, config: JobConfig, outputs: dict[str, str], summary: Callable[[], str], scratch: Path
) -> None:
    public = config.public_folder
    try:
        for warning in write_outputs(job, outputs, scratch):
            logger.warning(warning)
        target = config.dotenv or (public and public / DOTENV_NAME)
        if target and not job.outputs_file:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(scratch / DOTENV_NAME, target)
        if job.summary_file or public:
            write_summary(job, summary(), public or scratch)
    except (ProviderError, OSError) as error:
        logger.warning(f"the job's outputs or summary could not be written. {error}")
