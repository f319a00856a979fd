"""Rate limiting of background pushes, and tracking of the branch pushes that are still due."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import cached_property

from runner.project.project import Project


class PushPace:
    """Limits background pushes to the rate that the forge recommends.

    A token bucket that holds one minute's pushes. Changes made during a wait share one push.
    """

    def __init__(self, per_minute: float | None, minute: float = 60) -> None:
        self._interval = minute / per_minute if per_minute else 0
        self._burst = minute - self._interval
        self._full_at = 0.0
        self._urgent_waiters = 0
        self._urgent = asyncio.Event()

    @classmethod
    def of_origin(cls, url: str, env: Mapping[str, str]) -> "PushPace":
        from providers.errors import ProviderError
        from providers.repository import from_origin

        try:
            return cls(from_origin(url, env).provider.pushes_per_minute)
        except ProviderError:
            return cls(None)

    def reserve(self, now: float) -> float:
        """Reserve one push, and return the seconds to wait before it."""
        wait = max(0.0, self._full_at - self._burst - now)
        self._full_at = max(self._full_at, now) + self._interval
        return wait

    async def wait(self) -> None:
        if not self._urgent_waiters and (
            seconds := self.reserve(asyncio.get_running_loop().time())
        ):
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._urgent.wait()
                self._full_at -= self._interval  # refund it, or later pushes would wait longer

    @contextmanager
    def unthrottled(self) -> Iterator[None]:
        """Suspend the rate limit while a step waits for origin to be up to date."""
        self._urgent_waiters += 1
        self._urgent.set()
        try:
            yield
        finally:
            self._urgent_waiters -= 1
            if not self._urgent_waiters:
                self._urgent.clear()


class PushSchedule:
    """Tracks branch pushes, so that the run ref can leave out commits that a branch will carry.

    A round is one attempt to push some branches, as they are at one revision of the run.
    """

    def __init__(self, project: Project) -> None:
        self._project = project
        self.expected = False  # whether this driver pushes each branch that a step reports on
        self.listeners: list[Callable[[], None]] = []  # called when a round ends
        self._current: Mapping[str, int] = {}  # branch -> revision
        self._done: dict[str, int] = {}

    @cached_property
    def pace(self) -> PushPace:
        repository = self._project.repository
        return PushPace.of_origin(repository.origin.url if repository else "", self._project.env)

    @asynccontextmanager
    async def round(self, branches: Iterable[str], revision: int) -> AsyncIterator[None]:
        self._current = dict.fromkeys(branches, revision)
        try:
            yield
        finally:
            self._done.update(self._current)
            self._current = {}
            for listener in self.listeners:
                listener()

    def is_due(self, branch: str, line: int) -> bool:
        """Return whether the commit reported at that line of history is still to be pushed."""
        return self.expected and line >= self._done.get(branch, 0)

    def is_under_way(self, branch: str, line: int) -> bool:
        return line < self._current.get(branch, 0)
