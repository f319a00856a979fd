"""Read the records of a project's runs, on this machine or on origin."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager
from functools import partial

from runner.errors import BatonError, Code
from runner.git.scratch import ScratchRepository, scratch_repository
from runner.project.project import Project
from runner.project.remote.sources import state_key
from runner.records.local import read_local
from runner.records.record import RunRecord, Unread
from runner.records.remote import read_remote


def local_records(project: Project, since: float, unread: list[Unread]) -> Iterator[RunRecord]:
    """Yield one record for each run on this machine that has changed since then, in any order.

    That includes unfinished runs. What cannot be read is added to `unread`.
    """
    return read_local(project.home, since, unread)


def remote_records(
    project: Project, since: float, unread: list[Unread]
) -> AsyncIterator[RunRecord]:
    """Like `local_records`, for the runs on origin. Raises if origin cannot be read."""
    return read_remote(partial(scratch_for, project), state_key(project), since, unread)


def scratch_for(
    project: Project, *, is_quick: bool = False
) -> AbstractContextManager[ScratchRepository]:
    if not (project.repository and project.has_origin):
        message = "CI runs are on origin, and this folder is not in a clone that has one."
        raise BatonError(Code.GIT_FAILED, f"{message} Add that remote, or leave out --remote.")
    return scratch_repository(project.repository.pinned, project.home.root, is_quick=is_quick)
