"""Read a job's deployment environment and its step's timeout from the pipeline file."""

import time
from typing import Any

from providers.job import Job
from providers.provider import JobDefinition
from runner.errors import BatonError
from runner.language.yaml_reader import read_yaml
from runner.project.project import Project


async def job_environment(job: Job, project: Project) -> str | None:
    """Return the job's deployment environment: "" if it has none, None if it is unknown."""
    if job.environment is not None:
        return job.environment
    return (await _read_definition(job, project)).environment


async def step_deadline(job: Job, project: Project) -> float | None:
    """Return the monotonic time to hand off by, so that the upload beats the step's timeout.

    Return None if the step has no timeout, or the pipeline file does not show it.
    """
    if job.step_started is None:
        return None
    if not (minutes := (await _read_definition(job, project)).step_timeout_minutes):
        return None
    seconds = minutes * 60
    upload_seconds = min(max(seconds / 10, 60), 300, seconds / 2)
    return time.monotonic() + job.step_started + seconds - upload_seconds - time.time()


async def _read_definition(job: Job, project: Project) -> JobDefinition:
    repository, source = project.repository, job.workflow_file
    if not (repository and source):
        return JobDefinition()
    try:
        # Read the commit that the forge ran, whatever this job has checked out.
        await repository.fetch_missing(source.commit)
        files = await repository.files_at(source.commit, job.provider.workflows_folder)
    except BatonError:
        return JobDefinition()

    def load(path: str) -> Any:
        document = read_yaml(files.get(path, b"").decode(errors="replace"), path, [])
        return document.value if document else None

    return job.provider.job_definition(job, load)
