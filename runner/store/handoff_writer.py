"""Write a run's handoff to a state folder, and update it incrementally.

An update appends bytes that run.json does not yet refer to, and then replaces run.json with one
rename. So the folder is a valid handoff at every moment.
"""

import hashlib
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import SEEK_END, BufferedReader
from pathlib import Path

from runner.errors import BatonError, Code
from runner.fs.files import atomic_replace
from runner.fs.untrusted_paths import BLOCK_SIZE, read_blocks
from runner.store.encryption import Cipher, StateKey, encode_document
from runner.store.handoff import SIZE_LIMIT, find_handoffs, read_handoff
from runner.store.manifest import (
    MANIFEST_FILE,
    SECTIONS,
    Manifest,
    Segment,
    WriterInfo,
    all_segments,
)
from runner.store.packs import FolderPack
from runner.store.segments import (
    BUNDLE,
    NEXT_BUNDLE,
    SEGMENT_PATTERN,
    SegmentStream,
    decode,
    encode,
    is_pending_bundle,
)

_MAX_SEGMENT_SIZE = 32 * BLOCK_SIZE
_MAX_EARLIER_WRITERS = 16
_PACK_HEADER_SIZE = 12
_MAX_CHECKSUM_SIZE = 32
_MIN_REUSED_SIZE = 16 * 1024  # smaller bundle segments are rewritten, to keep their number low


class HandoffWriter:
    """Writes one run to one folder. Thread-safe.

    An existing handoff of the same run stays valid until the first update replaces it. One that is
    unreadable, or belongs to another run, is rejected and left unchanged.

    Without `run_folder` it writes the run ref's layout: no logs, sessions or artifacts, and small
    files, because git stores a file again whenever it grows and forges reject large ones.
    """

    def __init__(
        self,
        folder: Path,
        run: str,
        writer: WriterInfo,
        run_folder: Path | None,
        key: StateKey | None,
    ) -> None:
        self._folder, self._run, self._writer, self._key = folder, run, writer, key
        self._run_folder = run_folder
        self._lock = threading.Lock()
        self._pending: list[str] = []
        self._digest = hashlib.sha256()
        self._sequence = 0
        self._history: SegmentStream | None = None
        self._packs: dict[str, FolderPack] = {}
        self._bundle_stamp: tuple[int, ...] | None = None
        self._needs_cleanup = True
        self._previous_writers: list[WriterInfo] = []
        self.left_out: list[str] = []  # sections dropped for their size; the caller warns the user
        self.manifest: Manifest = {
            "run": run,
            "sequence": 0,
            "digest": self._digest.hexdigest(),
            "writer": writer,
            "earlier": [],
            "history": [],
            "bundle": [],
            "artifacts": [],
            "sessions": [],
            "logs": [],
        }

    def set_previous_writers(self, writers: list[WriterInfo]) -> None:
        """Record the jobs that drove the run earlier, newest first, even if this folder is new."""
        self._previous_writers = writers

    def update(
        self, lines: Iterable[str] = (), *, bundle: Path | None, changed: Iterable[Path] = ()
    ) -> None:
        """Update the folder atomically. After a `system_error`, the next call writes this data too.

        `lines` are the new history lines (the whole history on the first call). `bundle` is the
        run's current bundle, if any; it is copied only if it has changed. `changed` lists paths in
        the run's folder that may have been added, changed or removed. The first update scans
        everything, as does listing the run's folder itself.
        """
        with self._lock:
            self._pending += lines
            for path in changed:
                self._mark_changed(path)
            try:
                self._write(self._history or self._start(), bundle)
            except OSError as error:
                self._needs_cleanup = True
                if self._history:
                    with suppress(OSError):
                        self._remove_unused_files()  # free the disk space that this update used
                raise BatonError(
                    Code.SYSTEM_ERROR,
                    f"The handoff in {self._folder} could not be brought up to date: {error}. "
                    "It is whole as of its last update. Free some space, or give another --state.",
                    cause=error,
                ) from error

    def _mark_changed(self, path: Path) -> None:
        parts = path.relative_to(self._run_folder).parts if self._run_folder else ()
        for section, pack in self._packs.items():
            if not parts or parts[0] == section:
                pack.mark("/".join(parts[1:]))

    def _cipher(self) -> Cipher | None:
        return self._key.cipher(self._run) if self._key else None

    def _stream(self, kind: str, closed: Iterable[Segment] = ()) -> SegmentStream:
        hard_limit = _MAX_SEGMENT_SIZE
        soft_limit = hard_limit if self._run_folder else BLOCK_SIZE // 4
        return SegmentStream(self._folder, kind, self._cipher(), soft_limit, hard_limit, closed)

    def _start(self) -> SegmentStream:
        self._folder.mkdir(parents=True, exist_ok=True)
        for kind in ("history", "bundle", *SECTIONS):
            if (self._folder / kind).is_symlink():
                raise OSError(f"{kind} is a symlink")
        if (self._folder / MANIFEST_FILE).exists() or self._folder in find_handoffs([self._folder]):
            self._load_existing()
        else:
            # Write run.json first, so that segments without it always indicate damage.
            self._write_manifest(self.manifest)
        if root := self._run_folder:
            self._packs = {
                name: FolderPack(root / name, self._stream(name), only_grows=name == "logs")
                for name in SECTIONS
            }
        self._history = self._stream("history", self.manifest["history"] if self._sequence else ())
        return self._history

    def _load_existing(self) -> None:
        """Continue the folder's handoff, reusing its history if the pending lines extend it."""
        old = read_handoff(self._folder, self._key)
        if old.run != self._run:
            raise BatonError(
                Code.INVALID_USAGE,
                f"{self._folder} holds the handoff of run {old.run!r}, not {self._run!r}. "
                "Give each run a --state folder of its own.",
            )
        self.manifest = old.manifest
        digest = history_digest(self._pending[: old.sequence])
        if digest.hexdigest() == old.manifest["digest"]:
            self._digest, self._sequence = digest, old.sequence
            del self._pending[: old.sequence]

    def _write(self, history: SegmentStream, bundle: Path | None) -> None:
        digest = history_digest(self._pending, self._digest)
        history = history.extended(_encode_lines(self._pending))
        manifest: Manifest = {
            **self.manifest,
            "sequence": self._sequence + len(self._pending),
            "digest": digest.hexdigest(),
            "writer": self._writer,
            "earlier": self._earlier_writers(),
            "history": history.segments,
        }
        info = bundle and bundle.stat()
        stamp = (info.st_ino, info.st_ctime_ns, info.st_size) if info else ()
        if stamp != self._bundle_stamp:
            manifest["bundle"] = self._copy_bundle(bundle) if bundle else []
            self._needs_cleanup = True
        self._add_packs(manifest)

        self._write_manifest(manifest)
        self.manifest, self._history, self._bundle_stamp = manifest, history, stamp
        self._digest, self._sequence, self._pending = digest, manifest["sequence"], []
        for pack in self._packs.values():
            self._needs_cleanup |= pack.accept()
        if self._needs_cleanup:
            self._remove_unused_files()

    def _add_packs(self, manifest: Manifest) -> None:
        """Add the sections to `manifest`, dropping any that would make the handoff unreadable."""
        required = manifest["history"] + manifest["bundle"]
        space_left = SIZE_LIMIT - sum(each["size"] for each in required)
        for section in SECTIONS:
            manifest[section] = []
            if pack := self._packs.get(section):
                segments = pack.draft().segments
                size = sum(each["size"] for each in segments)
                if size > space_left or pack.has_too_many_files():
                    del self._packs[section]
                    self.left_out.append(section)
                    self._needs_cleanup = True
                else:
                    manifest[section] = segments
                    space_left -= size

    def _earlier_writers(self) -> list[WriterInfo]:
        known = [*self._previous_writers, self.manifest["writer"], *self.manifest["earlier"]]
        jobs = {each["nonce"]: each for each in known if each["pipeline"] or each["artifact"]}
        return [each for each in jobs.values() if each != self._writer][:_MAX_EARLIER_WRITERS]

    def _copy_bundle(self, bundle: Path) -> list[Segment]:
        self._finish_bundle_rename()
        with bundle.open("rb") as source:
            if not self._run_folder:
                return self._bundle_segments(source)
            digest = hashlib.sha256()
            with (self._folder / NEXT_BUNDLE).open("xb") as file:
                for block in encode(read_blocks(source), self._cipher()):
                    digest.update(block)
                    file.write(block)
                return [{"name": BUNDLE, "size": file.tell(), "sha256": digest.hexdigest()}]

    def _bundle_segments(self, bundle: BufferedReader) -> list[Segment]:
        """Split a bundle for the run ref, which keeps old files forever, reusing old segments.

        When a bundle grows, its header and checksum change but the old objects between them do
        not. So the header and the checksum get segments of their own.
        """

        def append(segments: list[Segment], start: int, end: int) -> list[Segment]:
            bundle.seek(start)
            pieces = read_blocks(bundle, end - start)
            return self._stream("bundle", segments).extended(pieces).segments

        while bundle.readline(BLOCK_SIZE) not in (b"\n", b""):
            pass
        header_end, size = bundle.tell() + _PACK_HEADER_SIZE, bundle.seek(0, SEEK_END)
        offset = min(header_end, size)
        segments = append([], 0, offset)
        for segment in self.manifest["bundle"][1:]:
            if segment["size"] < _MIN_REUSED_SIZE or not self._continues_with(bundle, segment):
                break
            segments.append(segment)
            offset = bundle.tell()
        checksum_start = max(offset, size - _MAX_CHECKSUM_SIZE)
        return append(append(segments, offset, checksum_start), checksum_start, size)

    def _continues_with(self, bundle: BufferedReader, segment: Segment) -> bool:
        stored = decode(self._folder, [segment], self._cipher())
        try:
            return all(bundle.read(len(block)) == block for block in stored)
        except (OSError, ValueError):
            return False

    def _finish_bundle_rename(self) -> None:
        if any(is_pending_bundle(self._folder, segment) for segment in self.manifest["bundle"]):
            (self._folder / NEXT_BUNDLE).replace(self._folder / BUNDLE)
        (self._folder / NEXT_BUNDLE).unlink(missing_ok=True)

    def _write_manifest(self, manifest: Manifest) -> None:
        with atomic_replace(self._folder / MANIFEST_FILE, f"{MANIFEST_FILE}.next") as draft:
            draft.write_bytes(encode_document(self._run, manifest, self._key))

    def _remove_unused_files(self) -> None:
        """Remove the segment and bundle files that run.json no longer refers to."""
        self._finish_bundle_rename()
        in_use = {segment["name"] for segment in all_segments(self.manifest)}
        for path in [self._folder / BUNDLE, *self._folder.glob("*/*.seg")]:
            name = path.relative_to(self._folder).as_posix()
            if name not in in_use and (name == BUNDLE or re.fullmatch(SEGMENT_PATTERN, name)):
                path.unlink(missing_ok=True)
        self._needs_cleanup = False


def history_digest(lines: Iterable[str], before: "hashlib._Hash | None" = None) -> "hashlib._Hash":
    digest = before.copy() if before else hashlib.sha256()
    for line in _encode_lines(lines):
        digest.update(line)
    return digest


def _encode_lines(lines: Iterable[str]) -> Iterator[bytes]:
    for line in lines:
        if "\n" in line:
            raise ValueError("A line of history holds a newline.")
        yield line.encode() + b"\n"
