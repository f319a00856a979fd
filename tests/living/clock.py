"""An event loop whose clock jumps to the next timer, so that a trial's days take no time."""

import asyncio
import selectors

EPOCH = 1_800_000_000


class _JumpingSelector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.now += timeout
        return []


class SimulatedLoop(asyncio.SelectorEventLoop):
    """It has no I/O and no threads, so the order of its tasks depends only on their timers."""

    def __init__(self) -> None:
        self._jumping = _JumpingSelector()
        super().__init__(self._jumping)
        self._tasks: set[asyncio.Task] = (
            set()
        )  # kept, since a killed job leaves some that never end
        self._clock_resolution = 1e-6  # a float that counts days has no nanoseconds

    def create_task(self, *arguments, **options):
        self._tasks.add(task := super().create_task(*arguments, **options))
        task.add_done_callback(self._tasks.discard)
        return task

    def time(self) -> float:
        return self._jumping.now

    def unix_time(self) -> float:
        return EPOCH + self._jumping.now

    def run_in_executor(self, executor, function, *arguments):
        future = self.create_future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future
