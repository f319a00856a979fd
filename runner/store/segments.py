"""Write and read byte streams that are stored as append-only, optionally encrypted files."""

import hashlib
import re
import secrets
from collections.abc import Iterable, Iterator
from copy import copy
from pathlib import Path
from typing import Self

from runner.fs.untrusted_paths import BLOCK_SIZE, open_regular
from runner.store.encryption import Cipher
from runner.store.manifest import Segment

BUNDLE = "branches.bundle"
NEXT_BUNDLE = "branches.bundle.next"  # a new bundle's name until run.json refers to it
SEGMENT_PATTERN = r"(history|bundle|artifacts|sessions|logs)/[0-9]{6}-[0-9a-f]{12}\.seg"
_MAX_ENCRYPTED_BLOCK = 2 * BLOCK_SIZE


class SegmentStream:
    """An immutable stream: `extended` returns a longer one, so this one survives a failed update.

    A new segment starts at `hard_limit` bytes, or between updates at `soft_limit` bytes.
    """

    def __init__(
        self,
        folder: Path,
        kind: str,
        cipher: Cipher | None,
        soft_limit: int,
        hard_limit: int,
        closed: Iterable[Segment] = (),
    ) -> None:
        self.segments = list(closed)
        self._folder, self._kind, self._cipher = folder, kind, cipher
        self._soft_limit, self._hard_limit = soft_limit, hard_limit
        self._last_digest: hashlib._Hash | None = (
            None  # of the last segment, if this stream started it
        )

    def extended(self, pieces: Iterable[bytes]) -> Self:
        longer = copy(self)
        longer.segments = list(self.segments)
        longer._last_digest = self._last_digest and self._last_digest.copy()
        limit = self._soft_limit
        for block in encode(pieces, self._cipher):
            longer._append(block, limit)
            limit = self._hard_limit
        return longer

    def _append(self, block: bytes, limit: int) -> None:
        if self._last_digest is None or self.segments[-1]["size"] >= limit:
            (self._folder / self._kind).mkdir(exist_ok=True)
            name = f"{self._kind}/{len(self.segments):06}-{secrets.token_hex(6)}.seg"
            (self._folder / name).touch(exist_ok=False)
            self.segments.append({"name": name, "size": 0, "sha256": ""})
            self._last_digest = hashlib.sha256()
        name, size = self.segments[-1]["name"], self.segments[-1]["size"]
        with (self._folder / name).open("r+b") as file:
            file.seek(size)
            file.write(block)
            file.truncate()
        self._last_digest.update(block)
        digest = self._last_digest.hexdigest()
        self.segments[-1] = {"name": name, "size": size + len(block), "sha256": digest}


def encode(pieces: Iterable[bytes], cipher: Cipher | None) -> Iterator[bytes]:
    """Regroup pieces into blocks. With a cipher, encrypt each block as one line."""
    for block in _regroup(pieces):
        yield cipher.encrypt(block) + b"\n" if cipher else block


def _regroup(pieces: Iterable[bytes]) -> Iterator[bytes]:
    buffer = bytearray()
    for piece in pieces:
        buffer += piece
        while len(buffer) >= BLOCK_SIZE:
            yield bytes(buffer[:BLOCK_SIZE])
            del buffer[:BLOCK_SIZE]
    if buffer:
        yield bytes(buffer)


def decode(folder: Path, segments: Iterable[Segment], cipher: Cipher | None) -> Iterator[bytes]:
    """Yield a stream's bytes. Damage raises ValueError or OSError by the end of its segment."""
    for segment in segments:
        name, remaining, digest = segment["name"], segment["size"], hashlib.sha256()
        with open_regular(_locate(folder, segment)) as file:
            while remaining > 0:
                read, max_read = (
                    (file.readline, _MAX_ENCRYPTED_BLOCK) if cipher else (file.read, BLOCK_SIZE)
                )
                block = read(min(remaining, max_read))
                if not block or (cipher and not block.endswith(b"\n")):
                    raise ValueError(f"{name} is cut off")
                remaining -= len(block)
                digest.update(block)
                yield cipher.decrypt(block[:-1]) if cipher else block
        if digest.hexdigest() != segment["sha256"]:
            raise ValueError(f"{name} does not match its digest")


def _locate(folder: Path, segment: Segment) -> Path:
    name = segment["name"]
    if name == BUNDLE:
        return folder / (NEXT_BUNDLE if is_pending_bundle(folder, segment) else BUNDLE)
    if not re.fullmatch(SEGMENT_PATTERN, name) or (folder / name).parent.is_symlink():
        raise ValueError(f"it names {name[:200]!r}, which is not a file of a handoff")
    return folder / name


def is_pending_bundle(folder: Path, segment: Segment) -> bool:
    """Return whether a writer died after recording this bundle and before renaming it."""
    path = folder / NEXT_BUNDLE
    if not path.exists() or path.stat().st_size != segment["size"]:
        return False
    with open_regular(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == segment["sha256"]


class BlockReader:
    """Reads lines and fixed numbers of bytes from an iterator of blocks."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._buffer = bytearray()

    def line(self, limit: int) -> bytes:
        """Return the next line with its newline, or empty bytes at the end."""
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0 and len(self._buffer) <= limit:
            searched = len(self._buffer)
            if not self._fill():
                return self.read_exactly(searched + 1) if searched else b""
        if not 0 <= end <= limit:
            raise ValueError(f"it has a record over the limit of {limit:,} bytes")
        return self.read_exactly(end + 1)

    def read_exactly(self, size: int) -> bytes:
        while len(self._buffer) < size:
            if not self._fill():
                raise ValueError("its last record is cut off")
        taken = bytes(self._buffer[:size])
        del self._buffer[:size]
        return taken

    def _fill(self) -> bool:
        block = next(self._blocks, None)
        self._buffer += block or b""
        return block is not None
