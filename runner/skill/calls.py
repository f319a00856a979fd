"""The caller's side: start a run's worker, wait for the session's turn, or take the run over."""

import asyncio
import json
import logging
import os
import time
from contextlib import closing

from runner.engine import history
from runner.engine.requirements import is_prompt
from runner.engine.run import Run
from runner.errors import BatonError, Code
from runner.fs.locks import locked, try_lock
from runner.process.detach import start_detached
from runner.project.new_run import NewRun
from runner.project.project import Project
from runner.project.runs import OpenRun
from runner.skill.exchange import Exchange, Task, is_session
from runner.store.database import Database

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_GATHER_SECONDS = 3.0  # how long a task waits for those beside it, so that one turn has them all
_REPEAT_SECONDS = 3600


async def await_turn(found: OpenRun, seconds: float, *, asks: bool) -> list[Task] | None:
    """Keep a worker going until the session has something to do, or the time is up.

    Return the open tasks, or None if the worker has left, having done all that it can.
    With `asks`, a gate that is not required is something to do.
    """
    exchange, has_started = Exchange(found.folder), False
    exchange.called.touch()
    deadline = time.monotonic() + seconds
    while True:
        has_worker = exchange.has_worker  # first: once it is gone, the history has all that it did
        run = _refreshed(found.store)
        if not has_worker and has_started:
            _raise_worker_error(exchange, run.id)
            if not run.leased:  # else an outside driver is at work
                return None
        elif not has_worker:
            if run.root.settled and not run.draining:
                return None
            has_started = _start_worker(found, exchange)
        offered = [task for task in exchange.tasks() if task["attempt"] in run.leased]
        tasks = [task for task in offered if not exchange.has_answer(task["id"])]
        is_taken = tasks == offered  # the worker may yet hand a result back
        has_question = asks and any(not gate.is_required_gate for gate in run.gates)
        if has_worker and is_taken and (tasks or has_question):
            is_complete = tasks and len(tasks) >= leased_prompts(run)
            deadline = min(deadline, time.monotonic() + (0 if is_complete else _GATHER_SECONDS))
        if time.monotonic() >= deadline:
            tasks = [task for task in exchange.tasks() if task in tasks]  # one may just have closed
            return sorted(tasks, key=lambda task: run.leased[task["attempt"]].order)
        await asyncio.sleep(_POLL_SECONDS)


def unseen_run(project: Project, draft: NewRun) -> str | None:
    """Return the run of an identical start whose caller may never have learned its id."""
    for marker in project.home.path.glob("runs/*/turns/unseen"):
        folder = project.home.run_folder(marker.parents[1].name)
        try:
            is_recent = time.time() - marker.stat().st_mtime < _REPEAT_SECONDS
        except FileNotFoundError:
            continue
        if is_recent and folder.about():
            with closing(Database.open(folder.database, time.time)) as store:
                run = store.run
            keys = ("workflow", "files", "inputs", "base", "event")
            is_same = all(run.header.get(key) == draft.header.get(key) for key in keys)
            if is_same and run.root.status != "cancelled":
                return run.id
    return None


async def take_over(exchange: Exchange) -> None:
    """Have the worker commit the session's edits and leave. It finishes its commands first."""
    logger.info("Taking the run over from a coding session, as soon as no command is running.")
    async with locked(exchange.takeover):
        while exchange.has_worker:
            await asyncio.sleep(_POLL_SECONDS)


def _refreshed(store: Database) -> Run:
    """Read what others have added. Unlike a change, this leaves the run's clock to the worker."""
    history.extend(store.run, store.lines(store.run.revision))
    return store.run


def leased_prompts(run: Run) -> int:
    """Count the prompts that are leased to a session."""
    own = (node for node in run.leased.values() if is_session(node.attempts[-1]["driver"]))
    return sum(is_prompt((node.rebuilding or node).step) for node in own)


def _start_worker(found: OpenRun, exchange: Exchange) -> bool:
    """Return False if another call was quicker. The worker inherits the lock, as its output."""
    if (result := try_lock(exchange.result)) is None:
        return False
    try:
        exchange.reset_for_worker()
        os.ftruncate(result, 0)
        with exchange.log.open("ab") as log:
            arguments = ("turn", "work", found.run.id, "--json")
            start_detached(arguments, found.project.root, found.project.env, result, log.fileno())
    finally:
        os.close(result)
    return True


def _raise_worker_error(exchange: Exchange, run: str) -> None:
    try:
        error = json.loads(exchange.result.read_bytes()).get("error")
    except ValueError:
        message = (
            f"Baton's background process for run {run} was killed. Its log is {exchange.log}. "
            f"To go on, run `baton turn next {run}`."
        )
        raise BatonError(Code.SYSTEM_ERROR, message) from None
    if error:
        raise BatonError(Code(error["code"]), error["message"])
