"""One lease in the driver's hands."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Literal, Protocol, TypeVar

from runner.engine.messages import Lease, StepResult
from runner.engine.reports import Receipt

T = TypeVar("T")

# The engine took the lease back, or the driver itself has to leave.
Stop = Literal["cancelled", "interrupted"]


class StoppedError(Exception):
    """The task was told to stop, and what it was doing has stopped."""


class Task:
    def __init__(self, lease: Lease, wake: Callable[[], None]) -> None:
        self.lease = lease
        self.result = StepResult(outcome="released", began=False)  # filled in as the work goes on
        self.stopping: Stop | None = None
        self.tokens = 0
        self._wake = wake
        self._current: asyncio.Task[Any] | None = None

    def count(self, tokens: int) -> None:
        self.tokens = tokens
        self._wake()

    def stop(self, why: Stop) -> None:
        if not self.stopping:
            self.stopping = why
            if self._current:
                self._current.cancel()

    async def until_stopped(self, work: Coroutine[Any, Any, T]) -> T:
        """Do something that `stop` may cut short. All else runs to its end, so no work is lost."""
        if self.stopping:
            work.close()
            raise StoppedError
        self._current = current = asyncio.create_task(work)
        try:
            return await current
        except asyncio.CancelledError:
            outer = asyncio.current_task()
            if outer and outer.cancelling():
                raise
            raise StoppedError from None
        finally:
            self._current = None


class Executor(Protocol):
    async def execute(self, task: Task) -> None:
        """Do the lease's work, leaving how it went in `task.result`."""

    async def reported(self, task: Task, receipt: Receipt) -> None:
        """Tidy up, once the result is safely stored."""
