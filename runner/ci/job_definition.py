"""A job's protected environment and its step's timeout, which only the pipeline file tells."""

import time
from typing import Any

from providers.job import Job
from providers.provider import JobDefinition
from runner.errors import BatonError
from runner.language.yaml_reader import read_yaml
from runner.project.project import Project


async def own_environment(job: Job, project: Project) -> str | None:
    """Empty for a job that has none. None if that cannot be told."""
    if job.environment is not None:
        return job.environment
    return (await _read_definition(job, project)).environment


async def deadline_of_step(job: Job, project: Project) -> float | None:
    """When to hand off, on the monotonic clock: the step's timeout would also end its upload.

    None if there is no such limit, or the pipeline file cannot tell.
    """
    if job.step_started is None:
        return None
    if not (minutes := (await _read_definition(job, project)).step_timeout_minutes):
        return None
    seconds = minutes * 60
    for_upload = min(max(seconds / 10, 60), 300, seconds / 2)
    return time.monotonic() + job.step_started + seconds - for_upload - time.time()


async def _read_definition(job: Job, project: Project) -> JobDefinition:
    repository, source = project.repository, job.workflow_file
    if not (repository and source):
        return JobDefinition()
    try:
        # From the commit that the forge ran, whatever this job has checked out.
        await repository.fetch_missing(source.commit)
        files = await repository.files_at(source.commit, job.provider.workflows_folder)
    except BatonError:
        return JobDefinition()

    def load(path: str) -> Any:
        document = read_yaml(files.get(path, b"").decode(errors="replace"), path, [])
        return document.value if document else None

    return job.provider.job_definition(job, load)
