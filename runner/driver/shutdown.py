"""Shutting the driver down early: on a signal, an error, an expired token or a time limit."""

import asyncio
import logging
from collections.abc import Awaitable

from runner.driver.lease_loop import LeaseLoop
from runner.git.errors import CredentialsExpired
from runner.process.signals import Signals

logger = logging.getLogger(__name__)

# GitHub kills a job 7.5 seconds after it first signals it, and a step may take 5 to stop.
STEPS_TIMEOUT, SHUTDOWN_TIMEOUT = 6.0, 6.6


class Shutdown:
    """Tracks whether the driver must end early, and why.

    An *interrupt* ends the steps and releases their leases; branches are still pushed. A *stop*
    also cancels whatever runs under `unless_stopped`.
    """

    def __init__(self, signals: Signals, *, hands_off: bool) -> None:
        """Set `hands_off` if a plug-in needs time to save the run for a later job."""
        self.signals, self.hands_off = signals, hands_off
        self.error: BaseException | None = None  # the first one; raised once the run is saved
        self.token_expiry: str | None = None  # the message, if a token expired
        self._lease_loop: LeaseLoop | None = None
        self._is_interrupted = False
        self._is_winding_down = False
        self._stopped = asyncio.Event()
        self._stopped_at = 0.0
        signals.listeners.append(self._on_signal)

    def attach(self, lease_loop: LeaseLoop) -> None:
        """Attach the lease loop. If shutdown has already begun, it will start no step."""
        self._lease_loop = lease_loop
        if self._is_interrupted or self._is_winding_down:
            lease_loop.interrupt()

    def interrupt(self) -> None:
        """Interrupt the steps and release their leases. Further calls do nothing."""
        if not self._is_interrupted:
            self._is_interrupted = True
            self._interrupt_steps()

    def wind_down(self) -> None:
        """Like `interrupt`, but let running deliveries finish."""
        self._is_winding_down = True
        if self._lease_loop:
            self._lease_loop.wind_down()

    def fail(self, error: BaseException) -> None:
        """Stop for this error. An expired token only interrupts: the next job gets a new one."""
        self.interrupt()
        if not isinstance(error, CredentialsExpired):
            self.error = self.error or error
            self._stop()
        elif not self.token_expiry:
            self.token_expiry = f"{error.message}\nThe work so far is kept, and no step has failed."
            logger.warning(f"stopping here. {self.token_expiry}")

    async def unless_stopped(self, work: Awaitable[None], within: float = 0) -> None:
        """Await `work`, but cancel it `within` seconds after a stop.

        It always runs at least until it first suspends.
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
        self.interrupt()
        self._stop()
        if self.hands_off:
            asyncio.get_running_loop().call_later(STEPS_TIMEOUT, self._interrupt_steps)

    def _interrupt_steps(self) -> None:
        """Interrupt the lease loop. After a second call, it no longer waits for the steps."""
        if self._lease_loop:
            self._lease_loop.interrupt()

    def _stop(self) -> None:
        if not self._stopped.is_set():
            self._stopped_at = asyncio.get_running_loop().time()
            self._stopped.set()
