"""Events that Baton itself caused, which start no run: else each run would start the next."""

from __future__ import annotations

import logging

from providers.job import Job, Revision
from runner.ci.config import JobConfig
from runner.engine.requirements import all_steps
from runner.errors import BatonError
from runner.project.project import Project
from runner.workspace.trailers import workflow_of

logger = logging.getLogger(__name__)


class NothingToStart(Exception):
    """No failure: the job passes, and says this."""


async def pass_over_own_event(project: Project, job: Job, config: JobConfig) -> None:
    """For a job that has found no run. The pipeline's later jobs find none either, and pass too."""
    if config.run or job.command:
        return
    if job.on_own_comment:
        raise NothingToStart("No run was started: the comment is Baton's own.")
    pushed = await _pushed(project, job)
    if not pushed or not (workflow := await _made_by(project, pushed)):
        return
    if config.start and config.start.name != workflow:
        return
    # A workflow that only opens requests has its commits on other branches by a person's merge.
    if pushed.ref.startswith("baton/") or _delivers_by_push(project, workflow):
        hint = "" if job.event else " If no push started this job, set BATON_JOB_EVENT=other."
        raise NothingToStart(
            f'No run was started: workflow "{workflow}" itself delivered commit '
            f"{pushed.commit[:12]}.{hint}"
        )


async def _pushed(project: Project, job: Job) -> Revision | None:
    if job.kind != "generic" or job.event not in ("", "push"):
        return job.pushed
    head = await project.head()
    return Revision(head["ref"] or "", head["commit"]) if head["commit"] else None


async def _made_by(project: Project, pushed: Revision) -> str | None:
    repository = project.repository
    # Baton delivers no tag and to no fork, where anyone could write its trailers.
    if not repository or pushed.tag or pushed.fork:
        return None
    try:
        await repository.fetch_missing(pushed.commit)
    except BatonError as error:
        logger.warning(f"cannot tell whether Baton made the event's commit. {error.message}")
        return None
    return await workflow_of(repository.git, pushed.commit)


def _delivers_by_push(project: Project, workflow: str) -> bool:
    try:
        definitions = project.pull().pin(workflow, last_valid=True)
    except BatonError:
        return False  # the start will report it
    return any(step.deliver and step.deliver.kind == "push" for step in all_steps(definitions))
