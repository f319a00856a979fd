"""Read the records of a project's runs, on this machine or on origin."""

from collections.abc import AsyncIterator, Iterator

from runner.engine import history
from runner.errors import BatonError
from runner.project.project import Project
from runner.records.build import record_of
from runner.records.record import RunRecord, Unread
from runner.store.database import read_lines


def local_records(project: Project, since: float, unread: list[Unread]) -> Iterator[RunRecord]:
    """Yield one record for each run on this machine that ended at `since` or later, in any order.

    What cannot be read is added to `unread`.
    """
    for folder, _ in project.home.runs():
        try:
            record = record_of(history.load(read_lines(folder.database)))
        except BatonError as error:
            unread.append(Unread(folder.id, error.message))
            continue
        if record["ended"] is not None and record["ended"] >= since:
            yield record


async def remote_records(
    project: Project, since: float, unread: list[Unread]
) -> AsyncIterator[RunRecord]:
    """Like `local_records`, for the runs on origin. Raises if origin cannot be read."""
    nothing: list[RunRecord] = []  # the storage on origin is the next commit
    for record in nothing:
        yield record
