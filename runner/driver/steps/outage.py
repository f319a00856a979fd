"""Telling a fault of the machine from a failure of the step."""

import errno
import os
import re
from pathlib import Path

from runner.errors import BatonError, Code
from runner.git.errors import FailureKind, failure_of
from runner.project.project import Project

# Git often leaves out the system's reason, and frees what it wrote before the disk can be asked.
_GIT_CANNOT_WRITE = (
    r"(?i)no space left|quota exceeded|out of diskspace|write (error|failure)"
    r"|(unable to|could not|couldn't|cannot|failed to) (write|set '|create (leading )?director)"
)
_HINTS = {
    FailureKind.TRANSIENT: "Wait until origin answers",
    FailureKind.CREDENTIALS: "Renew the token",
}


def raise_if_outage(error: BatonError, project: Project, run: str) -> None:
    """A full disk, a lost origin or an expired token stops the driver, which puts the step back.

    Stored as the step's failure, it would skip what needs the step, or start its repair.
    """
    cause: BaseException | None = error
    while cause and not _is_outage(cause, project):
        cause = cause.__cause__ or cause.__context__
    if cause:
        hint = _HINTS.get(failure_of(cause), "Make room")
        raise BatonError(
            Code.SYSTEM_ERROR,
            f"{cause}\nThe step did not fail. {hint}, then run this job again or "
            f"`baton resume {run}`.",
        ) from error


def _is_outage(error: BaseException, project: Project) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    if failure_of(error) in _HINTS:
        return True
    if not (isinstance(error, BatonError) and error.code is Code.GIT_FAILED):
        return False
    if re.search(_GIT_CANNOT_WRITE, error.message) and "Permission denied" not in error.message:
        return True
    return _is_full(project.home.root) or _is_full(project.root)


def _is_full(folder: Path) -> bool:
    disk = os.statvfs(folder)  # a total is 0 where the file system has no such limit
    return bool((disk.f_blocks and not disk.f_bavail) or (disk.f_files and not disk.f_favail))
