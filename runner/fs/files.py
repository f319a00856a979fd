"""Walk and remove directory trees without following symlinks."""

import os
import shutil
from collections.abc import Iterator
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
