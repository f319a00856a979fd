"""Look at the listed runs, and go on with those that can."""

import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from providers.job import Thread
from runner.ci.reporting import Reporter
from runner.ci.roles.recorded import record_lost_work
from runner.ci.roles.role_job import RoleJob
from runner.ci.roles.step_branches import remove_delivered_branches
from runner.ci.roles.thread_index import remove_if_finished
from runner.ci.triggers.trusted import repository_of
from runner.ci.waking import rules
from runner.ci.waking.ending import close_listing
from runner.engine import history
from runner.engine.messages import Watched
from runner.engine.node import Node
from runner.engine.run import Run
from runner.engine.teardown import is_tearing_down
from runner.errors import BatonError
from runner.fs.temporary import TemporaryFolder
from runner.git.remote import FetchedRef, Origin
from runner.project.remote import parked
from runner.project.remote.parked import RunSnapshot
from runner.project.remote.sources import state_key
from runner.records.adding import record_refs
from runner.store import claim
from runner.store.database import Store
from runner.store.manifest import WriterInfo
from runner.store.run_ref import RecordRefs, RefMoved
from runner.views.log_handler import annotation
from runner.views.phrases import count

logger = logging.getLogger(__name__)

_TRIES = 3  # while other jobs write to the run ref


def is_generated(run: Run) -> bool:
    return run.header["origin"].get("generated", False)


def nothing_woken(listed: int) -> str:
    how_many = f"{count(listed, 'run')} cannot go on yet" if listed else "none is parked"
    return f"No run was woken: {how_many}."


@dataclass
class Waker:
    """Starts a pipeline for a generated run. It gives any other to `drive`, if that is set."""

    role: RoleJob
    drive: Callable[[Run], Awaitable[None]] | None = None
    workflow: str | None = None  # look only at its runs
    is_recheck: bool = False  # this job has just released the run, and is done with it
    moved: list[Run] = field(default_factory=list)  # the runs that it has woken or ended
    errors: list[BatonError] = field(default_factory=list)
    _to_drive: list[str] = field(default_factory=list)

    @property
    def _origin(self) -> Origin:
        return repository_of(self.role.project).origin

    async def wake(self, thread: Thread | None = None, run: str = "") -> int:
        """Look at a thread's runs, at one run, or else at all. Return how many are listed."""
        listed = await parked.listed_runs(self._origin, thread, run)
        tips = await parked.fetch_runs(self._origin, listed)
        for name, pointers in listed.items():
            if name in tips:
                await self._visit(name, tips[name], may_drive=False)
            else:  # `baton clean` has removed it
                await parked.unlist(self._origin, pointers)
        deadline = self.role.config.deadline
        while self._to_drive:  # last, since it takes long
            if deadline and time.monotonic() >= deadline:
                logger.info(f"--max-duration is up. The next wake takes {self._to_drive[0]}.")
                break
            await self._visit(self._to_drive.pop(0), None, may_drive=True)
        return len(listed)

    def raise_errors(self) -> None:
        for each in self.errors[1:]:
            logger.error(each.message)
        if self.errors:
            raise self.errors[0]

    async def _visit(self, name: str, tip: FetchedRef | None, *, may_drive: bool) -> None:
        try:
            for _ in range(_TRIES):
                tip = tip or (await parked.fetch_runs(self._origin, [name])).get(name)
                with TemporaryFolder(self.role.project.home.root) as scratch, suppress(RefMoved):
                    if tip and (seen := await self._read(name, tip, scratch)):
                        await self._act(seen, scratch, may_drive=may_drive)
                    return
                tip = None
        except BatonError as error:
            message = f"Run {name} could not be woken. {error.message}"
            self.errors.append(BatonError(error.code, message))

    async def _read(self, name: str, tip: FetchedRef, scratch: Path) -> RunSnapshot | None:
        key = state_key(self.role.project)
        try:
            seen = await parked.read_snapshot(self._origin, name, tip, scratch, key)
        except BatonError as error:  # it may have another pipeline's state key, or a newer format
            logger.warning(f"run {name} is left as it is. {error.message}", extra=annotation())
            return None
        is_wanted = seen and self.workflow in (None, seen.run.definitions.name)
        return seen if seen and is_wanted and (self.drive or is_generated(seen.run)) else None

    async def _act(self, seen: RunSnapshot, scratch: Path, *, may_drive: bool) -> None:
        run, notes = seen.run, dict[Node, str]()
        move = await self._decide(seen, notes)
        logger.debug("run %s: %s", run.id, move)
        if move == "leave":
            await self._update_notes(seen, notes, scratch)
            return
        if move == "wake" and not (may_drive or is_generated(run)):
            self._to_drive.append(run.id)
            return
        if move == "wake":
            await self._pass_on(seen, scratch)
        else:
            await self._end(seen, move, scratch)
        self.moved.append(run)

    async def _decide(self, seen: RunSnapshot, notes: dict[Node, str]) -> rules.Move:
        """Return what to do with the run, and put any wait's new note in `notes`."""
        run, last, holder, now = seen.run, seen.state.writer, seen.tip.holder, time.time()
        if (self.is_recheck and not rules.may_recheck(last)) or await self._is_busy(seen):
            return "leave"
        driver = "" if is_generated(run) else self.role.job.identity
        is_due = not self.is_recheck and rules.is_abandoned(run, last, holder, driver)
        is_due = is_due or await self._can_go_on(run, now, notes)
        pipelines = rules.pipelines_in_charge(run, last, holder) if is_due else []
        was_cancelled = any([await self._was_cancelled(each) for each in pipelines])
        return rules.next_move(run, last, now, is_due=is_due, was_cancelled=was_cancelled)

    async def _can_go_on(self, run: Run, now: float, notes: dict[Node, str]) -> bool:
        from runner.waiting import look

        role = self.role
        for node in run.parked:
            probe = await look.probe(role.forge, role.project, role.masker, run, node, now)
            if probe.can_go_on:
                return True
            if probe.note is not None:
                notes[node] = probe.note
        return False

    async def _update_notes(self, seen: RunSnapshot, notes: dict[Node, str], scratch: Path) -> None:
        if not notes or seen.tip.holder or self.is_recheck:
            return
        store, added = _recording(seen.run)
        with store.change("note", clock_ran=False) as run:
            for node, note in notes.items():
                watched = Watched(**(node.watched or {}))
                watched.pop("note", None)
                run.update(node, watched={**watched, "note": note} if note else watched)
        await _rewrite(seen, rules.unsigned(seen.state.writer), added, scratch, self._record(run))
        await self._reporter(store).update_comment(driver_at_work=False)

    async def _is_busy(self, seen: RunSnapshot) -> bool:
        """Whether another job has the run, or is about to. If the forge cannot say, time does."""
        run, last, holder = seen.run, seen.state.writer, seen.tip.holder
        own, now = self.role.job.pipeline or "", time.time()
        is_recent = now < seen.written + claim.ClaimTimings().give_up
        if holder and holder["pipeline"] in ("", own) and is_recent:
            return True
        for pipeline in rules.pipelines_in_charge(run, last, holder):
            if pipeline == own:  # this job may just have started a pipeline for the run
                is_busy = is_generated(run) and last["pipeline"] == own and not self.is_recheck
            elif (is_running := await self._is_running(pipeline)) is None:
                is_busy = is_recent or ("reserved" in last and now < last["reserved"]["until"])
            else:
                is_busy = is_running
            if is_busy:
                return True
        return False

    async def _is_running(self, pipeline: str) -> bool | None:
        try:
            if self.role.forge.token:
                return await self.role.forge.call(lambda api: api.triggers.is_running(pipeline))
        except BatonError as error:
            logger.warning(f"cannot tell whether pipeline {pipeline} has ended. {error.message}")
        return None

    async def _was_cancelled(self, pipeline: str) -> bool:
        forge = self.role.forge
        if not forge.token or pipeline == self.role.job.pipeline:
            return False
        return await forge.call(lambda api: api.triggers.was_cancelled(pipeline))

    async def _pass_on(self, seen: RunSnapshot, scratch: Path) -> None:
        """Mark the run first, so that of several wakes at once only one starts a pipeline."""
        run, own, drives = seen.run, self.role.job.pipeline or "", not is_generated(seen.run)
        last, now = seen.state.writer, time.time()
        mark = rules.marked(last, own, now, is_recheck=self.is_recheck, drives=drives)
        seen = await _rewrite(seen, mark, [], scratch)
        if drives:
            assert self.drive
            await self.drive(run)
        elif pipeline := await self.role.start_pipeline(run):
            with suppress(BatonError):  # the pipeline may have claimed the run already
                await _rewrite(seen, rules.handed_to(mark, pipeline), [], scratch)

    async def _end(self, seen: RunSnapshot, move: rules.Move, scratch: Path) -> None:
        run, last, (store, added) = seen.run, seen.state.writer, _recording(seen.run)
        if move != "close" or seen.tip.holder or "reserved" in last:
            if move != "close":
                if reservation := last.get("reserved"):
                    record_lost_work(store, reservation)
                with store.change("stuck", clock_ran=False):
                    rules.stop(run, move)
            await _rewrite(seen, self.role.writer(), added, scratch, self._record(run))
        if is_tearing_down(run):
            await self._begin_teardown(store)
            return
        why = run.root.failure["message"] if run.root.failure else ""
        logger.info(f"Run {run.id} has ended: {run.root.status}. {why}")
        await self._reporter(store).update_comment(driver_at_work=False)
        if is_generated(run):
            await remove_if_finished(repository_of(self.role.project), run)
            await remove_delivered_branches(self.role, run)
        await close_listing(self.role, run)

    async def _begin_teardown(self, store: Store) -> None:
        logger.info(f"Run {store.run.id} has stopped, and its `finally` is left.")
        if is_generated(store.run):
            await self.role.start_pipeline(store.run)
            await self._reporter(store).update_comment(driver_at_work=True)
        else:
            self._to_drive.append(store.run.id)

    def _record(self, run: Run) -> RecordRefs | None:
        return record_refs(self._origin.git, run, state_key(self.role.project))

    def _reporter(self, store: Store) -> Reporter:
        role = self.role
        if is_generated(store.run):
            return replace(role, job=role.job._replace(role="commands")).reporter(store)
        return Reporter(store, role.job, role.config, role.forge, role.masker)


async def recheck(role: RoleJob, run: Run) -> None:
    """Look once more after releasing a generated run: a wake leaves alone one that a job has."""
    if not run.parked or run.root.settled:
        return
    waker = Waker(role, is_recheck=True)
    try:
        await waker.wake(run=run.id)
        waker.raise_errors()
    except BatonError as error:
        logger.warning(f"the run is left for the next wake. {error.message}")


def _recording(run: Run) -> tuple[Store, list[str]]:
    """Return a store for the run, and the list that gets the history lines of its changes."""
    store, added = Store(run, time.time), list[str]()
    store.listeners.append(lambda event: added.append(history.encode(event)))
    return store, added


async def _rewrite(
    seen: RunSnapshot,
    writer: WriterInfo,
    added: list[str],
    scratch: Path,
    record: RecordRefs | None = None,
) -> RunSnapshot:
    """Write the run ref with no claim on it. Raise RefMoved if it has changed since it was read."""
    state, bundle = seen.state, scratch / "same.bundle"
    tree = await seen.ref.tree_writer(seen.tip, writer)
    tree.writer.set_previous_writers([state.writer, *state.manifest["earlier"]])
    tree.add([*state.lines(), *added])
    entries = await tree.entries(bundle if state.write_bundle(bundle) else None)
    return seen._replace(tip=await seen.ref.swap(seen.tip, entries, None, record=record))
