"""Telling people and later jobs where a run stands: outputs, summary, comment and page."""

from __future__ import annotations

import shutil
from pathlib import Path

from providers.errors import ProviderError
from providers.job import Job
from providers.outputs import DOTENV_NAME, write_outputs, write_summary
from runner.driver.bench import Bench
from runner.driver.ci.orders import thread_of
from runner.driver.forge_link import ForgeLink
from runner.engine.history import encode
from runner.engine.summary import latest_nodes, run_status
from runner.engine.work import reported_branches
from runner.errors import BatonError
from runner.views.markdown import summary_markdown


class Announcer:
    """None of this can fail a job whose work is done: a fault is a warning."""

    def __init__(
        self, bench: Bench, job: Job, forge: ForgeLink | None, public: Path | None, scratch: Path
    ) -> None:
        """`forge` is for the status comment. `public` is where unencrypted files may be put."""
        self._bench, self._job, self._forge = bench, job, forge
        self._public, self._scratch = public, scratch
        self._warned = ""

    async def comment(self, *, driver_at_work: bool) -> None:
        run, thread = self._bench.run, thread_of(self._bench.run)
        if not (thread and self._forge and self._job.repository):
            return
        text = summary_markdown(run, self._bench.masker, self._job, driver_at_work=driver_at_work)
        try:
            await self._forge.call(lambda api: api.set_status(thread, run.id, text))
        except BatonError as error:
            if error.message != self._warned:
                self._bench.note(f"warning: the status comment is not up to date. {error.message}")
            self._warned = error.message

    def outputs_and_summary(self, shards: int, dotenv: Path | None) -> None:
        bench, job = self._bench, self._job
        try:
            for sentence in write_outputs(job, self._outputs(shards), self._scratch):
                bench.note(f"warning: {sentence}")
            target = dotenv or (self._public and self._public / DOTENV_NAME)
            if target and not job.outputs_file:
                shutil.copyfile(self._scratch / DOTENV_NAME, target)
            if job.summary_file or self._public:
                text = summary_markdown(bench.run, bench.masker, job)
                write_summary(job, text, self._public or self._scratch)
        except (ProviderError, OSError) as error:
            bench.note(f"warning: the job's outputs or summary could not be written. {error}")

    async def page(self) -> None:
        if not self._public:
            return
        from runner.driver.page import build_page

        bench = self._bench
        try:
            page = await build_page(bench.project, bench.run, bench.folder, bench.masker)
            (self._public / "page.html").write_text(page, "utf-8", "replace")
        except (BatonError, OSError) as error:
            bench.note(f"warning: the run's page could not be written. {error}")

    def _outputs(self, shards: int) -> dict[str, str]:
        run, masker = self._bench.run, self._bench.masker
        urls = dict.fromkeys(node.pr_url for node in latest_nodes(run) if node.pr_url)
        count = min(shards, len(run.root.scattered or ()))
        by_place = sorted(reported_branches(run), key=lambda branch: run.copies[branch].order)
        return {
            "run": run.id,
            "status": run_status(run, driver_at_work=False),
            "end": run.root.end or "",
            "outputs": encode(masker.json(run.root.outputs or {})),
            "branches": encode(by_place),
            "pr-urls": encode(masker.json(list(urls))),
            "tokens": str(run.root.spent),
            "shards": encode([f"{index}/{count}" for index in range(1, count + 1)]),
        }
