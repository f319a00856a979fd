"""Describes files: names for messages, and stamps and fingerprints that detect a change."""

import hashlib
import os
import stat
from collections.abc import Sequence
from pathlib import Path

_NAMED = 20


def printable(path: str) -> str:
    """The path, quoted and escaped if it holds a control character."""
    return path if path.isprintable() else ascii(path)


def naming(paths: Sequence[str]) -> str:
    """Paths for a message."""
    shown = map(printable, paths[:_NAMED])
    more = len(paths) - _NAMED
    return ", ".join(shown) + (f" and {more} more" if more > 0 else "")


def stamp(path: Path, *, follow: bool = False) -> tuple[int, ...] | None:
    """Changes whenever the file does."""
    try:
        facts = os.stat(path, follow_symlinks=follow)  # noqa: PTH116 (quicker)
    except OSError:
        return None
    return (facts.st_ino, facts.st_mode, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)


def fingerprint(path: Path) -> str:
    """Its kind and content, as far as git would care."""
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


def file_clock(folder: Path) -> int:
    """The time now, as the file system would put it on a file."""
    os.utime(folder)
    return folder.stat().st_ctime_ns
