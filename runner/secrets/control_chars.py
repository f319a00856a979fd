"""Strips ANSI codes and control characters as a terminal does, which can rejoin a split secret."""

import re
from bisect import bisect_right
from itertools import accumulate

_CONTROLS = bytes([*range(0x09), 0x0B, 0x0C, *range(0x0E, 0x20), 0x7F])
# Keyed by first byte, which is fast to search for. The end of the data may truncate a sequence.
_SEQUENCES = {
    b"\x1b": rb"\x1b\[[ -?]*[@-~]?",
    b"\xc2": rb"\xc2(?:[\x80-\x9f]|\Z)",
    b"\xef": rb"\xef(?:\xbb\xbf|\xbb?\Z)",
}
_CONTROL_RUN = b"[%b]+" % re.escape(_CONTROLS.replace(b"\x1b", b""))
_INVISIBLE = b"((?>%b)++)" % b"|".join([*_SEQUENCES.values(), b"\x1b", _CONTROL_RUN])
# Colours and movements; strings, such as a title or a link's target; and the short ones.
ESCAPES = r"\x1b(?:\[[ -?]*+[@-~]?|[\]PX^_][^\x07\x1b\n]*+(?:\x07|\x1b\\)|[ -/]*+[0-~])"


def strip_controls(data: bytes) -> bytes:
    """Return `data` without ANSI codes and control characters."""
    for first, pattern in _SEQUENCES.items():
        if first in data:
            data = re.sub(pattern, b"\0", data)  # deleting it now could form a new sequence
    # Searching for each byte takes half as long as one pass that deletes them.
    return data.translate(None, _CONTROLS) if any(map(data.__contains__, _CONTROLS)) else data


def without_terminal_codes(text: str) -> str:
    """Return plain lines for a reader that is no terminal. Mask the result, even of masked text."""
    text = re.sub(ESCAPES, "", text)
    text = strip_controls(text.encode(errors="replace")).decode(errors="replace")
    return re.sub(r"\r++\n?", "\n", text)


def original_offsets(data: bytes, visible: bytes, offsets: list[int]) -> list[int]:
    """Map offsets in `visible`, which is `strip_controls(data)`, back to offsets in `data`."""
    # No sequence spans lines, so skip the lines before the first offset.
    line = visible.rfind(b"\n", 0, min(offsets)) + 1
    skipped = len(data.rsplit(b"\n", visible.count(b"\n", line) + 1)[0]) + 1 if line else 0
    sizes = list(map(len, re.split(_INVISIBLE, data[skipped:])))
    ends = list(accumulate(sizes[::2], initial=line))[1:]
    gaps = list(accumulate(sizes[1::2], initial=skipped - line))
    return [offset + gaps[bisect_right(ends, offset)] for offset in offsets]
