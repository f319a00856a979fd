"""See that `clean --remote` leaves a record of each run, and pack origin's records."""

import logging
from contextlib import suppress

from runner.engine.run import Run
from runner.errors import BatonError
from runner.project.project import Project
from runner.project.read_records import scratch_for
from runner.project.remote.sources import state_key
from runner.records.adding import push_record
from runner.records.envelope import NotForThisKey, decode_line
from runner.records.layout import TIP_LENGTH, StoredRecords
from runner.records.packing import Packing

logger = logging.getLogger(__name__)


class RecordKeeper:
    def __init__(self, project: Project) -> None:
        self._project, self._key = project, state_key(project)
        self._covered: set[str] = set()

    async def load(self) -> None:
        """Learn which run refs have a record, so that `keep` need not write theirs again."""
        with scratch_for(self._project) as scratch:
            stored = StoredRecords(scratch)
            await stored.fetch("recent")
            self._covered = stored.covered()
            for label, place in stored.entries:
                try:
                    with suppress(NotForThisKey):
                        decode_line(scratch.read(place), self._key)
                except ValueError:
                    self._covered.discard(label["tip"][:TIP_LENGTH])

    async def keep(self, run: Run, tip: str, *, force: bool) -> None:
        """Write the run's record if it is missing. Raises if that fails, so that its ref stays."""
        assert self._project.repository
        if tip[:TIP_LENGTH] in self._covered:
            return
        try:
            await push_record(self._project.repository.origin, run, self._key, tip)
        except BatonError as error:
            if not force:
                raise
            logger.warning(f"run {run.id} leaves no record. {error.message}")

    async def tidy(self, *, is_thorough: bool) -> None:
        """Pack the records. If `is_thorough`, also write those that the remaining runs lack."""
        try:
            while True:
                with scratch_for(self._project) as scratch:
                    stored = StoredRecords(scratch)
                    await stored.fetch("packing")
                    packing = Packing(stored, self._key)
                    packing.move_added()
                    if is_thorough and not packing.is_full:
                        await packing.add_missing(None)
                    if not (await packing.push() and packing.is_full):
                        return
        except BatonError as error:
            logger.warning(f"the run records on origin were not packed. {error.message}")
