"""Telling a fault of the machine from a failure of the step."""

import errno
import re

from runner.errors import BatonError, Code
from runner.system.origin import UnreachableError

# Git often leaves out the system's reason.
_GIT_CANNOT_WRITE = (
    r"(?i)no space left|quota exceeded|out of diskspace|write (error|failure)"
    r"|(unable to|could not|couldn't|cannot|failed to) write"
)


def raise_if_outage(error: BatonError, run: str) -> None:
    """A full disk or a lost origin must stop the driver, which puts the step back.

    Stored as the step's failure, it would skip what needs the step, or start its repair.
    """
    cause: BaseException | None = error
    while cause and not _is_outage(cause):
        cause = cause.__cause__ or cause.__context__
    if cause:
        cure = "Wait until origin answers" if isinstance(cause, UnreachableError) else "Make room"
        raise BatonError(
            Code.SYSTEM_ERROR,
            f"{cause}\nThe step did not fail. {cure}, then run this job again or "
            f"`baton resume {run}`.",
        ) from error


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    from_git = isinstance(error, BatonError) and error.code is Code.GIT_FAILED
    return isinstance(error, UnreachableError) or (
        from_git and bool(re.search(_GIT_CANNOT_WRITE, str(error)))
    )
