"""Open a CI run for `open_run`: read it from its run ref or a handoff, and write changes back."""

import logging
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

from runner.engine.run import Run
from runner.errors import BatonError, Code
from runner.project.forge_client import ForgeClient
from runner.project.project import Project
from runner.project.remote import parked, restore, verify
from runner.project.remote.sources import (
    WITHOUT_REF,
    RunSources,
    locked_sources,
    new_writer,
    open_sources,
    resolve_run_id,
    state_key,
)
from runner.project.runs import OpenRun, Purpose, not_found, refuse_from_inside
from runner.store.database import Database
from runner.store.driver_lock import driver_lock
from runner.store.home import RunFolder

logger = logging.getLogger(__name__)


@asynccontextmanager
async def open_remote(
    project: Project,
    name: str,
    local: OpenRun | None,
    purpose: Purpose,
    trial: Callable[[Run], object] | None,
    *,
    quiet: bool,
) -> AsyncIterator[OpenRun]:
    """Yield the run from origin, or `local` if origin lacks it or is behind."""
    key = state_key(project)
    if not (run := await resolve_run_id(project, name, [], key)):
        raise not_found(name)
    async with open_sources(project, run, key) as sources:
        await sources.read_ref()
        if sources.recorded is None or (local and _is_ahead(local, sources)):
            if local is None:
                raise sources.error or not_found(name)
            if sources.error and not quiet:
                logger.warning(f"this is the run as this machine last had it. {sources.error}")
            elif sources.recorded and purpose.writes and not local.is_running:
                command = f"`baton resume {run}`"
                logger.info(f"This machine is ahead of origin, which {command} will update.")
            local.sources = sources
            yield local
            return
        if purpose.writes:
            refuse_from_inside(project, run)
            if trial and sources.is_claimed:
                with sources.trial() as copy:
                    trial(copy)
            await _claim(sources, takeover=purpose is Purpose.CANCEL)
        folder = RunFolder(sources.scratch / run)
        claimed = sources.is_claimed and not sources.claim
        lines = sources.recorded.lines()
        with closing(Database.restore(folder.database, lines, time.time)) as store:
            found = OpenRun(project, folder, store, sources, claimed=claimed)
            if purpose is Purpose.READ_FILES:
                found.folder = await _fetch_files(found, sources, local)
            yield found
            if sources.claim:
                bundle = sources.scratch / "same.bundle"
                kept = bundle if sources.recorded.write_bundle(bundle) else None
                sources.claim.pointers = parked.pointers_of(store.run)
                record = sources.record_refs(store.run)
                await sources.claim.write(store.lines(), bundle=kept, release=True, record=record)
            if local and store.run.root.settled:
                record_end_locally(local.folder, store.lines())


def record_end_locally(folder: RunFolder, lines: list[str]) -> None:
    """Update the local store with a finished history, unless it has events that origin lacks."""
    with suppress(BatonError), driver_lock(folder.lock, folder.id):
        own = restore.local_lines(folder)
        if own and len(own) < len(lines) and lines[: len(own)] == own:
            Database.restore(folder.database, lines, time.time).close()


@asynccontextmanager
async def restore_to_drive(
    project: Project, name: str, handoff: Path | None, push: bool | None
) -> AsyncIterator[OpenRun]:
    """Restore the run into the local store, lock it, and claim its run ref if it has one."""
    key, folders = state_key(project), [handoff] if handoff else []
    if not (run := await resolve_run_id(project, name, folders, key)):
        raise not_found(name)
    folder = project.home.run_folder(run)
    async with locked_sources(project, folder, key) as sources:
        sources.read_handoffs(folders)
        if await sources.ref_exists():
            await (sources.read_ref() if push is False else _claim(sources, takeover=False))
        if sources.error and (sources.handoffs or folder.about()):
            logger.warning(f"going on without the run ref, {WITHOUT_REF}. {sources.error}")
        await _fetch_artifact(project, sources)
        with closing(await _restore(project, name, sources, folder)) as store:
            yield OpenRun(project, folder, store, sources)


async def _restore(project: Project, name: str, sources: RunSources, folder: RunFolder) -> Database:
    choice = sources.choose()
    if choice.winner is None:
        if not folder.about():
            raise sources.error or not_found(name)
        return Database.open(folder.database, time.time)
    candidate = await restore.read_candidate(
        project, sources, choice.winner, folder, trusts_local=True
    )
    # The local history is trusted: it was verified on arrival, or written here (a gate's answer).
    own, known = restore.local_lines(folder), candidate.recorded
    if len(own) > len(known) and candidate.lines[: len(own)] == own:
        known = own
    trusted_facts = verify.TrustedFacts([], [], known)
    return await restore.restore_run(project, sources, choice, candidate, trusted_facts, folder)


def _is_ahead(local: OpenRun, sources: RunSources) -> bool:
    if local.is_running:
        return True
    recorded = sources.recorded.lines() if sources.recorded else []
    return local.run.revision > len(recorded) and local.store.lines()[: len(recorded)] == recorded


async def _claim(sources: RunSources, *, takeover: bool) -> None:
    if obstacle := await sources.claim_ref(new_writer(os.uname().nodename), takeover=takeover):
        message = f"Changing a CI run takes the right to push its run ref. {obstacle}"
        raise BatonError(Code.GIT_FAILED, message)


async def _fetch_artifact(project: Project, sources: RunSources) -> None:
    forge = ForgeClient(project, project.secrets())
    if forge.token:
        await sources.fetch_artifact(forge)


async def _fetch_files(found: OpenRun, sources: RunSources, local: OpenRun | None) -> RunFolder:
    """Fetch the run's commits and any available logs. Return the folder that has the logs."""
    await _fetch_artifact(found.project, sources)
    choice = sources.choose()
    await sources.import_state(choice, found.run, found.folder)
    return local.folder if local and not choice.files else found.folder
