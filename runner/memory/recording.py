"""Add a run to the records of its thread and of the pull requests that it delivered to."""

import logging
from collections.abc import Iterable
from functools import partial

from providers.job import Thread
from runner.engine.run import Run
from runner.errors import BatonError
from runner.git.remote import Origin
from runner.project.forge_client import thread_of
from runner.project.thread_runs import pull_request_at, seen_commit
from runner.store.thread_record import SeenCommit, ThreadRecord, ThreadRun, update_record

logger = logging.getLogger(__name__)


async def record_run(
    origin: Origin, run: Run, delivered: Iterable[str], *, lists_run: bool, saves_look: bool
) -> None:
    """Push once for each record that lacks something. `delivered` has pull requests' URLs."""
    own, entry = thread_of(run), ThreadRun(run.id, run.definitions.name, run.header["at"])
    seen = seen_commit(run) if saves_look else None

    def change(thread: Thread, record: ThreadRecord) -> None:
        if lists_run:
            record.add_run(entry)
        if thread != own and own and own.kind == "issue" and record.issue is None:
            record.issue = own.number
        last = record.seen.get(entry.workflow)
        if thread == own and seen and not (last and last.at > entry.at):
            record.seen[entry.workflow] = SeenCommit(seen, entry.at)

    threads = [own, *map(pull_request_at, delivered)] if lists_run else [own] * bool(seen)
    for thread in dict.fromkeys(filter(None, threads)):
        try:
            await update_record(origin, thread, partial(change, thread))
        except BatonError as error:
            logger.warning(f"later runs on the thread may not know of this one. {error.message}")
