"""Work that must end before its owner does."""

import asyncio
from typing import Any


async def finish(task: asyncio.Future[Any]) -> None:
    """Wait for the task to end, and only then give in to a cancellation that came meanwhile."""
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled
