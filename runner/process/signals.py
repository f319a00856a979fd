"""Turns SIGINT, SIGTERM and SIGHUP into a graceful shutdown."""

from __future__ import annotations

import asyncio
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runner.process.sentinel import Sentinels

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_DEBOUNCE_SECONDS = 1.0  # `timeout` and shells signal both the process and its group


class Signals:
    def __init__(self) -> None:
        self.received: int | None = None  # the first signal's number
        self.listeners: list[Callable[[], object]] = []
        self.sentinels: Sentinels | None = None
        self._last_signal_at = float("-inf")
        self._sigterm_expected = False

    def anticipate_sigterm(self) -> None:
        """Act now on a SIGTERM that is about to arrive, and do not count it again when it does."""
        if not self.received:
            self.handle(signal.SIGTERM)
            self._sigterm_expected = True

    async def wait_for_possible_stop(self, step_seconds: float) -> None:
        """Wait until it is clear that a step's failure was not caused by the job being stopped."""
        if self.sentinels:
            await self.sentinels.wait_for_stop(step_seconds)

    def handle(self, number: int) -> None:
        now = asyncio.get_running_loop().time()
        if self._sigterm_expected and number == signal.SIGTERM:
            self._sigterm_expected, self._last_signal_at = False, now
        elif now - self._last_signal_at >= _DEBOUNCE_SECONDS:
            self._last_signal_at = now
            self.received = self.received or number
            for listener in self.listeners:
                listener()


@contextmanager
def catching_signals(*, steps_stop_first: bool = False) -> Iterator[Signals]:
    """Handle stop signals. Set `steps_stop_first` if the CI runner signals steps before Baton."""
    loop, signals = asyncio.get_running_loop(), Signals()
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    caught = [number for number in _STOP_SIGNALS if not (under_nohup and number == signal.SIGHUP)]
    previous_handlers = {number: signal.getsignal(number) for number in caught}
    for number in caught:
        loop.add_signal_handler(number, signals.handle, number)
    if steps_stop_first and sys.platform == "linux":
        from runner.process import sentinel

        signals.sentinels = sentinel.Sentinels(signals.anticipate_sigterm)
    try:
        yield signals
    finally:
        if signals.sentinels:
            signals.sentinels.close()
        for number, handler in previous_handlers.items():
            loop.remove_signal_handler(number)
            signal.signal(number, handler)
