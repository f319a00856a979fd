"""The driver plug-in that brings in what a thread remembers, and adds this run to it."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from runner.driver.plugin import Plugin
from runner.engine.requirements import all_steps
from runner.engine.sessions import has_thread_session
from runner.errors import BatonError
from runner.language.definition import WaitAction
from runner.language.event import reads_last_look

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

    from runner.driver.run_context import RunContext
    from runner.driver.task import Task
    from runner.project.forge_client import ForgeClient

logger = logging.getLogger(__name__)


class MemoryPlugin(Plugin):
    """It does nothing for a workflow that needs no memory, and never fails a run."""

    def __init__(
        self,
        context: RunContext,
        forge: ForgeClient | None,
        *,
        recalls: bool,
        records: bool,
        folders: Sequence[Path] = (),
    ) -> None:
        """Set `records` if the driver writes the run ref, which the thread's record points to."""
        definitions = context.store.run.definitions
        steps = list(all_steps(definitions))
        resumes = any(map(has_thread_session, steps))
        self._context, self._forge, self._folders = context, forge, folders
        self._recalls = recalls and resumes
        self._lists_run = resumes or any(isinstance(step.action, WaitAction) for step in steps)
        self._saves_look = any(
            reads_last_look(each.event_paths) for each in definitions.workflows.values()
        )
        self._records = records and (self._lists_run or self._saves_look)
        self._delivered: list[str] = []

    async def prepare(self) -> None:
        if self._recalls:
            from runner.memory.recall import recall

            try:
                await recall(self._context, self._forge, self._folders)
            except BatonError as error:
                logger.warning(f"the thread's earlier sessions are left out. {error.message}")

    def after_report(self, task: Task) -> None:
        # Only its own deliveries: an edited handoff could name any pull request.
        if url := task.result.get("pr_url"):
            self._delivered.append(url)

    async def record(self) -> None:
        if self._records and (repository := self._context.project.repository):
            from runner.memory.recording import record_run

            await record_run(
                *(repository.origin, self._context.store.run, self._delivered),
                lists_run=self._lists_run,
                saves_look=self._saves_look,
            )
