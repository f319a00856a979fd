"""Changing a folder that a step may have tampered with. Nothing here follows a symlink."""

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
    """All beneath a folder. A folder comes before its content, and may be mended or removed."""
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


def vacate(top: Path, relative: str) -> Path:
    """Clear the way for a new file beneath `top`, and give its path."""
    *parents, name = relative.split("/")
    for part in parents:
        top /= part
        if top.is_symlink() or not top.is_dir():
            remove(top)
            top.mkdir()
    remove(top / name)
    return top / name


def put(path: Path, content: bytes) -> None:
    """Make a file hold this, so that no reader sees half of it."""
    if not path.is_symlink() and path.is_file() and path.read_bytes() == content:
        return
    draft = path.with_name(f".baton-draft-{os.getpid()}")
    remove(draft)  # a step may have left a link of that name
    draft.write_bytes(content)
    if path.is_dir():
        remove(path)
    draft.replace(path)
