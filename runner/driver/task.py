"""The state of one leased step while it executes, and the interface of its executor."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import Any, Literal, Protocol, TypeVar

from runner.engine.messages import Lease, Limit, StepResult, Usage
from runner.engine.reports import Receipt

T = TypeVar("T")

# "cancelled": the engine revoked the lease. "interrupted": the driver is shutting down.
StopReason = Literal["cancelled", "interrupted"]


class StoppedError(Exception):
    """The task was stopped before it had a result."""


class Task:
    def __init__(self, lease: Lease, wake: Callable[[], None]) -> None:
        self.lease = lease
        self.result = StepResult(outcome="released", began=False)  # filled in as the work goes on
        self.stopping: StopReason | None = None
        self.tokens = 0
        self.usage: Usage = {}
        self._wake = wake
        self._current: asyncio.Task[Any] | None = None

    def count_tokens(self, tokens: int, usage: Usage) -> None:
        # The engine keeps it, to compare with the next, and the caller goes on changing its own.
        self.tokens, self.usage = tokens, usage.copy()
        self._wake()

    @cached_property
    def limit(self) -> asyncio.Future[Limit]:
        """Is done once the step has reached a limit at which its agent's turn ends."""
        future: asyncio.Future[Limit] = asyncio.get_running_loop().create_future()
        if "limit" in self.lease:
            future.set_result(self.lease["limit"])
        return future

    def stop(self, reason: StopReason) -> None:
        if not self.stopping:
            self.stopping = reason
            if self._current:
                self._current.cancel()

    async def until_stopped(self, work: Coroutine[Any, Any, T]) -> T:
        """Await work that `stop` may cancel. Other work always finishes, so that none is lost."""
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
        """Execute the lease, and put the outcome in `task.result`."""

    async def reported(self, task: Task, receipt: Receipt) -> None:
        """Clean up after the result has been stored."""
