"""Telling people and later jobs where a run stands: outputs, summary, comment and page."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from providers.comment_command import as_edited
from providers.errors import ProviderError
from providers.job import Job
from providers.markdown import inline
from providers.outputs import DOTENV_NAME, write_outputs, write_summary
from runner.ci.config import JobContext
from runner.driver.run_context import RunContext
from runner.engine.history import encode
from runner.engine.lineage import reported_branches
from runner.engine.refusals import refused_gates
from runner.engine.summary import latest_nodes, run_status
from runner.errors import BatonError
from runner.fs.temporary import TemporaryFolder
from runner.project.forge_client import ForgeClient, thread_of
from runner.views.markdown import reply_markdown, status_comments, summary_markdown

logger = logging.getLogger(__name__)


class _Places(NamedTuple):
    public: Path | None  # where unencrypted files may be put
    scratch: Path
    dotenv: Path | None


class Reporter:
    """None of this can fail a job whose work is done: a fault is a warning."""

    def __init__(
        self,
        run_context: RunContext,
        job: Job,
        forge: ForgeClient | None,
        public: Path | None,
        scratch: Path,
    ) -> None:
        """`forge` is for the status comment. `public` is where unencrypted files may be put."""
        self._run_context, self._job, self._forge = run_context, job, forge
        self._public, self._scratch = public, scratch
        self._warned = ""

    async def comment(self, *, driver_at_work: bool) -> None:
        run, thread = self._run_context.run, thread_of(self._run_context.run)
        if not (thread and self._forge and self._job.repository):
            return
        masker = self._run_context.masker
        text, *continued = status_comments(run, masker, self._job, driver_at_work=driver_at_work)
        try:
            await self._forge.call(lambda api: api.set_status(thread, run.id, text, continued))
        except BatonError as error:
            if error.message != self._warned:
                logger.warning(f"the status comment is not up to date. {error.message}")
            self._warned = error.message

    def outputs_and_summary(self, shards: int, dotenv: Path | None, warning: str | None) -> None:
        run_context, job = self._run_context, self._job
        top = f"⚠️ {inline(run_context.masker.text(warning))}\n\n" if warning else ""

        def summary() -> str:
            limit = job.provider.summary_bytes - len(top.encode())
            return top + summary_markdown(run_context.run, run_context.masker, job, limit=limit)

        places = _Places(self._public, self._scratch, dotenv)
        _write(job, self._outputs(shards), summary, places)

    async def page(self) -> None:
        if not self._public:
            return
        from runner.project.run_page import build_page

        run_context = self._run_context
        try:
            page = await build_page(
                run_context.project, run_context.run, run_context.folder, run_context.masker
            )
            (self._public / "page.html").write_text(page, "utf-8", "replace")
        except (BatonError, OSError) as error:
            logger.warning(f"the run's page could not be written. {error}")

    def _outputs(self, shards: int) -> dict[str, str]:
        run, masker = self._run_context.run, self._run_context.masker
        urls = dict.fromkeys(node.pr_url for node in latest_nodes(run) if node.pr_url)
        count = min(shards, len(run.root.scattered or ()))
        by_place = sorted(reported_branches(run), key=lambda branch: run.copies[branch].order)
        return {
            "run": run.id,
            "status": run_status(run, driver_at_work=False),
            "end": run.root.end or "",
            "refused": encode(bool(refused_gates(run))),
            "outputs": encode(masker.json(run.root.outputs or {})),
            "branches": encode(by_place),
            "pr-urls": encode(masker.json(list(urls))),
            "tokens": str(run.root.spent),
            "shards": encode([f"{index}/{count}" for index in range(1, count + 1)]),
        }


async def reply(context: JobContext, reason: str) -> None:
    """Tell a writer why their comment was not applied. Anyone else could draw replies at will."""
    job, request, author = context.job, context.request, context.orders.commenter
    thread, command = job.thread, job.command
    if not (thread and command and author and request.comment) or request.shard:
        return
    # One reply for a comment, however many jobs see it, and one more for all its edits.
    subject = f"{command.comment_id}{'/edit' * (command == as_edited(command))}"
    text = reply_markdown(author, reason, context.masker, job)
    try:
        if not (await context.forge.call(lambda api: api.access(author))).refusal:
            await context.forge.call(lambda api: api.reply(thread, subject, text))
    except BatonError as error:
        logger.warning(f"the comment got no reply. {error.message}")


def report_no_run(context: JobContext, reason: str) -> None:
    request = context.request
    empty = {"run": "", "end": "", "refused": "false", "outputs": "{}", "tokens": "0"}
    outputs = {"status": "skipped", **empty} | dict.fromkeys(
        ("branches", "pr-urls", "shards"), "[]"
    )
    with TemporaryFolder() as scratch:
        places = _Places(None if context.state_key else request.state, scratch, request.dotenv)
        _write(context.job, outputs, lambda: f"⏭️ {inline(reason)}\n", places)


def _write(job: Job, outputs: dict[str, str], summary: Callable[[], str], places: _Places) -> None:
    public, scratch, dotenv = places
    try:
        for sentence in write_outputs(job, outputs, scratch):
            logger.warning(sentence)
        target = dotenv or (public and public / DOTENV_NAME)
        if target and not job.outputs_file:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(scratch / DOTENV_NAME, target)
        if job.summary_file or public:
            write_summary(job, summary(), public or scratch)
    except (ProviderError, OSError) as error:
        logger.warning(f"the job's outputs or summary could not be written. {error}")
