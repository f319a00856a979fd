"""Distinguishes an outage of the machine or of origin from a failure of the step."""

import os
from pathlib import Path

from runner.errors import BatonError, Code
from runner.fs.files import is_disk_full
from runner.git.errors import FailureKind, GitError, LocalFailure, failure_of
from runner.project.project import Project

_ORIGIN_HINTS = {
    FailureKind.TRANSIENT: "Wait until origin answers",
    FailureKind.CREDENTIALS: "Renew the token",
}


class OutageError(BatonError):
    """Stops the driver without failing the step."""


def raise_if_outage(error: BatonError, project: Project, run: str) -> None:
    """Raise for a full disk, an unreachable origin or an expired token, to stop the driver.

    Recorded as the step's failure, it would skip dependent steps or trigger a repair step.
    """
    if isinstance(error, OutageError):  # from an inner part of the same attempt
        raise error
    cause = error.root_cause
    hint = _ORIGIN_HINTS.get(failure_of(cause))
    if hint or _is_out_of_space(cause, project):
        raise OutageError(
            Code.SYSTEM_ERROR,
            f"{cause}\nThe step did not fail. {hint or 'Make room'}, then run this job again or "
            f"`baton resume {run}`.",
        ) from error


def _is_out_of_space(error: Exception, project: Project) -> bool:
    if isinstance(error, OSError):
        return is_disk_full(error)
    if isinstance(error, GitError) and error.local_failure is LocalFailure.CANNOT_WRITE:
        return True
    is_from_git = isinstance(error, BatonError) and error.code is Code.GIT_FAILED
    return is_from_git and (_is_full(project.home.root) or _is_full(project.root))


def _is_full(folder: Path) -> bool:
    disk = os.statvfs(folder)  # a total is 0 where the file system has no such limit
    return bool((disk.f_blocks and not disk.f_bavail) or (disk.f_files and not disk.f_favail))
