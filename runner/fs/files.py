"""Walks and removes folders, whatever a step did to them. Nothing here follows a symlink."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path


def remove(path: Path) -> None:
    """Remove whatever is there, read-only folders too."""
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


def walk(top: Path) -> Iterator[os.DirEntry[str]]:
    """All beneath a folder. A folder comes before its content, and may be changed or removed."""
    folders = [str(top)]
    while folders:
        try:
            entries = list(os.scandir(folders.pop()))
        except FileNotFoundError:
            continue
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            yield entry
