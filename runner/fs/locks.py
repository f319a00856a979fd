"""Exclusive file locks. They use flock, so a killed process leaves none behind."""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

_POLL_SECONDS = 0.05


def try_lock(file: Path) -> int | None:
    """Return a descriptor that holds the lock until it is closed, or None if it is taken."""
    descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


@asynccontextmanager
async def locked(file: Path) -> AsyncIterator[None]:
    file.parent.mkdir(parents=True, exist_ok=True)
    while (descriptor := try_lock(file)) is None:
        await asyncio.sleep(_POLL_SECONDS)
    try:
        yield
    finally:
        os.close(descriptor)
