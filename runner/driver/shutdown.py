"""Ending a driver's work early: on a signal, an error, an expired token or a time limit."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable

from runner.driver.lease_loop import LeaseLoop
from runner.git.errors import CredentialsExpired
from runner.process.signals import Signals

logger = logging.getLogger(__name__)

# GitHub kills a job 7.5 seconds after it first signals it, and a step may take 5 to stop.
STEPS_SECONDS, ALL_SECONDS = 6.0, 6.6


class Shutdown:
    """Knows whether the driver has to end early, and why.

    To *leave* is to interrupt the steps and put them back; branches are still pushed. A *stop*
    also cuts short whatever runs under `unless_stopped`.
    """

    def __init__(self, signals: Signals, *, hands_off: bool) -> None:
        """`hands_off`: a plug-in saves the run for a later job, and needs time for that."""
        self.signals, self.hands_off = signals, hands_off
        self.error: BaseException | None = None  # the first, to raise once the run is saved
        self.token_expiry: str | None = None  # the message, if that made the driver leave
        self._lease_loop: LeaseLoop | None = None
        self._has_left = False
        self._is_winding_down = False
        self._stopped = asyncio.Event()
        self._stopped_at = 0.0
        signals.listeners.append(self._on_signal)

    def control(self, lease_loop: LeaseLoop) -> None:
        """Take charge of the loop, which starts no step if the driver is already leaving."""
        self._lease_loop = lease_loop
        if self._has_left or self._is_winding_down:
            lease_loop.leave()

    def leave(self) -> None:
        """Interrupt the steps and put them back. Further calls do nothing."""
        if not self._has_left:
            self._has_left = True
            self._interrupt_steps()

    def wind_down(self) -> None:
        """As `leave`, but the deliveries that have begun are finished."""
        self._is_winding_down = True
        if self._lease_loop:
            self._lease_loop.wind_down()

    def fail(self, error: BaseException) -> None:
        """Stop for this error. For an expired token only leave, since the next job gets its own."""
        self.leave()
        if not isinstance(error, CredentialsExpired):
            self.error = self.error or error
            self._stop()
        elif not self.token_expiry:
            self.token_expiry = f"{error.message}\nThe work so far is kept, and no step has failed."
            logger.warning(f"stopping here. {self.token_expiry}")

    async def unless_stopped(self, work: Awaitable[None], within: float = 0) -> None:
        """Do the work, but for no longer than `within` seconds after a stop.

        It always runs at least as far as its first wait.
        """

        async def expire() -> None:
            await self._stopped.wait()
            await asyncio.sleep(self._stopped_at + within - asyncio.get_running_loop().time())

        task, timer = asyncio.ensure_future(work), asyncio.create_task(expire())
        await asyncio.wait([task, timer], return_when=asyncio.FIRST_COMPLETED)
        timer.cancel()
        task.cancel()
        await asyncio.wait([task, timer])
        if not task.cancelled():
            task.result()

    def _on_signal(self) -> None:
        if self._stopped.is_set():
            self._interrupt_steps()
            return
        self.leave()
        self._stop()
        if self.hands_off:
            asyncio.get_running_loop().call_later(STEPS_SECONDS, self._interrupt_steps)

    def _interrupt_steps(self) -> None:
        """The second time, the loop no longer waits for them to end."""
        if self._lease_loop:
            self._lease_loop.leave()

    def _stop(self) -> None:
        if not self._stopped.is_set():
            self._stopped_at = asyncio.get_running_loop().time()
            self._stopped.set()
