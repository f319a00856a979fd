"""The transport to an MCP server that is a process of Baton's."""

import asyncio
from collections import deque
from collections.abc import Callable

from runner.agents.builtin import parse_record
from runner.agents.streams import Lines, MaskedLines, StdinPipe, open_stdin_pipe
from runner.agents.tool import LINE_LIMIT, Json, wait_uninterrupted
from runner.errors import BatonError
from runner.mcp.client import ServerError, Transport
from runner.process.shell import describe_exit
from runner.process.supervise import Command, Runner
from runner.secrets.masker import Masker

EXIT_SECONDS = 1  # for a server to end by itself once its input is closed


class ProcessTransport(Transport):
    def __init__(
        self, command: Command, run: Runner, masker: Masker, log: Callable[[str], None]
    ) -> None:
        self._command, self._run, self._masker, self._log = command, run, masker, log
        self._stdin: asyncio.Future[StdinPipe] = asyncio.get_running_loop().create_future()
        self._printed: deque[str] = deque(maxlen=8)

    @property
    def last_words(self) -> str:
        return "".join(f"\n{line}" for line in self._printed)

    async def run(self) -> None:
        async with open_stdin_pipe() as stdin:
            self._stdin.set_result(stdin)
            command = self._command._replace(stdin=stdin.descriptor)
            with Lines(self._on_line) as out, MaskedLines(self._masker, self._on_text) as err:
                process = asyncio.ensure_future(self._run(command, out, err))
                try:
                    status = await asyncio.shield(process)
                except BatonError as error:
                    raise ServerError(f"could not be started. {error.message}") from error
                finally:
                    # `docker run` leaves its container running at a signal, but not at this.
                    stdin.close()
                    asyncio.get_running_loop().call_later(EXIT_SECONDS, process.cancel)
                    await wait_uninterrupted(process)
        raise ServerError(describe_exit(status))

    async def send(self, message: Json) -> None:
        (await asyncio.shield(self._stdin)).send(message)

    def _on_line(self, line: str) -> None:
        if "jsonrpc" in (message := parse_record(line)):
            self.on_message(message)
        else:
            self._on_text(line)

    def _on_text(self, text: str) -> None:
        line = self._masker.for_logs.text(text)[: 2 * LINE_LIMIT]
        self._printed.append(line)
        self._log(line)
