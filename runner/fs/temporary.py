"""Temporary folders that the next driver removes, should their process be killed.

Each has a lock file, which the system frees when the process dies. So a folder that is in use is
safe from every other Baton, also from one in another container.
"""

import fcntl
import os
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

from runner.fs.files import remove

_PREFIX = "baton-tmp-"


class TemporaryFolder:
    """An empty, private folder. It lasts until it is closed, or this object is collected."""

    def __init__(self, parent: Path | None = None) -> None:
        """`parent` must be one that `clear_abandoned` is given. By default it is the system's."""
        lock = None
        while lock is None:  # until it is locked, another Baton may take it for abandoned
            top = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent)).resolve()
            lock = _lock(top)
        self._finalizer = weakref.finalize(self, _release, top, lock)
        self.path = top / "in"  # short, since a socket's path has room for about 100 bytes
        self.path.mkdir(mode=0o700)

    def close(self) -> None:
        self._finalizer()

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.close()


def clear_abandoned(*parents: Path) -> None:
    """Remove this user's folders whose process is dead, from these and from the system's."""
    with suppress(OSError):
        parents += (Path(tempfile.gettempdir()),)
    for parent in parents:
        for top in parent.glob(f"{_PREFIX}*"):
            with suppress(OSError):
                is_ours = not top.is_symlink() and top.stat().st_uid == os.geteuid()
                if is_ours and (lock := _lock(top)) is not None:
                    _release(top, lock)


def _lock(top: Path) -> int | None:
    """The open lock file. None if another process has it, or has removed the folder."""
    try:
        lock = os.open(top / "lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except FileNotFoundError:
        return None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(lock), (top / "lock").stat()):
            return lock
    except (BlockingIOError, FileNotFoundError):
        pass
    except OSError:
        os.close(lock)
        raise
    os.close(lock)
    return None


def _release(top: Path, lock: int) -> None:
    with suppress(OSError):  # what is left is the next driver's to remove
        remove(top)
    os.close(lock)
