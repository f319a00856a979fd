"""A stream of bytes, stored in files that are only added to."""

import hashlib
import re
import secrets
from collections.abc import Iterable, Iterator
from copy import copy
from pathlib import Path
from typing import Self

from runner.fs.untrusted_paths import BLOCK, open_regular
from runner.store.encryption import Cipher
from runner.store.manifest import BUNDLE, NEXT_BUNDLE, Segment

NAME = r"(history|bundle|artifacts|sessions|logs)/[0-9]{6}-[0-9a-f]{12}\.seg"
_TOKEN_LIMIT = 2 * BLOCK


class Stream:
    """A value: `plus` gives a longer stream, and leaves this one valid should the update fail.

    A file takes no more once it has `full` bytes, nor in a later update once it has `enough`.
    """

    def __init__(
        self,
        folder: Path,
        kind: str,
        cipher: Cipher | None,
        enough: int,
        full: int,
        closed: Iterable[Segment] = (),
    ) -> None:
        self.segments = list(closed)
        self._folder, self._kind, self._cipher = folder, kind, cipher
        self._enough, self._full = enough, full
        self._last: hashlib._Hash | None = None  # the last file's digest so far, if it is ours

    def plus(self, pieces: Iterable[bytes]) -> Self:
        longer = copy(self)
        longer.segments = list(self.segments)
        longer._last = self._last and self._last.copy()
        limit = self._enough
        for block in encode(pieces, self._cipher):
            longer._append(block, limit)
            limit = self._full
        return longer

    def _append(self, block: bytes, limit: int) -> None:
        if self._last is None or self.segments[-1]["size"] >= limit:
            (self._folder / self._kind).mkdir(exist_ok=True)
            name = f"{self._kind}/{len(self.segments):06}-{secrets.token_hex(6)}.seg"
            (self._folder / name).touch(exist_ok=False)
            self.segments.append({"name": name, "size": 0, "sha256": ""})
            self._last = hashlib.sha256()
        name, size = self.segments[-1]["name"], self.segments[-1]["size"]
        with (self._folder / name).open("r+b") as file:
            file.seek(size)
            file.write(block)
            file.truncate()
        self._last.update(block)
        self.segments[-1] = {
            "name": name,
            "size": size + len(block),
            "sha256": self._last.hexdigest(),
        }


def encode(pieces: Iterable[bytes], cipher: Cipher | None) -> Iterator[bytes]:
    """Gather pieces into blocks. With a cipher, each becomes a token on a line of its own."""
    for block in _gather(pieces):
        yield cipher.seal(block) + b"\n" if cipher else block


def _gather(pieces: Iterable[bytes]) -> Iterator[bytes]:
    held = bytearray()
    for piece in pieces:
        held += piece
        while len(held) >= BLOCK:
            yield bytes(held[:BLOCK])
            del held[:BLOCK]
    if held:
        yield bytes(held)


def decode(folder: Path, segments: Iterable[Segment], cipher: Cipher | None) -> Iterator[bytes]:
    """The stream's bytes. A ValueError or OSError, by the end of a file, means it is damaged."""
    for segment in segments:
        name, left, digest = segment["name"], segment["size"], hashlib.sha256()
        with open_regular(_locate(folder, segment)) as file:
            while left > 0:
                read, most = (file.readline, _TOKEN_LIMIT) if cipher else (file.read, BLOCK)
                block = read(min(left, most))
                if not block or (cipher and not block.endswith(b"\n")):
                    raise ValueError(f"{name} is cut off")
                left -= len(block)
                digest.update(block)
                yield cipher.open(block[:-1]) if cipher else block
        if digest.hexdigest() != segment["sha256"]:
            raise ValueError(f"{name} does not match its digest")


def _locate(folder: Path, segment: Segment) -> Path:
    name = segment["name"]
    if name == BUNDLE:
        return folder / (NEXT_BUNDLE if next_bundle_is(folder, segment) else BUNDLE)
    if not re.fullmatch(NAME, name) or (folder / name).parent.is_symlink():
        raise ValueError(f"it names {name[:200]!r}, which is not a file of a handoff")
    return folder / name


def next_bundle_is(folder: Path, segment: Segment) -> bool:
    """Whether a writer was killed between naming this bundle and moving it into place."""
    path = folder / NEXT_BUNDLE
    if not path.exists() or path.stat().st_size != segment["size"]:
        return False
    with open_regular(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == segment["sha256"]


class Reader:
    """Lines and counted bytes from a stream's blocks."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._held = bytearray()

    def line(self, limit: int) -> bytes:
        """The next line with its newline, or nothing at the end."""
        searched = 0
        while (end := self._held.find(b"\n", searched)) < 0 and len(self._held) <= limit:
            searched = len(self._held)
            if not self._fill():
                return self.take(searched + 1) if searched else b""
        if not 0 <= end <= limit:
            raise ValueError(f"it has a record over the limit of {limit:,} bytes")
        return self.take(end + 1)

    def take(self, size: int) -> bytes:
        while len(self._held) < size:
            if not self._fill():
                raise ValueError("its last record is cut off")
        taken = bytes(self._held[:size])
        del self._held[:size]
        return taken

    def _fill(self) -> bool:
        block = next(self._blocks, None)
        self._held += block or b""
        return block is not None
