"""Read the latest record of each run on origin, in at most four calls to it."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager

from runner.git.scratch import ScratchRepository
from runner.records import run_refs
from runner.records.envelope import NotForThisKey, decode_line
from runner.records.layout import Entry, Extent, StoredRecords
from runner.records.record import RunRecord, Unread
from runner.store.encryption import StateKey

_FEW = 20  # run refs, which are fetched without first asking when they were written
_CLOCK_SKEW = 3600  # between the job that changed a run and the one that wrote its ref


async def read_remote(
    new_scratch: Callable[[], AbstractContextManager[ScratchRepository]],
    key: StateKey | None,
    since: float,
    unread: list[Unread],
    extent: Extent = "all",
) -> AsyncIterator[RunRecord]:
    """Yield the records that were updated at `since` or later, including unfinished runs'."""
    with new_scratch() as scratch:
        stored = StoredRecords(scratch)
        await stored.fetch(extent)
        unread += stored.unread
        to_derive = stored.uncovered()
        if since > 0 and len(to_derive) > _FEW:
            with new_scratch() as other:
                tips = set(to_derive.values())
                recent = await run_refs.written_since(other, tips, since - _CLOCK_SKEW)
            to_derive = {run: tip for run, tip in to_derive.items() if tip in recent}
        async for record in _merged(stored, to_derive, key, since, unread):
            yield record
            await asyncio.sleep(0)  # lets a signal or a timeout take effect


async def _merged(
    stored: StoredRecords,
    to_derive: dict[str, str],
    key: StateKey | None,
    since: float,
    unread: list[Unread],
) -> AsyncIterator[RunRecord]:
    # A pipeline that is run again after `clean` starts a second run with the same id.
    scratch, versions = stored.scratch, defaultdict[tuple[str, float], list[Entry]](list)
    for entry in stored.entries:
        if entry.label["updated"] >= since:
            versions[entry.label["run"], entry.label["started"]].append(entry)

    def stored_records(*, is_last_try: bool) -> Iterator[RunRecord]:
        for run, started in [each for each in versions if is_last_try or each[0] not in to_derive]:
            record, error = _latest(scratch, versions[run, started], key)
            is_damaged = error and not isinstance(error, NotForThisKey)
            if is_damaged and run in stored.tips and not is_last_try:
                to_derive[run] = stored.tips[run]
                continue
            del versions[run, started]
            unread.extend([Unread(run, str(error))] if error else [])
            yield from filter(None, [record])

    for record in stored_records(is_last_try=False):
        yield record
    async for derived, _, _ in run_refs.derive(scratch, to_derive, key, unread):
        entries = versions.pop((derived["run"], derived["started"]), [])
        # The run may have gone on since its ref was listed.
        later = [each for each in entries if each.label["revision"] > derived["revision"]]
        if (record := _latest(scratch, later, key)[0] or derived)["updated"] >= since:
            yield record
    for record in stored_records(is_last_try=True):
        yield record


def _latest(
    scratch: ScratchRepository, entries: list[Entry], key: StateKey | None
) -> tuple[RunRecord | None, ValueError | None]:
    """Return the latest of a run's records that can be read, and what is wrong with a later one."""
    problem, lost = None, -1
    for label, place in sorted(entries, key=lambda each: -each.label["revision"]):
        try:
            record = decode_line(scratch.read(place), key)
        except ValueError as error:
            problem, lost = problem or error, max(lost, label["revision"])
        else:
            return record, problem if lost > label["revision"] else None
    return None, problem
