"""Turning SIGINT, SIGTERM and SIGHUP into an orderly stop."""

from __future__ import annotations

import asyncio
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runner.process.sentinel import Sentinels

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_ECHO_SECONDS = 1.0  # `timeout` and shells send one signal twice: to the process and to its group


class Signals:
    def __init__(self) -> None:
        self.received: int | None = None  # the first
        self.listeners: list[Callable[[], object]] = []
        self.sentinels: Sentinels | None = None
        self._last = float("-inf")
        self._foreseen = False

    def foresee(self) -> None:
        """Act now on a SIGTERM that is on its way. When it comes, it is not a second signal."""
        if not self.received:
            self.handle(signal.SIGTERM)
            self._foreseen = True

    async def before_failure(self, step_seconds: float) -> None:
        """Wait for as long as a failure could yet turn out to be part of a stop."""
        if self.sentinels:
            await self.sentinels.wait_for_stop(step_seconds)

    def handle(self, number: int) -> None:
        now = asyncio.get_running_loop().time()
        if self._foreseen and number == signal.SIGTERM:
            self._foreseen, self._last = False, now
        elif now - self._last >= _ECHO_SECONDS:
            self._last = now
            self.received = self.received or number
            for listener in self.listeners:
                listener()


@contextmanager
def catching_signals(*, steps_hear_first: bool = False) -> Iterator[Signals]:
    """`steps_hear_first` is for a job whose runner may signal Baton's children long before it."""
    loop, signals = asyncio.get_running_loop(), Signals()
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    caught = [number for number in _STOPPING if not (under_nohup and number == signal.SIGHUP)]
    before = {number: signal.getsignal(number) for number in caught}
    for number in caught:
        loop.add_signal_handler(number, signals.handle, number)
    if steps_hear_first and sys.platform == "linux":
        from runner.process import sentinel

        signals.sentinels = sentinel.Sentinels(signals.foresee)
    try:
        yield signals
    finally:
        if signals.sentinels:
            signals.sentinels.close()
        for number, handler in before.items():
            loop.remove_signal_handler(number)
            signal.signal(number, handler)
