"""A folder of many files as one stream, because artifact stores are slow with many files.

A record is a line `[PATH, AT, SIZE]` and then SIZE bytes, which go at offset AT of that file.
AT is 0, to start the file afresh, or the file's length so far, or -1 to remove the file.
"""

import json
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from runner.fs.untrusted_paths import BLOCK, blocks, is_plain, make_room, open_regular
from runner.store.segments import Reader, Stream

FILE_LIMIT = 1_000_000
SLACK = 16 * BLOCK  # of replaced content, before packing afresh is worth while
_REMOVED = -1
_HEADER_LIMIT = 32 * 1024


class _Packed(NamedTuple):
    inode: int
    changed: int
    size: int


class Pack:
    """Follows one folder of a run. `draft` writes; `accept` is called once run.json names it."""

    def __init__(self, root: Path, empty: Stream, *, only_grows: bool) -> None:
        self._root, self._empty, self._only_grows = root, empty, only_grows
        self._stream = self._draft = empty
        self._files: dict[str, _Packed] = {}
        self._children: dict[str, set[str]] = {}  # so that a folder costs only what is in it
        self._edits: dict[str, _Packed | None] = {}
        self._dirty = {""}
        self._replaced = self._draft_replaced = 0
        self._afresh = False

    def mark(self, relative: str) -> None:
        """Note that a file or folder may have changed. The empty path is the whole."""
        self._dirty.add(relative)

    def draft(self) -> Stream:
        stored = sum(segment["size"] for segment in self._stream.segments)
        # Starting afresh costs no more than writing what it drops did, so the total stays linear.
        self._afresh = self._replaced > max(SLACK, stored // 2)
        self._draft_replaced = 0 if self._afresh else self._replaced
        self._edits = {}
        start, dirty = (self._empty, {""}) if self._afresh else (self._stream, self._dirty)
        self._draft = start.plus(self._records(dirty)) if dirty else start
        return self._draft

    def is_crowded(self) -> bool:
        """Whether the draft may have more files than a reader takes."""
        return len(self._files) + sum(path not in self._files for path in self._edits) > FILE_LIMIT

    def accept(self) -> bool:
        """Go on from the draft, and say whether it left old files behind."""
        if self._afresh:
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
        self._stream, self._replaced = self._draft, self._draft_replaced
        self._dirty.clear()
        return self._afresh

    def _records(self, dirty: set[str]) -> Iterator[bytes]:
        known: dict[str, _Packed] = {}
        present: dict[str, os.stat_result] = {}
        for relative in dirty:
            known.update(self._known(relative))
            present.update(_scan(self._root, relative))
        for path in known.keys() - present.keys():
            self._edits[path] = None
            self._draft_replaced += known[path].size
            yield _header(path, _REMOVED, 0)
        for path, now in sorted(present.items()):
            old = known.get(path)
            # Times are coarse, so a file that the caller names is taken at the caller's word.
            if path in dirty or old != (now.st_ino, now.st_ctime_ns, now.st_size):
                yield from self._file(path, now, old)

    def _known(self, relative: str) -> Iterator[tuple[str, _Packed]]:
        waiting = [] if self._afresh else [relative]
        while waiting:
            path = waiting.pop()
            waiting += self._children.get(path, ())
            if path in self._files:
                yield path, self._files[path]

    def _file(self, path: str, now: os.stat_result, old: _Packed | None) -> Iterator[bytes]:
        at = 0
        if old and self._only_grows and old.inode == now.st_ino and old.size <= now.st_size:
            at = old.size
        elif old:
            self._draft_replaced += old.size
        try:
            file = open_regular(self._root / path)
        except FileNotFoundError:  # a running step's log has moved on
            return
        with file:
            file.seek(at)
            for block in blocks(file):
                yield _header(path, at, len(block)) + block
                at += len(block)
                if at >= now.st_size:
                    break
        if not at:
            yield _header(path, 0, 0)
        self._edits[path] = _Packed(now.st_ino, now.st_ctime_ns, at)


def _header(path: str, at: int, size: int) -> bytes:
    return json.dumps([path, at, size]).encode() + b"\n"


def _scan(root: Path, relative: str) -> Iterator[tuple[str, os.stat_result]]:
    waiting = [relative]
    while waiting:
        path = waiting.pop()
        if path and not is_plain(path):
            continue
        try:
            found = os.lstat(f"{root}/{path}")
            if stat.S_ISDIR(found.st_mode):
                waiting += [f"{path}/{entry.name}".lstrip("/") for entry in (root / path).iterdir()]
        except (FileNotFoundError, NotADirectoryError):
            continue
        if stat.S_ISREG(found.st_mode):
            yield path, found


def replay(stream: Iterator[bytes], target: Path | None) -> list[str]:
    """Check a pack and list its files. Given an empty folder, also write them there."""
    reader = Reader(stream)
    sizes: dict[str, int] = {}
    while header := reader.line(_HEADER_LIMIT):
        path, at, size = _checked(header, sizes)
        data = reader.take(size)
        if at == _REMOVED:
            del sizes[path]
            if target:
                (target / path).unlink()
            continue
        sizes[path] = at + size
        if len(sizes) > FILE_LIMIT:
            raise ValueError(f"it has more than the limit of {FILE_LIMIT:,} files")
        if target:
            with _place(target, path).open("ab" if at else "wb") as file:
                file.write(data)
    for path in sizes:
        parent = path
        while parent := parent.rpartition("/")[0]:
            if parent in sizes:
                raise ValueError(f"it has {parent!r} as both a file and a folder")
    return list(sizes)


def _place(target: Path, path: str) -> Path:
    place = make_room(target, path)
    if place.is_dir():  # all that was in it has been removed
        for folder, _, _ in os.walk(place, topdown=False):
            Path(folder).rmdir()
    return place


def _checked(header: bytes, sizes: dict[str, int]) -> tuple[str, int, int]:
    match json.loads(header):
        case [str(path), int(at), int(size)] if is_plain(path) and 0 <= size <= BLOCK:
            if at == 0 or (path in sizes and at in (_REMOVED, sizes[path])):
                return path, at, size
    raise ValueError(f"it has a file record that is not allowed: {header[:200]!r}")
