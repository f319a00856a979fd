"""Pack a folder into one append-only stream, because artifact stores are slow with many files.

A record is a JSON line `[PATH, OFFSET, SIZE]` followed by SIZE bytes to write at that offset.
OFFSET is 0 to start the file again, the file's current length to append, or -1 to remove it.
"""

import json
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from runner.fs.untrusted_paths import (
    BLOCK_SIZE,
    create_parents,
    is_safe_path,
    open_regular,
    read_blocks,
)
from runner.store.segments import BlockReader, SegmentStream

FILE_LIMIT = 1_000_000
REPACK_THRESHOLD = 16 * BLOCK_SIZE  # bytes of replaced content to tolerate before repacking
_REMOVED = -1
_HEADER_LIMIT = 32 * 1024


class _PackedFile(NamedTuple):
    inode: int
    ctime_ns: int
    size: int


class FolderPack:
    """Packs one folder incrementally. Call `draft`, then `accept` once run.json refers to it."""

    def __init__(self, root: Path, empty: SegmentStream, *, only_grows: bool) -> None:
        self._root, self._empty, self._only_grows = root, empty, only_grows
        self._stream = self._draft = empty
        self._files: dict[str, _PackedFile] = {}
        self._children: dict[str, set[str]] = {}  # lists a subfolder without a full scan
        self._edits: dict[str, _PackedFile | None] = {}
        self._dirty = {""}
        self._replaced_bytes = self._draft_replaced_bytes = 0
        self._repack = False

    def mark(self, relative: str) -> None:
        """Note that a file or folder may have changed. An empty path means the whole folder."""
        self._dirty.add(relative)

    def draft(self) -> SegmentStream:
        stored = sum(segment["size"] for segment in self._stream.segments)
        # A repack writes no more than the replaced content took, so the total stays linear.
        self._repack = self._replaced_bytes > max(REPACK_THRESHOLD, stored // 2)
        self._draft_replaced_bytes = 0 if self._repack else self._replaced_bytes
        self._edits = {}
        start, dirty = (self._empty, {""}) if self._repack else (self._stream, self._dirty)
        self._draft = start.extended(self._records(dirty)) if dirty else start
        return self._draft

    def has_too_many_files(self) -> bool:
        """Return whether the draft may have more files than a reader accepts."""
        return len(self._files) + sum(path not in self._files for path in self._edits) > FILE_LIMIT

    def accept(self) -> bool:
        """Make the draft current. Return whether it was a repack, which leaves unused segments."""
        if self._repack:
            self._files.clear()
        for path, packed in self._edits.items():
            if not packed:
                del self._files[path]
                continue
            self._files[path] = packed
            while path:
                parent = path.rpartition("/")[0]
                self._children.setdefault(parent, set()).add(path)
                path = parent
        self._stream, self._replaced_bytes = self._draft, self._draft_replaced_bytes
        self._dirty.clear()
        return self._repack

    def _records(self, dirty: set[str]) -> Iterator[bytes]:
        known: dict[str, _PackedFile] = {}
        present: dict[str, os.stat_result] = {}
        for relative in dirty:
            known.update(self._packed_under(relative))
            present.update(_scan(self._root, relative))
        for path in known.keys() - present.keys():
            self._edits[path] = None
            self._draft_replaced_bytes += known[path].size
            yield _header(path, _REMOVED, 0)
        for path, info in sorted(present.items()):
            old = known.get(path)
            # Timestamps are coarse, so always repack a file that the caller marked by name.
            if path in dirty or old != (info.st_ino, info.st_ctime_ns, info.st_size):
                yield from self._file_records(path, info, old)

    def _packed_under(self, relative: str) -> Iterator[tuple[str, _PackedFile]]:
        pending = [] if self._repack else [relative]
        while pending:
            path = pending.pop()
            pending += self._children.get(path, ())
            if path in self._files:
                yield path, self._files[path]

    def _file_records(
        self, path: str, info: os.stat_result, old: _PackedFile | None
    ) -> Iterator[bytes]:
        offset = 0
        if old and self._only_grows and old.inode == info.st_ino and old.size <= info.st_size:
            offset = old.size
        elif old:
            self._draft_replaced_bytes += old.size
        try:
            file = open_regular(self._root / path)
        except FileNotFoundError:  # a running step has rotated its log
            return
        with file:
            file.seek(offset)
            for block in read_blocks(file):
                yield _header(path, offset, len(block)) + block
                offset += len(block)
                if offset >= info.st_size:
                    break
        if not offset:
            yield _header(path, 0, 0)
        self._edits[path] = _PackedFile(info.st_ino, info.st_ctime_ns, offset)


def _header(path: str, offset: int, size: int) -> bytes:
    return json.dumps([path, offset, size]).encode() + b"\n"


def _scan(root: Path, relative: str) -> Iterator[tuple[str, os.stat_result]]:
    pending = [relative]
    while pending:
        path = pending.pop()
        if path and not is_safe_path(path):
            continue
        try:
            found = os.lstat(f"{root}/{path}")
            if stat.S_ISDIR(found.st_mode):
                pending += [f"{path}/{entry.name}".lstrip("/") for entry in (root / path).iterdir()]
        except (FileNotFoundError, NotADirectoryError):
            continue
        if stat.S_ISREG(found.st_mode):
            yield path, found


def replay(stream: Iterator[bytes], target: Path | None) -> list[str]:
    """Validate a pack and return its paths. If `target` is an empty folder, also extract there."""
    reader = BlockReader(stream)
    sizes: dict[str, int] = {}
    while header := reader.line(_HEADER_LIMIT):
        path, offset, size = _parse_header(header, sizes)
        data = reader.read_exactly(size)
        if offset == _REMOVED:
            del sizes[path]
            if target:
                (target / path).unlink()
            continue
        sizes[path] = offset + size
        if len(sizes) > FILE_LIMIT:
            raise ValueError(f"it has more than the limit of {FILE_LIMIT:,} files")
        if target:
            with _prepare_path(target, path).open("ab" if offset else "wb") as file:
                file.write(data)
    for path in sizes:
        parent = path
        while parent := parent.rpartition("/")[0]:
            if parent in sizes:
                raise ValueError(f"it has {parent!r} as both a file and a folder")
    return list(sizes)


def _prepare_path(target: Path, path: str) -> Path:
    destination = create_parents(target, path)
    if destination.is_dir():  # earlier records have removed all of its files
        for folder, _, _ in os.walk(destination, topdown=False):
            Path(folder).rmdir()
    return destination


def _parse_header(header: bytes, sizes: dict[str, int]) -> tuple[str, int, int]:
    match json.loads(header):
        case [str(path), int(offset), int(size)] if is_safe_path(path) and 0 <= size <= BLOCK_SIZE:
            if offset == 0 or (path in sizes and offset in (_REMOVED, sizes[path])):
                return path, offset, size
    raise ValueError(f"it has a file record that is not allowed: {header[:200]!r}")
