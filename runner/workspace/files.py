"""Files in a tree that a step may have tampered with. Nothing here follows a symlink unasked."""

import hashlib
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

_NAMED = 20


def naming(paths: Sequence[str]) -> str:
    """Paths for a message."""
    shown = [path if path.isprintable() else ascii(path) for path in paths[:_NAMED]]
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
    draft.write_bytes(content)
    if path.is_dir():
        remove(path)
    draft.replace(path)


def file_clock(folder: Path) -> int:
    """The time now, as the file system would put it on a file."""
    os.utime(folder)
    return folder.stat().st_ctime_ns
