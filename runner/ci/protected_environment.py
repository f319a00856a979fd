"""The environment of a GitHub job. The runner does not tell it, but the workflow file does."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from providers.job import Job
from runner.errors import BatonError
from runner.language.yaml_reader import read_yaml
from runner.project.project import Project

_FOLDER = ".github/workflows"


async def own_environment(job: Job, project: Project) -> str | None:
    """Empty for a job that has none. None if that cannot be told."""
    if job.environment is not None:
        return job.environment
    names = {_environment(each) for each in await own_definitions(job, project)}
    return names.pop() if len(names) == 1 else None


async def own_definitions(job: Job, project: Project) -> list[Any]:
    """The jobs in the workflow file that this one may be. Empty if the file cannot be read."""
    repository, source = project.repository, job.workflow_file
    if not (repository and source):
        return []
    try:
        # From the commit that GitHub ran, whatever this job has checked out.
        await repository.ensure(source.commit)
        files = await repository.files_at(source.commit, _FOLDER)
    except BatonError:
        return []
    path = source.path.removeprefix(f"{_FOLDER}/")
    return list(_jobs_named(job.name, path, files, set()))


def _jobs_named(name: str, path: str, files: Mapping[str, bytes], seen: set[str]) -> Iterator[Any]:
    """In a workflow file, and in the reusable workflows of this repository that it calls."""
    if path in seen or path not in files:
        return
    seen.add(path)
    document = read_yaml(files[path].decode(errors="replace"), path, [])
    jobs = document.at("jobs").value if document and isinstance(document.value, dict) else None
    for key, job in jobs.items() if isinstance(jobs, dict) else ():
        if not isinstance(job, dict):
            continue
        if "uses" in job:
            called = str(job["uses"]).removeprefix(f"./{_FOLDER}/")
            yield from _jobs_named(name, called, files, seen)
        elif key == name:
            yield job


def _environment(job: Mapping[str, Any]) -> str | None:
    given = job.get("environment", "")
    name = given.get("name") if isinstance(given, dict) else given
    return str(name) if isinstance(name, str) and "${{" not in name else None
