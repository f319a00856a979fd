"""Write files atomically, and walk and remove directory trees without following symlinks."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def remove(path: Path) -> None:
    """Remove a file, symlink or folder if it exists, including read-only folders."""
    if path.is_symlink() or not path.is_dir():
        if os.path.lexists(path):
            path.unlink()
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        path.chmod(0o700)
        for entry in walk(path):
            if entry.is_dir(follow_symlinks=False):
                Path(entry).chmod(0o700)
        shutil.rmtree(path)


def walk(root: Path) -> Iterator[os.DirEntry[str]]:
    """Yield each entry under `root`, parents first. The caller may change or remove an entry."""
    folders = [str(root)]
    while folders:
        try:
            entries = list(os.scandir(folders.pop()))
        except FileNotFoundError:
            continue
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            yield entry


@contextmanager
def atomic_replace(path: Path, draft_name: str | None = None) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds.

    A file with a single writer can use a fixed `draft_name`, so that crashes leave at most one.
    """
    draft = path.with_name(draft_name or f".baton-draft-{os.urandom(6).hex()}")
    remove(draft)
    try:
        yield draft
        draft.replace(path)
    except BaseException:
        remove(draft)
        raise


def write_atomic(path: Path, content: bytes) -> None:
    """Write `content` to `path` atomically, replacing any symlink or folder there."""
    if not path.is_symlink() and path.is_file() and path.read_bytes() == content:
        return
    with atomic_replace(path) as draft:
        draft.write_bytes(content)
        if path.is_dir():
            remove(path)


def is_disk_full(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
