"""The refs that hold records on origin, and a copy of them in a scratch repository."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from runner.engine.run import RUN_ID
from runner.git.scratch import ScratchRepository, Spooled
from runner.records.envelope import LINE_LIMIT, Label, read_label
from runner.records.record import Unread
from runner.store import run_ref
from runner.store.run_ref import ADDED_RECORDS

# `added/` sorts first. So a listing during a packing has a record twice, rather than not at all.
PREFIX = "refs/baton/stats/v1/"
ARCHIVE = f"{PREFIX}archive"  # a chain of commits, each with the RECORDS that one packing moved
INDEX = f"{PREFIX}index"  # one commit, with the last day's RECORDS, and COVERED
RECORDS, COVERED = "records.jsonl", "covered.txt"
FILE_LIMIT = 256 * 1024**2
TIP_LENGTH = 16  # of each line of COVERED

# All records, those of the last day, or those and what it takes to add to the archive.
Extent = Literal["all", "recent", "packing"]


class Entry(NamedTuple):
    """A record that has not been decrypted or checked yet."""

    label: Label
    place: Spooled


class StoredRecords:
    """What origin had at one moment. `fetch` makes at most two calls to it."""

    def __init__(self, scratch: ScratchRepository) -> None:
        self.scratch = scratch
        self.tips: dict[str, str] = {}  # of the run refs, by run
        self.refs: dict[str, str] = {}  # under PREFIX
        self.added: dict[str, Entry | None] = {}  # by ref; None if it holds no record
        self.packed: list[Entry] = []
        self.indexed: set[str] = set()  # the shortened tips that the index has as covered
        self.unread: list[Unread] = []

    async def fetch(self, extent: Extent) -> None:
        listing = await self.scratch.origin.ls_remote(f"{run_ref.PREFIX}*", f"{PREFIX}*")
        named = ((ref.removeprefix(run_ref.PREFIX), tip) for ref, tip in listing.items())
        self.tips = {run: tip for run, tip in named if RUN_ID.fullmatch(run)}
        # Only a glob may match nothing, as it does if a packing comes in between.
        wanted = (ADDED_RECORDS, INDEX) if extent == "recent" else (PREFIX,)
        if not any(ref.startswith(wanted) for ref in listing):
            return
        depth = () if extent == "all" else ("--depth=1",)
        await self.scratch.fetch((f"+{each}*:{each}*" for each in wanted), *depth)
        self.refs = await self.scratch.refs()
        await self._load_added()
        await (self._load_archive() if extent == "all" else self._load_index())

    @property
    def entries(self) -> list[Entry]:
        return [*self.packed, *filter(None, self.added.values())]

    def covered(self) -> set[str]:
        """Return the shortened tips that have a record."""
        return self.indexed | {entry.label["tip"][:TIP_LENGTH] for entry in self.entries}

    def uncovered(self) -> dict[str, str]:
        """Return the tips that have no record, by run."""
        covered = self.covered()
        return {run: tip for run, tip in self.tips.items() if tip[:TIP_LENGTH] not in covered}

    async def _load_added(self) -> None:
        refs = {ref: tip for ref, tip in self.refs.items() if ref.startswith(ADDED_RECORDS)}
        places = await self.scratch.load(refs.values(), "commit", LINE_LIMIT)
        for ref, commit in refs.items():
            self.added[ref] = None
            if place := places.get(commit):
                line = self.scratch.read(place).removesuffix(b"\n").rpartition(b"\n")[2] + b"\n"
                if label := read_label(line):
                    last = Spooled(place.start + place.size - len(line), len(line))
                    self.added[ref] = Entry(label, last)
            if not self.added[ref]:
                self._skip(ref, f"it is damaged, or over the limit of {LINE_LIMIT >> 20} MiB")

    async def _load_archive(self) -> None:
        if ARCHIVE in self.refs:
            done = await self.scratch.git.attempt("rev-list", self.refs[ARCHIVE])
            commits = done.stdout.decode().split() or [self.refs[ARCHIVE]]
            await self._load_files(ARCHIVE, [f"{commit}:{RECORDS}" for commit in commits])

    async def _load_index(self) -> None:
        if commit := self.refs.get(INDEX):
            places = await self._load_files(INDEX, [f"{commit}:{RECORDS}"], f"{commit}:{COVERED}")
            if place := places.get(f"{commit}:{COVERED}"):
                lines = self.scratch.lines(place, LINE_LIMIT)
                self.indexed = {line[:TIP_LENGTH].decode(errors="replace") for _, line in lines}

    async def _load_files(self, ref: str, files: list[str], *others: str) -> dict[str, Spooled]:
        places = await self.scratch.load([*files, *others], "blob", FILE_LIMIT)
        for name in files:
            where = f"{ref} at {name[:12]}"
            if name in places:
                self.packed += self._entries_in(places[name], where)
            else:
                self._skip(where, f"it is damaged, or over the limit of {FILE_LIMIT >> 20} MiB")
        return places

    def _entries_in(self, file: Spooled, where: str) -> Iterator[Entry]:
        damaged = 0
        for place, line in self.scratch.lines(file, LINE_LIMIT):
            if label := read_label(line):
                yield Entry(label, place)
            else:
                damaged += 1
        if damaged:
            self._skip(where, f"{damaged:,} of its lines are damaged or too long")

    def _skip(self, name: str, why: str) -> None:
        self.unread.append(Unread(ascii(name[:200])[1:-1], why))
