"""How far the pushing of branches has come, so that the run ref need not carry their commits."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager


class PushRounds:
    """A round tries to push some branches, as they stand at one revision of the run."""

    def __init__(self) -> None:
        self.expected = False  # whether this driver pushes each branch that a step reports on
        self.listeners: list[Callable[[], None]] = []  # told when a round ends
        self._current: Mapping[str, int] = {}  # branch -> revision
        self._done: dict[str, int] = {}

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
        """Whether what that line of history reports on the branch has its push still to come."""
        return self.expected and line >= self._done.get(branch, 0)

    def is_under_way(self, branch: str, line: int) -> bool:
        return line < self._current.get(branch, 0)
