"""A newer `pull_request` run replaces the older ones of its workflow on that pull request."""

import logging

from runner.ci.own_events import authoring_workflow
from runner.ci.roles.recorded import editing, end_reservation, read_recorded
from runner.ci.roles.role_job import RoleJob
from runner.ci.roles.thread_index import unfinished_runs
from runner.ci.triggers.trusted import repository_of
from runner.ci.waking.ending import close_listing
from runner.engine import controls
from runner.engine.run import Run
from runner.engine.teardown import has_outcome
from runner.errors import BatonError
from runner.project.forge_client import thread_of
from runner.store.database import Store

logger = logging.getLogger(__name__)


async def replace_older_runs(role: RoleJob, newer: Run) -> None:
    thread = thread_of(newer)
    for name in await unfinished_runs(repository_of(role.project), thread) if thread else ():
        try:
            found = await read_recorded(role.project, name) if name != newer.id else None
            if found and _is_replaced_by(found.run, newer) and not await is_outdated(role, newer):
                await _replace(role, name)
        except BatonError as error:
            logger.warning(f"the older run {name} was not cancelled. {error.message}")


async def is_outdated(role: RoleJob, run: Run) -> bool:
    """Return whether the run's pull request has new commits, which start a run to replace it."""
    thread, on = thread_of(run), run.definitions.workflows[run.definitions.name].on
    if not (thread and _is_replaceable(run) and on and "updated" in on.pull_request):
        return False
    if run.waits:  # it follows the head, so only a newer run that does start replaces it
        return False
    try:
        refs = await role.forge.call(lambda api: api.reader.refs(thread.number))
    except BatonError as error:
        logger.warning(f"cannot tell whether the pull request has new commits. {error.message}")
        return False
    if refs.head.commit == run.base["commit"] or refs.draft:
        return False
    return await authoring_workflow(role.project, refs.head) != run.definitions.name


def cancel_as_replaced(store: Store) -> None:
    with store.change("orders", clock_ran=False) as run:
        if not has_outcome(run):  # a second cancel would stop its `finally`
            controls.cancel(run, None, "A newer run on this pull request")


def _is_replaceable(run: Run) -> bool:
    return run.header.get("event", {}).get("kind") == "pull_request"


def _is_replaced_by(run: Run, newer: Run) -> bool:
    is_same = run.definitions.name == newer.definitions.name and _is_replaceable(run)
    # Of two runs that start together, only the later may cancel the other.
    return is_same and run.header["at"] < newer.header["at"] and not has_outcome(run)


async def _replace(role: RoleJob, name: str) -> None:
    async with editing(role, name, takeover=True) as edit:
        pipeline = end_reservation(edit)
        cancel_as_replaced(edit.store)
    logger.info(f"Run {name} is replaced.")
    if pipeline and pipeline != role.job.pipeline:
        await role.cancel_pipeline(pipeline)
    await role.go_on(edit.store)  # with its `finally`, if it has one
    await close_listing(role, edit.store.run)
