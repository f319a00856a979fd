"""A file lock that allows one built-in driver per run and machine. The OS releases it on exit."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runner.errors import BatonError, Code

_TRIES, _PAUSE = 10, 0.02  # retry, because `is_held` takes the lock briefly


@contextmanager
def driver_lock(path: Path, run: str) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        for _ in range(_TRIES):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(_PAUSE)
        else:
            raise BatonError(
                Code.DRIVER_RUNNING,
                f"Another Baton is driving run {run} on this machine. Wait for it, watch it with "
                f"`baton status {run}`, or stop it with `baton cancel {run}`.",
            )
        yield


def is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
