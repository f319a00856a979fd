"""The life of a step's servers: start each, say why one does not start, link them, and stop."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from runner.agents.tool import LINE_LIMIT, SHAPE_ERRORS, McpLink, wait_uninterrupted
from runner.engine.messages import Confinement, McpSpec
from runner.errors import BatonError, Code
from runner.language.mcp_entries import PROJECT_FOLDER, expand
from runner.mcp.client import Client, ServerError, Transport
from runner.mcp.command_line import PROJECT_VARIABLE, CommandLine, anchored
from runner.mcp.hub import Hub, plain_name
from runner.mcp.stdio import ProcessTransport
from runner.process.supervise import Command, Runner
from runner.secrets.detection import detect_secrets
from runner.secrets.masker import Masker
from runner.secrets.withholding import StepEnvironment

START_SECONDS = 300  # it may have to download or build itself first

Links = tuple[list[McpLink], tuple[str, int]]  # with the endpoint that the agent must reach
# Prepares the files and the sandbox of a server that is a command.
Prepare = Callable[["Server"], Awaitable[tuple[Command, Runner]]]


@asynccontextmanager
async def serving(servers: Sequence["Server"], hub: Hub, prepare: Prepare) -> AsyncIterator[Links]:
    """Start the servers, and wait until each answers. They stop at the end of the block."""
    starting = [asyncio.create_task(server.start(prepare)) for server in servers]
    try:
        await asyncio.gather(*starting)
        async with hub:
            yield [link for server in servers if (link := server.link(hub))], hub.endpoint
            for server in servers:
                if plain_name(server.name) in hub.unused:
                    server.log("the agent never connected, so it had no tools")
    finally:
        await wait_uninterrupted(asyncio.gather(*map(Server.stop, servers, starting)))


class Server:
    def __init__(
        self,
        spec: McpSpec,
        env: StepEnvironment,
        confine: Confinement,
        worktree: Path,
        masker: Masker,
        log: Callable[[str], None],
    ) -> None:
        """`confine` is its step's. `masker` is for what it tells the agent, and learns its keys."""
        self.name, self.spec, self.env, self.confine = spec["name"], spec, env, confine.copy()
        self.stack = AsyncExitStack()  # closed once it has stopped
        self._worktree, self._masker, self._log = worktree, masker, log
        if "network" in confine and "network" in spec:
            self.confine["network"] = [*(confine["network"] or ()), *spec["network"]]
        env.variables["BATON_WORKTREE"] = str(worktree)
        for key in spec["keys"]:
            value = env.variables.get(key, "")
            is_address = re.fullmatch(r"https?://[\w.:-]+(/[\w.-]{0,15})*", value)  # no token fits
            if masker.for_logs.find(value.encode(errors="replace")) and not is_address:
                masker.add(key, value)

    @property
    def command_line(self) -> CommandLine:
        if "command" in self.spec:
            return CommandLine.of_script(self.spec["command"])
        return CommandLine.of_arguments([*map(self._expand, self.spec["argv"])])

    def variables(self, base: Path) -> dict[str, str]:
        """Return its environment, for a start in `base`."""
        variables = anchored(self.env.variables | self._expand_all(self.spec.get("env", {})), base)
        variables |= {"PWD": str(base), PROJECT_VARIABLE: str(base), "PYTHONDONTWRITEBYTECODE": "1"}
        if self.confine.get("network") is False:  # npx would retry for over a minute
            variables["npm_config_fetch_retries"] = "0"
        return variables

    async def start(self, prepare: Prepare) -> None:
        is_command, transport = "url" not in self.spec, None
        try:
            transport = await self._open(prepare)
            self._client = Client(transport, self._worktree if is_command else None)
            self.stack.push_async_callback(self._client.close)
            async with asyncio.timeout(START_SECONDS):
                self._tools = await self._client.initialize()
        except (ServerError, OSError, *SHAPE_ERRORS) as error:
            cause = _cause(error).rstrip(".") + "."
            if is_command and "network" in self.confine:
                cause += " Its network is limited: list any host that it needs under its `network`."
            if isinstance(transport, ProcessTransport) and transport.last_words:
                cause += f" It printed:{transport.last_words}"
            message = f'The MCP server "{self.name}" did not start: it {cause}'
            message = self._masker.for_logs.text(message)[: 16 * LINE_LIMIT]
            raise BatonError(Code.MCP_FAILED, message) from error
        if is_command:  # It may work in a folder of the base's files.
            note = f"The project is in {self._worktree}. Give this server absolute paths."
            own = self._client.greeting.get("instructions")
            self._client.greeting["instructions"] = f"{own}\n\n{note}" if own else note
        self._client.running.add_done_callback(self._on_end)

    async def stop(self, starting: asyncio.Task[None]) -> None:
        starting.cancel()
        await asyncio.gather(starting, return_exceptions=True)
        await self.stack.aclose()

    def link(self, hub: Hub) -> McpLink | None:
        name, count = plain_name(self.name), len(self._tools)
        allowed = [tool for tool in self._tools if hub.rules.allow(name, tool)]
        note = f"started, with {count} tool{'s' * (count != 1)}"
        if allowed != self._tools:
            note += f", of which this agent may use {len(allowed) or 'none'}"
        self.log(note)
        is_usable = allowed or hub.rules.allow(name, "*")  # it may have only resources
        return hub.link(name, self._client, allowed) if is_usable else None

    def log(self, text: str) -> None:
        self._log(f"mcp {self.name}: {self._masker.for_logs.text(text)}")

    async def _open(self, prepare: Prepare) -> Transport:
        if "url" not in self.spec:
            return ProcessTransport(*await prepare(self), self._masker, self.log)
        from runner.mcp.http import HttpTransport

        url, headers = self._expand(self.spec["url"]), self._expand_all(self.spec["headers"])
        return HttpTransport(url, headers, is_sse=self.spec["transport"] == "sse")

    def _expand(self, text: str) -> str:
        values = self.env.variables
        return expand(
            text, lambda name: "." if PROJECT_FOLDER.fullmatch(name) else values.get(name)
        )

    def _expand_all(self, given: Mapping[str, str]) -> dict[str, str]:
        """Expand an entry's `env` or `headers`, and mask any token that is written out there."""
        for name, text in given.items():
            for secret in () if "${" in text else detect_secrets(name, text, self._worktree):
                if not secret.logs_only:
                    self._masker.add(name, secret.value)
        return {name: self._expand(text) for name, text in given.items()}

    def _on_end(self, running: asyncio.Task[None]) -> None:
        if not running.cancelled():
            self.log(f"{running.exception()}, so its tools now fail")


def _cause(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return f"gave no answer in {START_SECONDS} seconds"
    if isinstance(error, OSError):
        return f"could not be given its files: {error}"
    return str(error) if isinstance(error, ServerError) else "gave an answer that is not MCP"
