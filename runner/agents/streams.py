"""An agent's standard streams: split its output into lines, and write to it while it runs."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple, Self

from runner.agents.tool import Json
from runner.secrets.masker import Masker

EVENT_LIMIT = 64 * 2**20
TEXT_LIMIT = 64 * 2**10


class Lines:
    """An output sink that calls `on_line` per line, and for the last one on leaving its `with`."""

    def __init__(self, on_line: Callable[[str], None], limit: int = EVENT_LIMIT) -> None:
        self._on_line = on_line
        self._limit = limit  # Longer lines are passed on in parts, to bound memory.
        self._line = bytearray()

    def __call__(self, data: bytes) -> None:
        *ended, rest = data.split(b"\n")
        for piece in ended:
            self._line += piece
            self._flush()
        self._line += rest
        if len(self._line) > self._limit:
            self._flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._flush()

    def _flush(self) -> None:
        line, self._line = self._line.decode(errors="replace").rstrip(), bytearray()
        if line:
            self._on_line(line)


class MaskedLines(Lines):
    """Masks the output before splitting it, because a secret may span lines."""

    def __init__(self, masker: Masker, on_line: Callable[[str], None]) -> None:
        super().__init__(on_line, TEXT_LIMIT)
        self._stream = masker.stream()

    def __call__(self, data: bytes) -> None:
        super().__call__(self._stream.feed(data))

    def __exit__(self, *_: object) -> None:
        super().__call__(self._stream.finish())
        super().__exit__()


class StdinPipe(NamedTuple):
    descriptor: int  # The program's end of the pipe.
    transport: asyncio.WriteTransport

    def send(self, message: Json) -> None:
        if not self.transport.is_closing():
            line = json.dumps(message, ensure_ascii=False) + "\n"
            self.transport.write(line.encode(errors="replace"))

    def close(self) -> None:
        """Send end-of-file after all pending messages."""
        self.transport.close()


@asynccontextmanager
async def open_stdin_pipe() -> AsyncIterator[StdinPipe]:
    read_end, write_end = os.pipe()
    with os.fdopen(read_end, "rb"):
        loop, pipe = asyncio.get_running_loop(), os.fdopen(write_end, "wb")
        transport, _ = await loop.connect_write_pipe(asyncio.Protocol, pipe)
        try:
            yield StdinPipe(read_end, transport)
        finally:
            if transport.get_write_buffer_size():  # The program exited without reading everything.
                transport.abort()
            transport.close()
