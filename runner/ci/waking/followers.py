"""Find the runs that follow a pull request, though their status comment is elsewhere."""

import logging

from providers.job import Thread
from runner.errors import BatonError
from runner.project.project import Project
from runner.project.remote import parked
from runner.project.remote.sources import state_key

logger = logging.getLogger(__name__)

_RECENT_RUNS = 20


async def following_runs(project: Project, thread: Thread) -> list[str]:
    """Return their ids, oldest first. The thread's record also has those that have ended."""
    if not (thread.kind == "request" and project.repository and project.has_origin):
        return []
    from runner.store.thread_record import read_record

    origin = project.repository.origin
    listed = list(await parked.listed_runs(origin, thread))
    try:
        record = await read_record(origin, thread)
        known = [*record.followers.values(), *(each.id for each in record.runs[-_RECENT_RUNS:])]
    except BatonError as error:
        logger.warning(f"runs that have ended are left out. {error.message}")
        known = []
    runs = await parked.read_runs(project, origin, {*listed, *known}, state_key(project))
    return [run.id for run in runs if run.id in listed or thread in parked.followed_threads(run)]
