"""Detect changes to files by metadata or content, and format paths for messages."""

import hashlib
import os
import stat
from collections.abc import Sequence
from pathlib import Path

_MAX_PATHS_SHOWN = 20


def printable(path: str) -> str:
    """Return the path, quoted and escaped if it contains a control character."""
    return path if path.isprintable() else ascii(path)


def format_paths(paths: Sequence[str]) -> str:
    """Join paths with commas for a message, shortening a long list with "and N more"."""
    shown = map(printable, paths[:_MAX_PATHS_SHOWN])
    more = len(paths) - _MAX_PATHS_SHOWN
    return ", ".join(shown) + (f" and {more} more" if more > 0 else "")


def by_folder(paths: Sequence[str]) -> Sequence[str]:
    """Replace the paths by their top folders, if there are too many to show."""
    if len(paths) <= _MAX_PATHS_SHOWN:
        return paths
    return list(dict.fromkeys("".join(path.partition("/")[:2]) for path in paths))


def stamp(path: Path, *, follow: bool = False) -> tuple[int, ...] | None:
    """Return metadata that changes whenever the file does, or None if `stat` fails."""
    try:
        info = os.stat(path, follow_symlinks=follow)  # noqa: PTH116 (quicker)
    except OSError:
        return None
    return (info.st_ino, info.st_mode, info.st_size, info.st_mtime_ns, info.st_ctime_ns)


def fingerprint(path: Path) -> str:
    """Return a summary of what git tracks for a path: type, executable bit and content."""
    try:
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            return f"link {path.readlink()}"
        if not stat.S_ISREG(mode):
            return "other"
        with path.open("rb") as file:
            return f"{mode & stat.S_IXUSR} {hashlib.file_digest(file, 'sha256').hexdigest()}"
    except PermissionError:
        return f"unreadable {stamp(path)}"
    except OSError:
        return "absent"


def file_system_time(folder: Path) -> int:
    """Return the current time by the file system's clock, in nanoseconds. Touches `folder`."""
    os.utime(folder)
    return folder.stat().st_ctime_ns
