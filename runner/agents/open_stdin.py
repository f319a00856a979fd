"""A standard input that stays open, for a program that is answered while it runs."""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from runner.agents.tool import Json


class OpenStdin(NamedTuple):
    descriptor: int  # the program's end
    transport: asyncio.WriteTransport

    def send(self, message: Json) -> None:
        if not self.transport.is_closing():
            line = json.dumps(message, ensure_ascii=False) + "\n"
            self.transport.write(line.encode(errors="replace"))

    def close(self) -> None:
        """The program gets the end of its input, after all that was sent."""
        self.transport.close()


@asynccontextmanager
async def open_channel() -> AsyncIterator[OpenStdin]:
    theirs, ours = os.pipe()
    with os.fdopen(theirs, "rb"):
        loop, pipe = asyncio.get_running_loop(), os.fdopen(ours, "wb")
        transport, _ = await loop.connect_write_pipe(asyncio.Protocol, pipe)
        try:
            yield OpenStdin(theirs, transport)
        finally:
            if transport.get_write_buffer_size():  # it ended without reading everything
                transport.abort()
            transport.close()
