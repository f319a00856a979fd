"""A folder for each attempt's own files."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

_PRIVATE = 0o700


class Scratch:
    """Most steps leave theirs empty. It then serves the next, since making and removing a folder
    costs as much as a short step."""

    def __init__(self, parent: Path) -> None:
        self._parent = parent
        self._unused: list[tuple[Path, object]] = []

    @asynccontextmanager
    async def folder(self, attempt: str) -> AsyncIterator[Path]:
        if self._unused:
            path, made = self._unused.pop()
        else:
            path = self._parent / attempt
            path.mkdir(mode=_PRIVATE, parents=True, exist_ok=True)
            made = _state(path)
        try:
            yield path
        finally:
            if made and _state(path) == made:
                self._unused.append((path, made))
            else:
                await asyncio.to_thread(shutil.rmtree, path, ignore_errors=True)

    def close(self) -> None:
        for path, _ in self._unused:
            shutil.rmtree(path, ignore_errors=True)


def _state(path: Path) -> tuple[int, int] | None:
    """Which folder it is and its mode, if it is empty."""
    with suppress(OSError):
        facts = path.lstat()
        return None if os.listdir(path) else (facts.st_ino, facts.st_mode)  # noqa: PTH208
    return None
