"""What a job does for run records once it has released its run. None of it can fail the job."""

import asyncio
import logging
from contextlib import suppress

from runner.engine.run import Run
from runner.errors import BatonError
from runner.project.project import Project
from runner.project.remote.sources import RunSources
from runner.records.adding import push_record

logger = logging.getLogger(__name__)

PACK_AT = 50  # records that have a ref each
_MISSING_AT_ONCE = 20  # run refs that a job fetches, to write the records that they lack
_SECONDS = 60


async def finish_records(project: Project, run: Run, sources: RunSources, *, has_ref: bool) -> None:
    """A job that writes the run ref has added the run's record with its last write."""
    if not (project.repository and project.has_origin):
        return
    try:
        async with asyncio.timeout(_SECONDS):
            if not has_ref:
                await push_record(project.repository.origin, run, sources.key)
            if sources.added_records >= PACK_AT:
                await _pack(project, sources)
    except (BatonError, TimeoutError) as error:
        why = str(error) or f"It took over {_SECONDS} seconds."
        logger.warning(f"the run records on origin were not updated. {why}")


async def _pack(project: Project, sources: RunSources) -> None:
    from runner.project.read_records import scratch_for
    from runner.records.layout import StoredRecords
    from runner.records.packing import Packing

    with scratch_for(project, is_quick=True) as scratch:
        stored = StoredRecords(scratch)
        await stored.fetch("packing")
        if sum(map(bool, stored.added.values())) >= PACK_AT:  # or another job has just done it
            packing = Packing(stored, sources.key)
            packing.move_added()
            with suppress(BatonError, TimeoutError):  # large run refs must not prevent the packing
                await asyncio.wait_for(packing.add_missing(_MISSING_AT_ONCE), _SECONDS / 3)
            await packing.push()
