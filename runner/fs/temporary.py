"""Temporary folders that the next driver removes if their process is killed.

Each has a lock file, which the OS releases when the process dies. That protects a folder in use
from every other Baton process, even one in another container.
"""

import fcntl
import os
import tempfile
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path

from runner.fs.files import remove

_PREFIX = "baton-tmp-"


class TemporaryFolder:
    """An empty, private folder that is removed when closed or garbage-collected."""

    def __init__(self, parent: Path | None = None) -> None:
        """`parent` defaults to the system's. Any other must also be passed to `clear_abandoned`."""
        lock = None
        while lock is None:  # another process may remove it as abandoned before it is locked
            root = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent)).resolve()
            lock = _try_lock(root)
        self._finalizer = weakref.finalize(self, _remove_and_unlock, root, lock)
        self.path = root / "in"  # short, because socket paths are limited to about 100 bytes
        self.path.mkdir(mode=0o700)

    def close(self) -> None:
        self._finalizer()

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.close()


def clear_abandoned(*parents: Path) -> None:
    """Remove this user's unlocked folders from `parents` and the system's temporary folder."""
    with suppress(OSError):
        parents += (Path(tempfile.gettempdir()),)
    for parent in parents:
        for root in parent.glob(f"{_PREFIX}*"):
            with suppress(OSError):
                is_ours = not root.is_symlink() and root.stat().st_uid == os.geteuid()
                if is_ours and (lock := _try_lock(root)) is not None:
                    _remove_and_unlock(root, lock)


def _try_lock(root: Path) -> int | None:
    """Lock a folder and return the descriptor, or None if it is already locked or was removed."""
    try:
        lock = os.open(root / "lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except FileNotFoundError:
        return None
    with ExitStack() as cleanup, suppress(BlockingIOError, FileNotFoundError):
        cleanup.callback(os.close, lock)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(lock), (root / "lock").stat()):
            cleanup.pop_all()
            return lock
    return None


def _remove_and_unlock(root: Path, lock: int) -> None:
    with suppress(OSError):  # the next driver removes anything that is left
        remove(root)
    os.close(lock)
