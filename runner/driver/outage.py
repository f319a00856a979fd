"""Telling a fault of the machine from a failure of the step."""

import errno
import os
import re
from pathlib import Path

from runner.driver.project import Project
from runner.errors import BatonError, Code
from runner.system.origin import UnreachableError

# Git often leaves out the system's reason, and frees what it wrote before the disk can be asked.
_GIT_CANNOT_WRITE = (
    r"(?i)no space left|quota exceeded|out of diskspace|write (error|failure)"
    r"|(unable to|could not|couldn't|cannot|failed to) (write|set '|create (leading )?director)"
)


def raise_if_outage(error: BatonError, project: Project, run: str) -> None:
    """A full disk or a lost origin must stop the driver, which puts the step back.

    Stored as the step's failure, it would skip what needs the step, or start its repair.
    """
    cause: BaseException | None = error
    while cause and not _is_outage(cause, project):
        cause = cause.__cause__ or cause.__context__
    if cause:
        cure = "Wait until origin answers" if isinstance(cause, UnreachableError) else "Make room"
        raise BatonError(
            Code.SYSTEM_ERROR,
            f"{cause}\nThe step did not fail. {cure}, then run this job again or "
            f"`baton resume {run}`.",
        ) from error


def _is_outage(error: BaseException, project: Project) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    if isinstance(error, UnreachableError):
        return True
    if not (isinstance(error, BatonError) and error.code is Code.GIT_FAILED):
        return False
    if re.search(_GIT_CANNOT_WRITE, error.message) and "Permission denied" not in error.message:
        return True
    return _is_full(project.home.root) or _is_full(project.root)


def _is_full(folder: Path) -> bool:
    disk = os.statvfs(folder)  # a total is 0 where the file system has no such limit
    return bool((disk.f_blocks and not disk.f_bavail) or (disk.f_files and not disk.f_favail))
