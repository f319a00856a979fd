"""Store and read step logs, keeping the first and last 8 MiB of each pass's output.

The output is split into parts of `PART_SIZE` bytes. Part 0 is `NAME.log`, and the newest two of the
rest are `NAME.tail/NUMBER`. Files are only appended to or removed, so a log is always readable.
"""

import hashlib
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, suppress
from io import FileIO
from pathlib import Path

PART_SIZE = 8 * 1024 * 1024
TAIL = 16 * 1024
_BLOCK_SIZE = 256 * 1024


class StepLog(AbstractContextManager["StepLog"]):
    """The log of one pass of a step, in a run's `logs` folder. The caller masks secrets first."""

    def __init__(self, logs: Path, step: str, pass_: int) -> None:
        # The digest separates step paths that differ only in case or in characters dropped here.
        digest = hashlib.sha256(step.encode(errors="surrogatepass")).hexdigest()[:20]
        slug = re.sub(r"[^a-z0-9]+", "-", step[-48:].lower()).strip("-") or "step"
        self._head = logs / f"{slug}-{digest}-{pass_}.log"
        self._tail_folder = self._head.with_suffix(".tail")
        self._file: FileIO | None = None
        self._space_left = 0

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def paths(self) -> list[Path]:
        """The log's paths, for `HandoffWriter.update`. They may not exist."""
        return [self._head, self._tail_folder]

    def write(self, data: bytes) -> None:
        """Append to the log, after the output of earlier attempts. Nothing is buffered."""
        rest = memoryview(data)
        while rest:
            if self._file is None or not self._space_left:
                self._file = self._open_part()
            written = self._file.write(rest[: self._space_left])
            self._space_left -= written
            rest = rest[written:]

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def read(self) -> Iterator[bytes]:
        """Yield the log in blocks, with a note in place of any output that was dropped."""
        return self._read_up_to(2 * PART_SIZE)

    def tail(self) -> str:
        """Return the last 16 KiB as text, without a partial character at the start."""
        data = b"".join(self._read_up_to(TAIL))
        if len(data) == TAIL:
            data = data[:3].lstrip(bytes(range(0x80, 0xC0))) + data[3:]
        return data.decode(errors="replace")

    def _part_path(self, number: int) -> Path:
        return self._tail_folder / str(number) if number else self._head

    def _part_numbers(self) -> list[int]:
        with suppress(FileNotFoundError, NotADirectoryError):
            names = [path.name for path in self._tail_folder.iterdir()]
            return [0, *sorted(int(name) for name in names if name.isdecimal())]
        return [0]

    def _open_part(self) -> FileIO:
        self.close()
        numbers = self._part_numbers()
        number = numbers[-1]
        with suppress(FileNotFoundError):
            number += self._part_path(number).stat().st_size >= PART_SIZE
        self._part_path(number).parent.mkdir(parents=True, exist_ok=True)
        file = FileIO(self._part_path(number), "ab")
        self._space_left = PART_SIZE - file.tell()
        for old in numbers[1:]:
            if old < number - 1:
                self._part_path(old).unlink()
        return file

    def _open_parts(self, stack: ExitStack) -> dict[int, FileIO]:
        while True:
            numbers = self._part_numbers()
            parts = {}
            for number in sorted({0, *numbers[-2:]}):
                with suppress(FileNotFoundError):
                    parts[number] = stack.enter_context(FileIO(self._part_path(number)))
            if numbers == self._part_numbers():  # otherwise the writer started a new part meanwhile
                return parts

    def _read_up_to(self, limit: int) -> Iterator[bytes]:
        with ExitStack() as stack:
            parts = self._open_parts(stack)
            if not parts:
                return
            total = max(parts) * PART_SIZE + parts[max(parts)].seek(0, 2)
            if limit <= PART_SIZE or total <= limit:
                yield from _read_range(parts, max(total - limit, 0), total)
                return
            yield from _read_range(parts, 0, PART_SIZE)
            yield f"\n[baton: {total - limit:,} bytes of output were cut here]\n".encode()
            yield from _read_range(parts, total - PART_SIZE, total)


def _read_range(parts: dict[int, FileIO], start: int, end: int) -> Iterator[bytes]:
    for number, file in parts.items():
        offset = file.seek(min(max(start - number * PART_SIZE, 0), PART_SIZE))
        remaining = min(end - number * PART_SIZE, PART_SIZE) - offset
        while remaining > 0 and (block := file.read(min(remaining, _BLOCK_SIZE))):
            remaining -= len(block)
            yield block
