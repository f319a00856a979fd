"""What the workflow file says about the running job. The runner's variables do not tell it."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from providers.job import Job
from providers.provider import JobDefinition

# What a step's `uses` says where it is Baton's Action.
ACTION_PATTERN = r"(?i)[^/]+/baton(-ci)?@.+|\./(.*/)?baton/?|\./"


def job_definition(job: Job, load: Callable[[str], Any]) -> JobDefinition:
    """Several jobs may have this one's name. A value counts only if they all agree on it."""
    assert job.workflow_file
    folder, seen = job.provider.workflows_folder, set()

    def candidates(path: str) -> Iterator[dict[str, Any]]:
        """In a workflow file, and in the reusable workflows of this repository that it calls."""
        if path in seen:
            return
        seen.add(path)
        for key, each in _map(_map(load(path)).get("jobs")).items():
            if "uses" in _map(each):
                yield from candidates(str(each["uses"]).removeprefix(f"./{folder}/"))
            elif key == job.name and isinstance(each, dict):
                yield each

    jobs = list(candidates(job.workflow_file.path.removeprefix(f"{folder}/")))
    environments = set(map(_environment, jobs))
    timeouts = {str(step.get("timeout-minutes")) for each in jobs for step in _action_steps(each)}
    minutes = timeouts.pop() if len(timeouts) == 1 else ""
    return JobDefinition(
        environments.pop() if len(environments) == 1 else None,
        int(minutes) if re.fullmatch(r"[1-9]\d{0,5}", minutes) else None,
    )


def _map(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _environment(job: dict[str, Any]) -> str | None:
    given = job.get("environment", "")
    name = given.get("name") if isinstance(given, dict) else given
    return str(name) if isinstance(name, str) and "${{" not in name else None


def _action_steps(job: dict[str, Any]) -> list[dict[str, Any]]:
    steps = map(_map, job["steps"]) if isinstance(job.get("steps"), list) else ()
    return [step for step in steps if re.fullmatch(ACTION_PATTERN, str(step.get("uses")).strip())]
