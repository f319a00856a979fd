"""Turning SIGINT, SIGTERM and SIGHUP into an orderly stop."""

import asyncio
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_ECHO_SECONDS = 1.0  # `timeout` and shells send one signal twice: to the process and to its group


class Signals:
    def __init__(self) -> None:
        self.received: int | None = None  # the first
        self.listeners: list[Callable[[], object]] = []
        self._last = float("-inf")

    def handle(self, number: int) -> None:
        now = asyncio.get_running_loop().time()
        if now - self._last >= _ECHO_SECONDS:
            self._last = now
            self.received = self.received or number
            for listener in self.listeners:
                listener()


@contextmanager
def catching_signals() -> Iterator[Signals]:
    loop, signals = asyncio.get_running_loop(), Signals()
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    caught = [number for number in _STOPPING if not (under_nohup and number == signal.SIGHUP)]
    before = {number: signal.getsignal(number) for number in caught}
    for number in caught:
        loop.add_signal_handler(number, signals.handle, number)
    try:
        yield signals
    finally:
        for number, handler in before.items():
            loop.remove_signal_handler(number)
            signal.signal(number, handler)
