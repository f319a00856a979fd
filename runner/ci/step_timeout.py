"""`timeout-minutes` on the Action's step also ends its upload, so the job hands off before it."""

from __future__ import annotations

import re
import time
from typing import Any

from providers.github.context import ACTION_PATTERN
from providers.job import Job
from runner.ci.protected_environment import own_definitions
from runner.project.project import Project


async def deadline_of_step(job: Job, project: Project) -> float | None:
    """On the monotonic clock. None if there is no such limit, or the workflow file cannot tell."""
    if job.step_started is None:
        return None
    limits = {
        str(step.get("timeout-minutes"))
        for definition in await own_definitions(job, project)
        for step in _action_steps(definition.get("steps"))
    }
    if len(limits) != 1 or not re.fullmatch(r"[1-9]\d{0,5}", minutes := limits.pop()):
        return None
    seconds = int(minutes) * 60
    for_upload = min(max(seconds / 10, 60), 300, seconds / 2)
    return time.monotonic() + job.step_started + seconds - for_upload - time.time()


def _action_steps(steps: Any) -> list[dict[str, Any]]:
    maps = (step for step in steps if isinstance(step, dict)) if isinstance(steps, list) else ()
    return [step for step in maps if re.fullmatch(ACTION_PATTERN, str(step.get("uses")).strip())]
