"""Sinks that turn a process's output into lines. Leaving the `with` passes on the last one."""

from collections.abc import Callable
from typing import Self

from runner.secrets.masker import Masker

EVENT_LIMIT = 64 * 2**20
TEXT_LIMIT = 64 * 2**10


class Lines:
    def __init__(self, on_line: Callable[[str], None], limit: int = EVENT_LIMIT) -> None:
        """A line that grows past `limit` bytes is passed on in parts, to bound the memory."""
        self._on_line = on_line
        self._limit = limit
        self._line = bytearray()

    def __call__(self, data: bytes) -> None:
        *ended, rest = data.split(b"\n")
        for piece in ended:
            self._line += piece
            self._pass_on()
        self._line += rest
        if len(self._line) > self._limit:
            self._pass_on()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pass_on()

    def _pass_on(self) -> None:
        line, self._line = self._line.decode(errors="replace").rstrip(), bytearray()
        if line:
            self._on_line(line)


class MaskedLines(Lines):
    """Masks first, since a secret may span lines."""

    def __init__(self, masker: Masker, on_line: Callable[[str], None]) -> None:
        super().__init__(on_line, TEXT_LIMIT)
        self._stream = masker.stream()

    def __call__(self, data: bytes) -> None:
        super().__call__(self._stream.feed(data))

    def __exit__(self, *_: object) -> None:
        super().__call__(self._stream.finish())
        super().__exit__()
