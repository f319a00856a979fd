"""Keeping a state folder up to date.

An update only adds bytes that run.json does not yet count, and then replaces run.json in one
rename. So the folder is a whole handoff at every moment.
"""

import hashlib
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from runner.errors import BatonError, Code
from runner.fs.atomic import replacing
from runner.fs.untrusted_paths import BLOCK, blocks
from runner.store.bundle_segments import bundle_segments
from runner.store.encryption import Cipher, StateKey, wrap
from runner.store.handoff import SIZE_LIMIT, find_handoffs, read_handoff
from runner.store.manifest import (
    BUNDLE,
    INDEX,
    NEXT_BUNDLE,
    SECTIONS,
    Manifest,
    Segment,
    Writer,
    segments_of,
)
from runner.store.packs import Pack
from runner.store.segments import NAME, Stream, decode, encode, next_bundle_is

_SEGMENT = 32 * BLOCK
_EARLIER = 16


class HandoffWriter:
    """Writes one run to one folder. Any thread may call it.

    A handoff of the same run that is already there stays whole until the first update replaces
    it. Another run's, or one that cannot be read, is refused and left alone.

    With no `run_folder` it writes the run ref's form: no logs, sessions or artifacts, and small
    files, since git stores a file again whenever it grows and forges refuse large ones.
    """

    def __init__(
        self, folder: Path, run: str, writer: Writer, run_folder: Path | None, key: StateKey | None
    ) -> None:
        self._folder, self._run, self._writer, self._key = folder, run, writer, key
        self._run_folder = run_folder
        self._lock = threading.Lock()
        self._pending: list[str] = []
        self._digest = hashlib.sha256()
        self._sequence = 0
        self._history: Stream | None = None
        self._packs: dict[str, Pack] = {}
        self._bundle_seen: tuple[int, ...] | None = None
        self._untidy = True
        self._forerunners: list[Writer] = []
        self.left_out: list[str] = []  # sections that outgrew the limits: tell the user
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

    def come_after(self, writers: list[Writer]) -> None:
        """Name the jobs that had the run before, the latest first, whatever this folder held."""
        self._forerunners = writers

    def update(
        self, lines: Iterable[str] = (), *, bundle: Path | None, changed: Iterable[Path] = ()
    ) -> None:
        """Bring the folder up to date, in one atomic step.

        `lines` are the history's new lines: all of it, the first time. `bundle` is the run's
        bundle as it now stands, or None if it needs none; it is copied only if it has changed.
        `changed` are files or folders beneath the run's folder that may have been added, changed
        or removed. The first update looks at everything, as does naming the run's folder itself.

        If it raises `system_error`, the next call also writes what this one was given.
        """
        with self._lock:
            self._pending += lines
            for path in changed:
                self._mark(path)
            try:
                self._write(self._history or self._start(), bundle)
            except OSError as error:
                self._untidy = True
                if self._history:
                    with suppress(OSError):
                        self._tidy()  # gives back the space that this update took
                raise BatonError(
                    Code.SYSTEM_ERROR,
                    f"The handoff in {self._folder} could not be brought up to date: {error}. "
                    "It is whole as of its last update. Free some space, or give another --state.",
                    cause=error,
                ) from error

    def _mark(self, path: Path) -> None:
        parts = path.relative_to(self._run_folder).parts if self._run_folder else ()
        for section, pack in self._packs.items():
            if not parts or parts[0] == section:
                pack.mark("/".join(parts[1:]))

    def _cipher(self) -> Cipher | None:
        return self._key.cipher(self._run) if self._key else None

    def _stream(self, kind: str, closed: Iterable[Segment] = ()) -> Stream:
        enough = _SEGMENT if self._run_folder else BLOCK // 4
        return Stream(self._folder, kind, self._cipher(), enough, _SEGMENT, closed)

    def _start(self) -> Stream:
        self._folder.mkdir(parents=True, exist_ok=True)
        for kind in ("history", "bundle", *SECTIONS):
            if (self._folder / kind).is_symlink():
                raise OSError(f"{kind} is a symlink")
        if (self._folder / INDEX).exists() or self._folder in find_handoffs([self._folder]):
            self._adopt()
        else:
            # First, so that segments without a run.json always mean damage.
            self._publish(self.manifest)
        if self._run_folder:
            self._packs = {
                name: Pack(self._run_folder / name, self._stream(name), only_grows=name == "logs")
                for name in SECTIONS
            }
        self._history = self._stream("history", self.manifest["history"] if self._sequence else ())
        return self._history

    def _adopt(self) -> None:
        old = read_handoff(self._folder, self._key)
        if old.run != self._run:
            raise BatonError(
                Code.INVALID_USAGE,
                f"{self._folder} holds the handoff of run {old.run!r}, not {self._run!r}. "
                "Give each run a --state folder of its own.",
            )
        self.manifest = old.manifest
        digest = digest_of(self._pending[: old.sequence])
        if digest.hexdigest() == old.manifest["digest"]:
            self._digest, self._sequence = digest, old.sequence
            del self._pending[: old.sequence]

    def _write(self, history: Stream, bundle: Path | None) -> None:
        digest = digest_of(self._pending, self._digest)
        history = history.plus(_encoded(self._pending))
        manifest: Manifest = {
            **self.manifest,
            "sequence": self._sequence + len(self._pending),
            "digest": digest.hexdigest(),
            "writer": self._writer,
            "earlier": self._earlier(),
            "history": history.segments,
        }
        found = bundle and bundle.stat()
        seen = (found.st_ino, found.st_ctime_ns, found.st_size) if found else ()
        if seen != self._bundle_seen:
            manifest["bundle"] = self._copy_bundle(bundle) if bundle else []
            self._untidy = True
        self._add_packs(manifest)

        self._publish(manifest)
        self.manifest, self._history, self._bundle_seen = manifest, history, seen
        self._digest, self._sequence, self._pending = digest, manifest["sequence"], []
        for pack in self._packs.values():
            self._untidy |= pack.accept()
        if self._untidy:
            self._tidy()

    def _add_packs(self, manifest: Manifest) -> None:
        """A section that would make the handoff too large to read is given up, to save the run."""
        room = SIZE_LIMIT - sum(each["size"] for each in manifest["history"] + manifest["bundle"])
        for section in SECTIONS:
            manifest[section] = []
            if pack := self._packs.get(section):
                segments = pack.draft().segments
                size = sum(each["size"] for each in segments)
                if size > room or pack.is_crowded():
                    del self._packs[section]
                    self.left_out.append(section)
                    self._untidy = True
                else:
                    manifest[section] = segments
                    room -= size

    def _earlier(self) -> list[Writer]:
        known = [*self._forerunners, self.manifest["writer"], *self.manifest["earlier"]]
        jobs = {each["nonce"]: each for each in known if each["pipeline"] or each["artifact"]}
        return [each for each in jobs.values() if each != self._writer][:_EARLIER]

    def _copy_bundle(self, bundle: Path) -> list[Segment]:
        self._settle_bundle()
        with bundle.open("rb") as source:
            if not self._run_folder:
                return bundle_segments(source, self.manifest["bundle"], self._stream, self._read)
            digest = hashlib.sha256()
            with (self._folder / NEXT_BUNDLE).open("xb") as file:
                for block in encode(blocks(source), self._cipher()):
                    digest.update(block)
                    file.write(block)
                return [{"name": BUNDLE, "size": file.tell(), "sha256": digest.hexdigest()}]

    def _read(self, segment: Segment) -> Iterator[bytes]:
        return decode(self._folder, [segment], self._cipher())

    def _settle_bundle(self) -> None:
        if any(next_bundle_is(self._folder, segment) for segment in self.manifest["bundle"]):
            (self._folder / NEXT_BUNDLE).replace(self._folder / BUNDLE)
        (self._folder / NEXT_BUNDLE).unlink(missing_ok=True)

    def _publish(self, manifest: Manifest) -> None:
        with replacing(self._folder / INDEX, f"{INDEX}.next") as draft:
            draft.write_bytes(wrap(self._run, manifest, self._key))

    def _tidy(self) -> None:
        """Remove those of our own files that run.json does not name."""
        self._settle_bundle()
        named = {segment["name"] for segment in segments_of(self.manifest)}
        for path in [self._folder / BUNDLE, *self._folder.glob("*/*.seg")]:
            name = path.relative_to(self._folder).as_posix()
            if name not in named and (name == BUNDLE or re.fullmatch(NAME, name)):
                path.unlink(missing_ok=True)
        self._untidy = False


def digest_of(lines: Iterable[str], before: "hashlib._Hash | None" = None) -> "hashlib._Hash":
    digest = before.copy() if before else hashlib.sha256()
    for line in _encoded(lines):
        digest.update(line)
    return digest


def _encoded(lines: Iterable[str]) -> Iterator[bytes]:
    for line in lines:
        if "\n" in line:
            raise ValueError("A line of history holds a newline.")
        yield line.encode() + b"\n"
