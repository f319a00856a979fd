"""Derive the records of run refs that have none, with one fetch for any number of them."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from runner.engine import history
from runner.errors import BatonError
from runner.fs.temporary import TemporaryFolder
from runner.git.client import encode_items
from runner.git.scratch import ScratchRepository, Spooled
from runner.records.build import record_of
from runner.records.record import RunRecord, Unread
from runner.store.encryption import DOCUMENT_LIMIT, StateKey, parse_document
from runner.store.handoff import SIZE_LIMIT, Handoff
from runner.store.manifest import MANIFEST_FILE, Manifest, load_document
from runner.store.run_ref import CLAIM_FILE
from runner.store.segments import SEGMENT_PATTERN

_AT_ONCE = 200  # runs for each start of git
_SEGMENT_LIMIT = 512 * 1024**2


class Derived(NamedTuple):
    record: RunRecord
    tip: str
    is_encrypted: bool


async def written_since(scratch: ScratchRepository, tips: set[str], since: float) -> set[str]:
    """Return the tips that were written at `since` or later. `scratch` is of no use afterwards."""
    # An origin that cannot filter sends the files too.
    await scratch.fetch(tips, "--depth=1", "--filter=tree:0")
    options = ("--no-walk=unsorted", "--timestamp", "--stdin")
    listing = await scratch.git.text("rev-list", *options, stdin=encode_items(tips, "\n"))
    rows = (line.split() for line in listing.split("\n") if line)
    return tips - {commit for at, commit in rows if int(at) < since}


async def derive(
    scratch: ScratchRepository, tips: Mapping[str, str], key: StateKey | None, unread: list[Unread]
) -> AsyncIterator[Derived]:
    """Yield the record of each of these run refs. A ref that only has a claim has none."""
    if not tips:
        return
    await scratch.fetch(set(tips.values()), "--depth=1")
    runs = list(tips)
    for start in range(0, len(runs), _AT_ONCE):
        some = {run: tips[run] for run in runs[start : start + _AT_ONCE]}
        names = (f"{tip}:{name}" for tip in some.values() for name in (MANIFEST_FILE, CLAIM_FILE))
        files = await scratch.load(names, "blob", DOCUMENT_LIMIT)
        states = list(_states(scratch, some, files, key, unread))
        names = (f"{s.tip}:{each['name']}" for s in states for each in s.manifest["history"])
        files |= await scratch.load(names, "blob", _SEGMENT_LIMIT)
        for state in states:
            try:
                with TemporaryFolder(scratch.folder) as folder:
                    record = _record(scratch, state, files, folder)
            except BatonError as error:
                unread.append(Unread(state.manifest["run"], error.message))
            else:
                yield Derived(record, state.tip, bool(state.key))
            await asyncio.sleep(0)  # lets a signal or a timeout take effect


class _State(NamedTuple):
    manifest: Manifest  # with its history alone
    tip: str
    key: StateKey | None


def _states(
    scratch: ScratchRepository,
    tips: Mapping[str, str],
    files: Mapping[str, Spooled],
    key: StateKey | None,
    unread: list[Unread],
) -> Iterator[_State]:
    for run, tip in tips.items():
        if not (place := files.get(f"{tip}:{MANIFEST_FILE}")):
            continue
        try:
            data = scratch.read(place)
            own = key if "sealed" in parse_document(data) else None  # it may be from before the key
            manifest = load_document(Manifest, data, own)
            if manifest["run"] != run:
                raise ValueError("it holds another run")
            if not all(re.fullmatch(SEGMENT_PATTERN, s["name"]) for s in manifest["history"]):
                raise ValueError("its index is damaged")
        except ValueError as error:
            unread.append(Unread(run, f"its run ref cannot be read: {error}"))
            continue
        manifest |= {"bundle": [], "artifacts": [], "sessions": [], "logs": []}
        yield _State(manifest, tip, own)


def _record(
    scratch: ScratchRepository, state: _State, files: Mapping[str, Spooled], folder: Path
) -> RunRecord:
    manifest, tip, key = state
    for name in (segment["name"] for segment in manifest["history"]):
        with suppress(KeyError):  # `verify` says what is missing
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(scratch.read(files[f"{tip}:{name}"]))
    handoff = Handoff(folder, manifest, key, "its run ref")
    handoff.verify(SIZE_LIMIT)
    run = history.load(handoff.lines())
    with history.unreadable_if_damaged():
        if run.id != manifest["run"]:
            raise ValueError("it is another run's")
        is_taken = f"{tip}:{CLAIM_FILE}" in files or "reserved" in manifest["writer"]
        return record_of(run, driver_at_work=is_taken)
