"""A step's stored log: the first and last 8 MiB of what one pass printed.

The output is cut into parts of `KEEP` bytes. Part 0 is `NAME.log`, and the newest two of the rest
are `NAME.tail/NUMBER`. Files are only added to or removed, so every moment is a readable log.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path
from typing import Self

KEEP = 8 * 1024 * 1024
TAIL = 16 * 1024
_BLOCK = 256 * 1024


class StepLog:
    """The log of one pass of one step, in a run's `logs` folder. It is given masked bytes."""

    def __init__(self, logs: Path, step: str, pass_: int) -> None:
        # The digest keeps apart paths that differ only in case, or in characters dropped here.
        digest = hashlib.sha256(step.encode(errors="surrogatepass")).hexdigest()[:20]
        hint = re.sub(r"[^a-z0-9]+", "-", step[-48:].lower()).strip("-") or "step"
        self._head = logs / f"{hint}-{digest}-{pass_}.log"
        self._rest = self._head.with_suffix(".tail")
        self._file: FileIO | None = None
        self._room = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def paths(self) -> list[Path]:
        """Where it is kept, for `HandoffWriter.update`. They need not exist."""
        return [self._head, self._rest]

    def write(self, data: bytes) -> None:
        """Add to the log, after whatever earlier attempts printed. Nothing is buffered."""
        rest = memoryview(data)
        while rest:
            if self._file is None or not self._room:
                self._file = self._open_part()
            written = self._file.write(rest[: self._room])
            self._room -= written
            rest = rest[written:]

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def read(self) -> Iterator[bytes]:
        """The log in blocks, with a note in place of what was cut."""
        return self._last(2 * KEEP)

    def tail(self) -> str:
        """The last 16 KiB, less any half of a character at the start."""
        data = b"".join(self._last(TAIL))
        if len(data) == TAIL:
            data = data[:3].lstrip(bytes(range(0x80, 0xC0))) + data[3:]
        return data.decode(errors="replace")

    def _part(self, number: int) -> Path:
        return self._rest / str(number) if number else self._head

    def _numbers(self) -> list[int]:
        try:
            names = [path.name for path in self._rest.iterdir()]
        except (FileNotFoundError, NotADirectoryError):
            names = []
        return [0, *sorted(int(name) for name in names if name.isdecimal())]

    def _open_part(self) -> FileIO:
        self.close()
        numbers = self._numbers()
        number = numbers[-1]
        with suppress(FileNotFoundError):
            number += self._part(number).stat().st_size >= KEEP
        self._part(number).parent.mkdir(parents=True, exist_ok=True)
        file = FileIO(self._part(number), "ab")
        self._room = KEEP - file.tell()
        for old in numbers[1:]:
            if old < number - 1:
                self._part(old).unlink()
        return file

    def _open_parts(self, stack: ExitStack) -> dict[int, FileIO]:
        while True:
            numbers = self._numbers()
            parts = {}
            for number in sorted({0, *numbers[-2:]}):
                with suppress(FileNotFoundError):
                    parts[number] = stack.enter_context(FileIO(self._part(number)))
            if numbers == self._numbers():  # else the writer moved on meanwhile
                return parts

    def _last(self, limit: int) -> Iterator[bytes]:
        with ExitStack() as stack:
            parts = self._open_parts(stack)
            if not parts:
                return
            total = max(parts) * KEEP + parts[max(parts)].seek(0, 2)
            if limit <= KEEP or total <= limit:
                yield from _span(parts, max(total - limit, 0), total)
                return
            yield from _span(parts, 0, KEEP)
            yield f"\n[baton: {total - limit:,} bytes of output were cut here]\n".encode()
            yield from _span(parts, total - KEEP, total)


def _span(parts: dict[int, FileIO], start: int, end: int) -> Iterator[bytes]:
    for number, file in parts.items():
        at = file.seek(min(max(start - number * KEEP, 0), KEEP))
        left = min(end - number * KEEP, KEEP) - at
        while left > 0 and (block := file.read(min(left, _BLOCK))):
            left -= len(block)
            yield block
