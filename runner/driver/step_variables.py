"""The variables that tell a step's processes about their run, whichever driver starts them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from runner.engine.messages import Lease

RUN_DIR_VARIABLES = ("BATON_RUN_DIR", "TEAMAI_RUN_DIR")

Attendance = Literal["attended", "unattended"]


def attendance(env: Mapping[str, str], *, is_job: bool = False) -> Attendance:
    """Return whether a person is there: as TEAMAI_MODE says, or else by whether this is CI."""
    is_nested = env.get("BATON_RUN") or env.get("TEAMAI_WORKFLOW_ATTEMPT")
    given = None if is_nested else env.get("TEAMAI_MODE")  # there it describes the outer run
    if given == "attended":
        return "attended"
    in_ci = is_job or env.get("CI", "").lower() not in ("", "0", "false")
    return "unattended" if in_ci or given == "unattended" else "attended"


def step_variables(lease: Lease, run_dir: Path, mode: Attendance) -> dict[str, str]:
    return {
        "BATON_RUN": lease["run"],
        "BATON_STEP": lease["step"],
        "BATON_PASS": str(lease["pass"]),
        "BATON_ATTEMPT": lease["attempt"],
        **dict.fromkeys(RUN_DIR_VARIABLES, str(run_dir)),
        "TEAMAI_WORKFLOW_ATTEMPT": f"{lease['run']}/{lease['attempt']}",
        "TEAMAI_MODE": mode,
    }
