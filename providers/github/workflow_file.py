"""Read the job's environment and timeout from its workflow file: no variable has them."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from providers.job import Job
from providers.provider import JobDefinition

# Matches the `uses` of a step that runs Baton's Action.
ACTION_PATTERN = r"(?i)[^/]+/baton(-ci)?@.+|\./(.*/)?baton/?|\./"


def job_definition(job: Job, load: Callable[[str], Any]) -> JobDefinition:
    """Look the job up by name. If several jobs match, use only the values that they agree on."""
    assert job.workflow_file
    folder, seen = job.provider.workflows_folder, set()

    def candidates(path: str) -> Iterator[dict[str, Any]]:
        """Yield the matching jobs in a file and in the local reusable workflows that it calls."""
        if path in seen:
            return
        seen.add(path)
        for key, each in _as_dict(_as_dict(load(path)).get("jobs")).items():
            if "uses" in _as_dict(each):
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


def _as_dict(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _environment(job: dict[str, Any]) -> str | None:
    given = job.get("environment", "")
    name = given.get("name") if isinstance(given, dict) else given
    return str(name) if isinstance(name, str) and "${{" not in name else None


def _action_steps(job: dict[str, Any]) -> list[dict[str, Any]]:
    steps = map(_as_dict, job["steps"]) if isinstance(job.get("steps"), list) else ()
    return [step for step in steps if re.fullmatch(ACTION_PATTERN, str(step.get("uses")).strip())]
