"""Read, create and change a run in its run ref, without driving it."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from runner.ci.roles.role_job import RoleJob
from runner.ci.roles.thread_index import index_ref, remove_if_finished
from runner.ci.triggers.trusted import repository_of
from runner.engine import history, reports
from runner.engine.events import LostJob
from runner.engine.once import record_lost_job
from runner.engine.run import Run
from runner.errors import BatonError, Code
from runner.fs.temporary import TemporaryFolder
from runner.project.forge_client import thread_of
from runner.project.project import Project
from runner.project.remote.parked import pointers_of
from runner.project.remote.sources import open_sources, state_key
from runner.records.adding import record_refs
from runner.store.database import Store
from runner.store.manifest import Reservation, WriterInfo
from runner.store.ref_tree import empty_commit
from runner.store.run_ref import RefMoved, RunRef, Tip


class RecordedRun(NamedTuple):
    run: Run
    writer: WriterInfo  # the job that last wrote the run ref


class RunEdit(NamedTuple):
    store: Store
    writer: WriterInfo  # this job; it has the reservation if that is still in force


async def read_recorded(project: Project, name: str) -> RecordedRun | None:
    async with open_sources(project, name, state_key(project)) as sources:
        await sources.read_ref()
        if sources.error:
            raise sources.error
        state = sources.recorded
        return RecordedRun(history.load(state.lines()), state.writer) if state else None


async def create_recorded(role: RoleJob, run: Run) -> None:
    """Write a new run's ref and the refs that list it in one push, unless another job just has."""
    project, repository = role.project, repository_of(role.project)
    lines = [history.encode(run.header), history.encode(run.end_operation("start"))]
    others = {}
    if thread := thread_of(run):
        others[index_ref(thread, run.id)] = await empty_commit(repository.git, "Baton run")
    with TemporaryFolder(project.home.root) as scratch:
        ref = RunRef(repository.origin, run.id, scratch, key := state_key(project))
        record = record_refs(repository.git, run, key) if run.root.settled else None
        missing = Tip(None, {}, None)
        tree = await ref.tree_writer(missing, role.writer() | {"role": "pin"})
        tree.add(lines)
        try:
            await ref.swap(
                missing, await tree.entries(None), None, others, pointers_of(run), record
            )
        except RefMoved as moved:
            if not moved.tip.entries:
                raise


@asynccontextmanager
async def editing(role: RoleJob, name: str, *, takeover: bool) -> AsyncIterator[RunEdit]:
    """Claim the run, yield it, and write it back. A reserved run's history must not be changed."""
    writer = role.writer()
    async with open_sources(role.project, name, state_key(role.project)) as sources:
        obstacle = await sources.claim_ref(writer, takeover=takeover, even_if_reserved=True)
        state, claim = sources.recorded, sources.claim
        if not (state and claim):
            raise BatonError(Code.GIT_FAILED, obstacle or f"Origin has no run ref of {name}.")
        lines = state.lines()
        store = Store(history.load(lines), time.time)
        store.listeners.append(lambda event: lines.append(history.encode(event)))
        if reservation := state.writer.get("reserved"):
            if await sources.is_reserved(role.forge):
                writer["reserved"] = reservation
            else:
                record_lost_work(store, reservation)
        yield RunEdit(store, writer)
        if store.run.draining and "reserved" not in writer:  # their job has lost the claim
            with store.change("take over", clock_ran=False) as run:
                reports.abandon_draining(run)
        bundle = sources.scratch / "same.bundle"
        claim.set_previous_writers([state.writer, *state.manifest["earlier"]])
        claim.pointers = pointers_of(store.run)
        kept = bundle if state.write_bundle(bundle) else None
        await claim.write(lines, bundle=kept, release=True, record=sources.record_refs(store.run))
    await remove_if_finished(repository_of(role.project), store.run)


def end_reservation(edit: RunEdit) -> str | None:
    """Take the run from the pipeline that has it. Return that pipeline, to be cancelled."""
    if reservation := edit.writer.pop("reserved", None):
        record_lost_work(edit.store, reservation)
    return reservation["pipeline"] if reservation else None


def record_lost_work(store: Store, reservation: Reservation) -> None:
    """Record that work jobs may have run `once` steps that this history lacks."""
    pipeline = reservation["pipeline"]
    why = f"Pipeline {pipeline} had the run, and what its work jobs did is missing"
    with store.change("lost jobs", clock_ran=False) as run:
        lost = LostJob(id=f"{pipeline} {reservation['since']}", why=why)
        record_lost_job(run, [run.root], lost)
