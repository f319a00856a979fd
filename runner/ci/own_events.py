"""Skip events that Baton itself caused, so that one run does not trigger the next forever."""

import logging

from providers.job import Job, Revision
from runner.ci.config import JobConfig
from runner.engine.requirements import all_steps
from runner.errors import BatonError
from runner.project.project import Project
from runner.workspace.trailers import workflow_of

logger = logging.getLogger(__name__)


class NothingToStart(Exception):
    """The job has no run to start. It passes, and prints this message."""


async def skip_own_event(project: Project, job: Job, config: JobConfig) -> None:
    """Raise NothingToStart if Baton caused the event. Later jobs of the pipeline do the same."""
    if config.run or job.command:
        return
    if job.on_own_comment:
        raise NothingToStart("No run was started: the comment is Baton's own.")
    pushed = await pushed_revision(project, job)
    if not pushed or not (workflow := await authoring_workflow(project, pushed)):
        return
    if config.start and config.start.name != workflow:
        return
    # If a workflow only opens pull requests, its commit on another branch is a person's merge.
    if pushed.ref.startswith("baton/") or delivers_by_push(project, workflow):
        hint = "" if job.event else " If no push started this job, set BATON_JOB_EVENT=other."
        raise NothingToStart(
            f'No run was started: workflow "{workflow}" itself delivered commit '
            f"{pushed.commit[:12]}.{hint}"
        )


async def pushed_revision(project: Project, job: Job) -> Revision | None:
    if job.kind != "generic" or job.event not in ("", "push"):
        return job.pushed
    head = await project.head()
    return Revision(head["ref"] or "", head["commit"]) if head["commit"] else None


async def authoring_workflow(project: Project, pushed: Revision) -> str | None:
    """Return the workflow that made the commit, if Baton made it."""
    repository = project.repository
    # Baton never delivers to a tag or a fork, and anyone could forge its trailers there.
    if not repository or pushed.tag or pushed.fork:
        return None
    try:
        await repository.fetch_missing(pushed.commit)
    except BatonError as error:
        logger.warning(f"cannot tell whether Baton made the event's commit. {error.message}")
        return None
    return await workflow_of(repository.git, pushed.commit)


def delivers_by_push(project: Project, workflow: str) -> bool:
    try:
        definitions = project.pull().pin(workflow, last_valid=True)
    except BatonError:
        return False  # starting the run reports the error
    return any(step.deliver and step.deliver.may_push_elsewhere for step in all_steps(definitions))
