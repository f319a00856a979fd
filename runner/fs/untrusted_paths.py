"""Open and create files at paths that a step or a handoff controls, without following symlinks."""

import os
import stat
import sys
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path
from typing import IO

from runner.errors import BatonError, Code
from runner.fs.files import remove

BLOCK_SIZE = 1024 * 1024


def open_regular(path: Path, dir_fd: int | None = None) -> BufferedReader:
    """Open a regular file. Reject symlinks, and pipes and devices, where a read could hang."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=dir_fd)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise ValueError(f"{path.name} is not a regular file")
    return os.fdopen(descriptor, "rb")


def read_blocks(file: IO[bytes], limit: int = sys.maxsize) -> Iterator[bytes]:
    """Yield blocks from the file's position, up to its end or `limit` bytes."""
    while limit > 0 and (block := file.read(min(limit, BLOCK_SIZE))):
        limit -= len(block)
        yield block


def is_safe_path(relative: str) -> bool:
    """Return whether a slash-separated path stays inside its folder and outside any `.git`."""
    parts = relative.lower().split("/")
    if len(relative) > 2048 or len(parts) > 100 or "\0" in relative:
        return False
    return {"", ".", "..", ".git"}.isdisjoint(parts)


def create_parents(folder: Path, relative: str) -> Path:
    """Validate `relative`, create its parent folders and return the full path. Removes nothing."""
    if not is_safe_path(relative):
        raise _unsafe_path_error(relative)
    *parents, name = relative.split("/")
    for part in parents:
        folder = folder / part
        try:
            if not stat.S_ISDIR(folder.lstat().st_mode):
                raise _unsafe_path_error(relative)
        except FileNotFoundError:
            folder.mkdir(exist_ok=True)
    return folder / name


def clear_path(folder: Path, relative: str) -> Path:
    """Like `create_parents`, but remove anything in the way. Does not validate `relative`."""
    *parents, name = relative.split("/")
    for part in parents:
        folder /= part
        if folder.is_symlink() or not folder.is_dir():
            remove(folder)
            folder.mkdir()
    remove(folder / name)
    return folder / name


def _unsafe_path_error(relative: str) -> BatonError:
    return BatonError(
        Code.RUN_UNREADABLE,
        f"The run names the file {relative[:200]!r}, which is not a plain path inside its folder. "
        "Its state has been edited or damaged: use an earlier handoff, or start a new run.",
    )
