"""Terminals strip ANSI codes and control characters, which can rejoin a split secret."""

import re
from bisect import bisect_right
from itertools import accumulate

_CONTROLS = bytes([*range(0x09), 0x0B, 0x0C, *range(0x0E, 0x20), 0x7F])
# By first byte, since a search for one byte is quick. The data's end may cut each one short.
_SEQUENCES = {
    b"\x1b": rb"\x1b\[[ -?]*[@-~]?",
    b"\xc2": rb"\xc2(?:[\x80-\x9f]|\Z)",
    b"\xef": rb"\xef(?:\xbb\xbf|\xbb?\Z)",
}
_RUN = b"[%b]+" % re.escape(_CONTROLS.replace(b"\x1b", b""))
_ANY = b"((?:%b)++)" % b"|".join([*_SEQUENCES.values(), b"\x1b", _RUN])


def seen(data: bytes) -> bytes:
    """What is left to read."""
    for first, pattern in _SEQUENCES.items():
        if first in data:
            data = re.sub(pattern, b"\0", data)  # not yet nothing, which could form a new sequence
    # Looking for each in turn takes half as long as one pass that deletes them.
    return data.translate(None, _CONTROLS) if any(map(data.__contains__, _CONTROLS)) else data


def origins(data: bytes, visible: bytes, places: list[int]) -> list[int]:
    """Where in `data` those bytes of `visible`, which is `seen(data)`, came from."""
    # No sequence spans lines, so the lines before the first place need no second look.
    line = visible.rfind(b"\n", 0, min(places)) + 1
    skipped = len(data.rsplit(b"\n", visible.count(b"\n", line) + 1)[0]) + 1 if line else 0
    sizes = list(map(len, re.split(_ANY, data[skipped:])))
    ends = list(accumulate(sizes[::2], initial=line))[1:]
    gaps = list(accumulate(sizes[1::2], initial=skipped - line))
    return [place + gaps[bisect_right(ends, place)] for place in places]
