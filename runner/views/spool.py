"""A buffer for output that cannot be shown yet. It keeps order and spills to disk."""

import json
import os
import tempfile
from collections.abc import Iterator
from io import FileIO
from itertools import pairwise
from pathlib import Path

IN_MEMORY = 64 * 1024
ON_DISK = 8 * 1024 * 1024  # drained all at once, and a few must fit in standard error's buffer


class Spool:
    """A queue of text records. It drops none, so the caller must drain it once it is `full`."""

    def __init__(self, folder: Path | None) -> None:
        """Spill into `folder`, or into the system's temporary directory if it is None."""
        self._folder = folder
        self._file: FileIO | None = None
        self._ends = [0]  # the end offset of each batch in the file
        self._batch: list[tuple[str, ...]] = []
        self._characters = 0
        self.full = False

    def add(self, *record: str) -> None:
        self._batch.append(record)
        self._characters += sum(map(len, record)) + 64
        if self._characters > IN_MEMORY and not self.full:
            try:
                self._store()
            except OSError:
                self.full = True

    def drain(self) -> Iterator[tuple[str, ...]]:
        """Yield every record, oldest first, and empty the queue."""
        file, ends, batch = self._file, self._ends, self._batch
        self._file, self._ends, self._batch, self._characters, self.full = None, [0], [], 0, False
        if file:
            with file:
                for start, end in pairwise(ends):
                    yield from map(tuple, json.loads(os.pread(file.fileno(), end - start, start)))
        yield from batch

    def _store(self) -> None:
        if self._file is None:
            if self._folder:
                self._folder.mkdir(parents=True, exist_ok=True)
            # The file has no name, so even a killed driver leaves nothing behind.
            self._file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
        data = json.dumps(self._batch).encode()
        if self._file.write(data) != len(data):
            raise OSError("the disk is full")
        self._ends.append(self._ends[-1] + len(data))
        self._batch, self._characters = [], 0
        self.full = self._ends[-1] > ON_DISK
