"""A bundle as segments of the run ref, which keeps every file that it has ever had.

A bundle that grows has a new header and a new checksum, but the old objects' bytes between them. So
those two have segments of their own, and the others are used again.
"""

from collections.abc import Callable, Iterable, Iterator
from io import SEEK_END, BufferedReader

from runner.fs.untrusted_paths import BLOCK
from runner.store.manifest import Segment
from runner.store.segments import Stream

_PACK_HEADER = 12
_LONGEST_CHECKSUM = 32
_WORTH_KEEPING = 16 * 1024  # a smaller segment is joined with what follows, so that they stay few


def bundle_segments(
    bundle: BufferedReader,
    old: list[Segment],
    stream: Callable[[str, Iterable[Segment]], Stream],
    read: Callable[[Segment], Iterator[bytes]],
) -> list[Segment]:
    """`stream` goes on from closed segments, and `read` gives an `old` segment's bytes."""

    def extended(segments: list[Segment], start: int, end: int) -> list[Segment]:
        bundle.seek(start)
        pieces = (bundle.read(min(BLOCK, end - at)) for at in range(start, end, BLOCK))
        return stream("bundle", segments).plus(pieces).segments

    while bundle.readline(BLOCK) not in (b"\n", b""):
        pass
    at, size = bundle.tell() + _PACK_HEADER, bundle.seek(0, SEEK_END)
    segments = extended([], 0, at := min(at, size))
    for segment in old[1:]:
        if segment["size"] < _WORTH_KEEPING or not _comes_next(bundle, read(segment)):
            break
        segments.append(segment)
        at = bundle.tell()
    checksum = max(at, size - _LONGEST_CHECKSUM)
    return extended(extended(segments, at, checksum), checksum, size)


def _comes_next(bundle: BufferedReader, blocks: Iterator[bytes]) -> bool:
    try:
        return all(bundle.read(len(block)) == block for block in blocks)
    except (OSError, ValueError):
        return False
