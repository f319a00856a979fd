"""Find, verify and read handoffs: the state folders that pass a run from one CI job to the next."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from runner.errors import BatonError, Code
from runner.fs.temporary import TemporaryFolder
from runner.fs.untrusted_paths import create_parents
from runner.store import packs
from runner.store.encryption import StateKey, parse_document
from runner.store.manifest import (
    MANIFEST_FILE,
    SECTIONS,
    Manifest,
    Section,
    Segment,
    all_segments,
    load_document,
    read_document,
    unreadable_error,
)
from runner.store.segments import BlockReader, decode

SIZE_LIMIT = 10 * 1024**3
HISTORY_LIMIT = 2 * 1024**3
LINE_LIMIT = 256 * 1024**2
SEQUENCE_LIMIT = 20_000_000


class Handoff:
    """A verified handoff. It reads its folder lazily, so use it before a writer changes that."""

    def __init__(self, folder: Path, manifest: Manifest, key: StateKey | None, source: str) -> None:
        self.folder = folder
        self.manifest = manifest
        self.source = source  # for messages
        self.run = manifest["run"]
        self.sequence = manifest["sequence"]
        self.writer = manifest["writer"]
        self._key = key
        self._digests = {self.sequence: manifest["digest"]}

    def lines(self, start: int = 0) -> list[str]:
        """Return the history's lines, from index `start`."""
        with _as_unreadable(self.source):
            lines = [line[:-1].decode() for line in islice(self._lines(), start, None)]
        return lines[: max(self.sequence - start, 0)]

    def extends(self, other: "Handoff") -> bool:
        """Return whether this history starts with, or equals, the history of `other`."""
        if self.run != other.run or self.sequence < other.sequence:
            return False
        return self._digest(other.sequence) == other.manifest["digest"]

    def until(self, sequence: int) -> "Handoff":
        """Return a view of this handoff with only the first `sequence` lines of history."""
        digest = self._digest(sequence)
        truncated: Manifest = {**self.manifest, "sequence": sequence, "digest": digest}
        return Handoff(self.folder, truncated, self._key, self.source)

    def write_bundle(self, target: Path) -> bool:
        """Write the git bundle to `target`. Return False if the handoff has none."""
        if not self.manifest["bundle"]:
            return False
        with self._as_write_error(target), target.open("wb") as file:
            file.writelines(self._stream(self.manifest["bundle"]))
        return True

    def unpack(self, run_folder: Path, sections: Iterable[Section] = SECTIONS) -> None:
        """Extract logs, sessions and artifacts into a run's folder, overwriting existing files."""
        for section in sections:
            with _as_unreadable(self.source), self._as_write_error(run_folder / section):
                (run_folder / section).mkdir(parents=True, exist_ok=True)
                with TemporaryFolder(run_folder) as staging:
                    for path in packs.replay(self._stream(self.manifest[section]), staging):
                        (staging / path).replace(create_parents(run_folder / section, path))

    def verify(self, limit: int) -> None:
        """Check every size limit, digest and file record. Raises `run_unreadable`."""
        manifest = self.manifest
        with _as_unreadable(self.source):
            _check_size(all_segments(manifest), limit, "it")
            _check_size(manifest["history"], HISTORY_LIMIT, "its history")
            if not 0 <= self.sequence <= SEQUENCE_LIMIT:
                raise ValueError(f"its history is over the limit of {SEQUENCE_LIMIT:,} lines")
            shard = self.sequence and self.writer.get("shard")  # a new handoff has no history yet
            if shard and not (
                1 <= shard["index"] <= shard["count"] and 0 <= shard["since"] <= self.sequence
            ):
                raise ValueError("its shard's numbers are impossible")
            count, digest = 0, hashlib.sha256()
            for line in islice(self._lines(), self.sequence + 1):
                count += 1
                digest.update(line)
                line.decode()
            if (count, digest.hexdigest()) != (self.sequence, manifest["digest"]):
                raise ValueError(f"its history is not the one that {MANIFEST_FILE} describes")
            for _ in self._stream(manifest["bundle"]):
                pass
            for section in SECTIONS:
                packs.replay(self._stream(manifest[section]), None)

    def _digest(self, sequence: int) -> str:
        if sequence not in self._digests:
            digest = hashlib.sha256()
            with _as_unreadable(self.source):
                for line in islice(self._lines(), sequence):
                    digest.update(line)
            self._digests[sequence] = digest.hexdigest()
        return self._digests[sequence]

    def _lines(self) -> Iterator[bytes]:
        reader = BlockReader(self._stream(self.manifest["history"]))
        return iter(lambda: reader.line(LINE_LIMIT), b"")

    def _stream(self, segments: list[Segment]) -> Iterator[bytes]:
        cipher = self._key.cipher(self.run) if self._key else None
        with _as_unreadable(self.source):
            yield from decode(self.folder, segments, cipher)

    @contextmanager
    def _as_write_error(self, target: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"The run in {self.source} could not be copied to {target}: {error}."
            raise BatonError(Code.SYSTEM_ERROR, message, cause=error) from error


@contextmanager
def _as_unreadable(source: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, RecursionError) as error:
        raise unreadable_error(source, error) from error


def _check_size(segments: list[Segment], limit: int, what: str) -> None:
    if len({segment["name"] for segment in segments}) < len(segments):
        raise ValueError(f"{what} names a file twice")
    if sum(abs(segment["size"]) for segment in segments) > limit:
        raise ValueError(f"{what} is over the limit of {limit:,} bytes")


def read_handoff(
    folder: Path, key: StateKey | None, *, limit: int = SIZE_LIMIT, source: str | None = None
) -> Handoff:
    """Read a handoff and verify all of it, or raise `run_unreadable`."""
    source = source or str(folder)
    with _as_unreadable(source):
        manifest = load_document(Manifest, read_document(folder / MANIFEST_FILE), key)
    handoff = Handoff(folder, manifest, key, source)
    handoff.verify(limit)
    return handoff


def find_handoffs(folders: Iterable[Path], run: str | None = None) -> list[Path]:
    """Return the handoff folders under `folders`, even damaged ones, except other runs'."""
    found: dict[Path, Path] = {}
    for root in folders:
        for name, children, files in os.walk(root):
            children[:] = sorted(set(children) - {".git"})
            folder = Path(name)
            if (MANIFEST_FILE in files or "history" in children) and _is_handoff_of(folder, run):
                found.setdefault(folder.resolve(), folder)
    return list(found.values())


def _is_handoff_of(folder: Path, run: str | None) -> bool:
    try:
        document = parse_document(read_document(folder / MANIFEST_FILE))
    except (OSError, ValueError):
        document = {}
    if "format" in document and isinstance(document.get("run"), str):
        return run in (None, document["run"])
    # Skipping a damaged handoff would restart its run. But ignore another tool's run.json.
    return document.keys() == {"format"} or any(folder.glob("history/*-*.seg"))
