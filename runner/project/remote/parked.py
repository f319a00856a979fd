"""The refs on origin that list the runs which a wake must look at, by thread.

They only point, and the run ref decides. A run is listed from its first write if it has a `wait`
or a `finally`, and otherwise once it parks. It is taken off the list last, when its end has been
reported.
"""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from providers.job import Thread
from runner.engine import history
from runner.engine.requirements import all_steps, is_prompt
from runner.engine.run import RUN_ID, Run
from runner.engine.teardown import finally_of
from runner.errors import BatonError
from runner.fs.temporary import TemporaryFolder
from runner.git.remote import FetchedRef, Origin
from runner.language.definition import WaitAction
from runner.project.forge_client import thread_of
from runner.project.project import Project
from runner.project.thread_runs import pull_request_at
from runner.store import run_ref
from runner.store.encryption import StateKey
from runner.store.handoff import Handoff
from runner.store.run_ref import RunRef, Tip

logger = logging.getLogger(__name__)

PREFIX = "refs/baton/parked/"
Listing = dict[str, dict[str, str]]  # run id -> the commit of each ref that lists it


class RunSnapshot(NamedTuple):
    """A run as its ref had it at one moment."""

    run: Run
    state: Handoff
    ref: RunRef
    tip: Tip
    written: float  # when the ref last moved


def has_wait(run: Run) -> bool:
    return any(isinstance(step.action, WaitAction) for step in all_steps(run.definitions))


def _is_always_listed(run: Run) -> bool:
    """With `finally`, a wake must find the run even if its pipeline is cancelled or lost."""
    return has_wait(run) or finally_of(run) is not None


def may_be_listed(run: Run) -> bool:
    return _is_always_listed(run) or any(map(is_prompt, all_steps(run.definitions)))


def followed_threads(run: Run) -> list[Thread]:
    """Return the threads that the run's waits have watched."""
    watched = (node.watched.get("thread") for node in run.waits if node.watched)
    return list(dict.fromkeys(Thread(each["kind"], each["number"]) for each in watched if each))


def threads_of(run: Run) -> list[Thread]:
    """Return the thread of the run's event, and then the others that it follows."""
    return list(dict.fromkeys(filter(None, [thread_of(run), *followed_threads(run)])))


def status_thread(run: Run) -> Thread | None:
    """Return where the status comment goes: the event's thread, or else the first followed one."""
    return next(iter(threads_of(run)), None)


def pointers_of(run: Run) -> list[str]:
    """Return the refs that must list the run as it is now. Those that it has already stay."""
    if run.root.settled or not (run.parked or _is_always_listed(run)):
        return []
    # A job may be killed between a delivery and the first look at its pull request.
    urls = (node.pr_url for node in run.branch_nodes.values()) if has_wait(run) else ()
    delivered = filter(None, map(pull_request_at, urls))
    threads: list[Thread | None] = list(dict.fromkeys([*threads_of(run), *delivered]))
    return [_pointer(thread, run.id) for thread in threads or [None]]


async def listed_runs(origin: Origin, thread: Thread | None = None, run: str = "") -> Listing:
    """Return the listed runs: those of one thread, or one run, or else all."""
    pattern = _pointer(thread, run or "*") if thread else f"{PREFIX}v1-*{run and f'/{run}'}"
    found: Listing = {}
    for name, ref in sorted((await origin.fetch_matching(pattern)).items()):
        if RUN_ID.fullmatch(run_id := name.rpartition("/")[2]):
            found.setdefault(run_id, {})[name] = ref.commit
    return found


async def fetch_runs(origin: Origin, runs: Collection[str]) -> dict[str, FetchedRef]:
    """Fetch these runs' refs in one call, and return the tip of each that exists."""
    found = await origin.fetch_matching(*(run_ref.PREFIX + run for run in runs))
    return {name.removeprefix(run_ref.PREFIX): tip for name, tip in found.items()}


async def read_snapshot(
    origin: Origin, name: str, fetched: FetchedRef, scratch: Path, key: StateKey | None
) -> RunSnapshot | None:
    ref = RunRef(origin, name, scratch, key)
    tip = await ref.tip_at(fetched.commit)
    state = await ref.state(tip)
    return RunSnapshot(history.load(state.lines()), state, ref, tip, fetched.at) if state else None


async def read_runs(
    project: Project, origin: Origin, names: Collection[str], key: StateKey | None
) -> list[Run]:
    """Return those of these runs that can be read, oldest first."""
    runs = []
    with TemporaryFolder(project.home.root) as scratch:
        for name, fetched in (await fetch_runs(origin, names)).items():
            try:
                found = await read_snapshot(origin, name, fetched, scratch, key)
                runs += [found.run] if found else []
            except BatonError as error:
                logger.warning(f"run {name} is left out. {error.message}")
    return sorted(runs, key=lambda run: run.header["at"])


async def unlist(origin: Origin, pointers: dict[str, str]) -> None:
    """Remove refs that were listed before their run was seen to have ended.

    A retry since then has moved them, and they stay. One that is left is removed by the next wake.
    """
    results = await origin.push(dict.fromkeys(pointers), leases=pointers) if pointers else {}
    for name, result in results.items():
        logger.debug("removing %s: %s", name, result.reason or "done")


async def pointers_if_ended(
    project: Project, origin: Origin, run: Run, key: StateKey | None
) -> dict[str, str]:
    """Return the refs that still list a run, if its run ref shows that it has ended."""
    if not (run.root.settled and may_be_listed(run)):
        return {}
    pointers = (await listed_runs(origin, run=run.id)).get(run.id, {})
    found = await read_runs(project, origin, [run.id], key) if pointers else []
    return pointers if found and found[0].root.settled else {}


def feedback_in(run: Run) -> set[str]:
    """Return the ids of the feedback that the run's waits have passed on."""
    return {name for node in run.waits for name in (node.watched or {}).get("feedback", ())}


def left_behind(run: Run, taken: dict[str, str]) -> list[str]:
    """Return the feedback that a thread's record gives to a run that has ended without it."""
    seen = feedback_in(run)
    mine = (name for name, owner in taken.items() if owner == run.id and name not in seen)
    return list(mine) if run.root.settled else []


def _pointer(thread: Thread | None, run: str) -> str:
    return f"{PREFIX}v1-{f'{thread.kind}-{thread.number}' if thread else 'none'}/{run}"
