"""Events that Baton itself caused, which start no run: else each run would start the next."""

from __future__ import annotations

import logging

from providers.job import Revision
from runner.ci.config import JobContext
from runner.engine.requirements import all_steps
from runner.errors import BatonError
from runner.workspace.trailers import workflow_of

logger = logging.getLogger(__name__)


class NothingToStart(Exception):
    """No failure: the job passes, and says this."""


async def pass_over_own_event(context: JobContext) -> None:
    """For a job that has found no run. The pipeline's later jobs find none either, and pass too."""
    job, request = context.job, context.request
    if request.run or job.command:
        return
    if job.on_own_comment:
        raise NothingToStart("No run was started: the comment is Baton's own.")
    if not (pushed := await _pushed(context)) or not (workflow := await _made_by(context, pushed)):
        return
    if request.start and request.start.name != workflow:
        return
    # A workflow that only opens requests has its commits on other branches by a person's merge.
    if pushed.ref.startswith("baton/") or _delivers_by_push(context, workflow):
        hint = "" if job.event else " If no push started this job, set BATON_JOB_EVENT=other."
        raise NothingToStart(
            f'No run was started: workflow "{workflow}" itself delivered commit '
            f"{pushed.commit[:12]}.{hint}"
        )


async def _pushed(context: JobContext) -> Revision | None:
    job = context.job
    if job.kind != "generic" or job.event not in ("", "push"):
        return job.pushed
    head = await context.project.head()
    return Revision(head["ref"] or "", head["commit"]) if head["commit"] else None


async def _made_by(context: JobContext, pushed: Revision) -> str | None:
    repository = context.project.repository
    # Baton delivers no tag and to no fork, where anyone could write its trailers.
    if not repository or pushed.tag or pushed.fork:
        return None
    try:
        await repository.ensure(pushed.commit)
    except BatonError as error:
        logger.warning(f"cannot tell whether Baton made the event's commit. {error.message}")
        return None
    return await workflow_of(repository.git, pushed.commit)


def _delivers_by_push(context: JobContext, workflow: str) -> bool:
    try:
        definitions = context.project.pull().pin(workflow, last_valid=True)
    except BatonError:
        return False  # the start will report it
    return any(step.deliver and step.deliver.kind == "push" for step in all_steps(definitions))
