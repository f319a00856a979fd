"""Opens and creates files at paths that a step or a handoff controls, through no symlink."""

import os
import stat
from collections.abc import Iterator
from io import BufferedReader
from pathlib import Path

from runner.errors import BatonError, Code
from runner.fs.files import remove

BLOCK = 1024 * 1024


def open_regular(path: Path) -> BufferedReader:
    """Open a file that is not a symlink, nor a pipe or device on which a read could hang."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise ValueError(f"{path.name} is not a regular file")
    return os.fdopen(descriptor, "rb")


def blocks(file: BufferedReader) -> Iterator[bytes]:
    while block := file.read(BLOCK):
        yield block


def is_plain(relative: str) -> bool:
    """Whether a path with forward slashes stays beneath its folder, and out of any `.git`."""
    parts = relative.lower().split("/")
    if len(relative) > 2048 or len(parts) > 100 or "\0" in relative:
        return False
    return {"", ".", "..", ".git"}.isdisjoint(parts)


def make_room(folder: Path, relative: str) -> Path:
    """Make the folders for a new file beneath `folder`, and give its path. Removes nothing."""
    if not is_plain(relative):
        raise _refusal(relative)
    *parents, name = relative.split("/")
    for part in parents:
        folder = folder / part
        try:
            if not stat.S_ISDIR(folder.lstat().st_mode):
                raise _refusal(relative)
        except FileNotFoundError:
            folder.mkdir(exist_ok=True)
    return folder / name


def vacate(folder: Path, relative: str) -> Path:
    """As `make_room`, for a path known to be plain, but removes whatever is in the way."""
    *parents, name = relative.split("/")
    for part in parents:
        folder /= part
        if folder.is_symlink() or not folder.is_dir():
            remove(folder)
            folder.mkdir()
    remove(folder / name)
    return folder / name


def _refusal(relative: str) -> BatonError:
    return BatonError(
        Code.RUN_UNREADABLE,
        f"The run names the file {relative[:200]!r}, which is not a plain path inside its folder. "
        "Its state has been edited or damaged: use an earlier handoff, or start a new run.",
    )
