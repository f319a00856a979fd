"""Find the runs that a thread's memory comes from: on origin, or else on this machine."""

import logging
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from providers.job import Thread
from runner.engine.run import RUN_ID, Run
from runner.errors import BatonError
from runner.project.forge_client import thread_of
from runner.project.project import Project
from runner.project.remote.parked import fetch_runs, read_snapshot
from runner.project.remote.sources import state_key
from runner.project.thread_runs import delivered_to, stored_runs
from runner.store.handoff import Handoff
from runner.store.thread_record import RUNS_PER_WORKFLOW, read_record

logger = logging.getLogger(__name__)

RECALLED_RUNS = 8  # of each thread
T = TypeVar("T")


class EarlierRun(NamedTuple):
    run: Run
    state: Handoff | None  # its run ref's, which names its artifacts; None if it is stored here
    inherited: bool  # it is of the issue that the pull request was opened for


def runs_here(project: Project, run: Run, thread: Thread) -> list[EarlierRun]:
    """Return the workflow's other runs, oldest first."""

    def others(on: Thread) -> list[Run]:
        found = (each for each in stored_runs(project, run.definitions.name, on))
        return [each for each in islice(found, RUNS_PER_WORKFLOW) if each.id != run.id][::-1]

    own = others(thread)
    issue = next(filter(None, (_issue_of(each, thread) for each in own)), None)
    older = [each for each in others(issue) if _started(each) < _started(own[0])] if issue else []
    return [
        *(EarlierRun(each, None, True) for each in _first_and_newest(older)),
        *(EarlierRun(each, None, False) for each in _first_and_newest(own)),
    ]


async def runs_on_origin(
    project: Project, run: Run, thread: Thread, scratch: Path
) -> list[EarlierRun]:
    """Return the workflow's other runs that still have a run ref, oldest first."""
    assert project.repository
    origin, workflow = project.repository.origin, run.definitions.name
    record = await read_record(origin, thread)
    names = [each.id for each in record.runs if each.workflow == workflow and each.id != run.id]
    own = await _read(project, _first_and_newest(names), scratch)
    issue = Thread("issue", record.issue) if record.issue else None
    # The run that opened it is in no record if its workflow needs no memory, or its job was killed.
    if not issue and (opener := _named_by_head(run)):
        for each in await _read(project, [opener], scratch):
            if delivered_to(each.run, thread):
                issue = _issue_of(each.run, thread)
                is_missing = each.run.definitions.name == workflow and opener not in names
                own = [each] * is_missing + own
    older = []
    if issue:
        first = _started((own[0].run) if own else run)
        listed = (await read_record(origin, issue)).runs
        names = [each.id for each in listed if each.workflow == workflow and each.at < first]
        older = await _read(project, _first_and_newest(names), scratch)
    return [*(each._replace(inherited=True) for each in older), *own]


async def _read(project: Project, names: list[str], scratch: Path) -> list[EarlierRun]:
    assert project.repository
    origin, found = project.repository.origin, []
    for name, fetched in (await fetch_runs(origin, names)).items():
        try:
            if snapshot := await read_snapshot(origin, name, fetched, scratch, state_key(project)):
                found.append(EarlierRun(snapshot.run, snapshot.state, False))
        except BatonError as error:
            logger.warning(f"the sessions of run {name} are left out. {error.message}")
    return sorted(found, key=lambda each: _started(each.run))


def _first_and_newest(runs: Sequence[T]) -> list[T]:
    """The first has the request that began it all."""
    return [*runs[:1], *runs[1:][1 - RECALLED_RUNS :]]


def _started(run: Run) -> float:
    return run.header["at"]


def _issue_of(run: Run, request: Thread) -> Thread | None:
    own = thread_of(run)
    return own if own and own.kind == "issue" and delivered_to(run, request) else None


def _named_by_head(run: Run) -> str | None:
    found = run.config_commit and re.match(f"baton/({RUN_ID.pattern})/", run.base["ref"] or "")
    return found[1] if found else None
