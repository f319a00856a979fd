"""Starts a prompt's MCP servers, each with its own keys, files and sandbox."""

import asyncio
import os
import re
import shutil
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

from runner.agents.registry import TOOLS
from runner.agents.tool import LINE_LIMIT, SHAPE_ERRORS, McpLink, PromptUsage, wait_uninterrupted
from runner.driver.steps.command import check_withheld, run_setup
from runner.driver.steps.environment import SandboxAccess, StepContext
from runner.engine.messages import Confinement, EnvScope, McpSpec
from runner.engine.reports import MAX_DENIED
from runner.errors import BatonError, Code
from runner.fs.temporary import TemporaryFolder
from runner.language.mcp_entries import PROJECT_FOLDER, expand
from runner.mcp.client import Client, ServerError, Transport
from runner.mcp.command_line import PROJECT_VARIABLE, CommandLine, anchored
from runner.mcp.hub import Hub, ToolRules, plain_name
from runner.mcp.stdio import ProcessTransport
from runner.process.shell import shell
from runner.process.supervise import Command
from runner.sandbox.home import PROGRAM_FOLDERS
from runner.secrets.detection import detect_secrets
from runner.secrets.masker import Masker
from runner.secrets.withholding import StepEnvironment, proxy_variables
from runner.views.phrases import count as count_of
from runner.workspace import base_copy
from runner.workspace.worktree import sandbox_home

START_SECONDS = 300  # it may have to download or build itself first


class Servers(NamedTuple):
    links: list[McpLink]
    endpoint: tuple[str, int]  # which the agent's sandbox must reach


@asynccontextmanager
async def running_servers(
    context: StepContext, spent: PromptUsage, tool_keys: Collection[str], *, logs_calls: bool
) -> AsyncIterator[Servers]:
    """Start the lease's servers, and wait until each answers. They stop at the end of the block."""
    lease, denials = context.task.lease, count()

    def on_call(call: str, is_allowed: bool) -> None:
        line = context.masker.for_logs.text(call)[:LINE_LIMIT]
        if logs_calls:
            context.output.line(f"{'calls' if is_allowed else 'denied or failed'}: {line}")
        if not is_allowed and len(spent.denied) < MAX_DENIED:
            spent.denied[f"mcp-{next(denials)}"] = line

    denied = [rule for spec in TOOLS.values() for rule in spec.mcp_denials_in(context.path)]
    rules = ToolRules(lease.get("allowedTools"), [*lease.get("deniedTools", ()), *denied])
    hub = Hub(context.scratch / "mcp", rules, context.masker.copy(), on_call)
    servers = [_Server(context, spec, hub.masker, tool_keys) for spec in lease["mcp"]]
    starting = [asyncio.create_task(server.start()) for server in servers]
    try:
        await asyncio.gather(*starting)
        async with hub:
            links = (server.link(hub) for server in servers)
            yield Servers([link for link in links if link], hub.endpoint)
            for name in sorted(hub.unused):
                context.output.line(f"mcp {name}: the agent never connected, so it had no tools")
    finally:
        await wait_uninterrupted(asyncio.gather(*map(_Server.stop, servers, starting)))


class _Server:
    def __init__(
        self, context: StepContext, spec: McpSpec, masker: Masker, tool_keys: Collection[str]
    ) -> None:
        """`masker` is for what the server tells the agent. It learns the server's keys."""
        self._context, self._spec, self._masker = context, spec, masker
        self._name, self._tool_keys = spec["name"], tool_keys
        self._stack = AsyncExitStack()

    async def start(self) -> None:
        transport = None
        try:
            env = self._environment()
            transport = await (self._connect(env) if "url" in self._spec else self._spawn(env))
            self._client = Client(transport, None if "url" in self._spec else self._context.path)
            self._stack.push_async_callback(self._client.close)
            async with asyncio.timeout(START_SECONDS):
                self._tools = await self._client.initialize()
        except (ServerError, OSError, *SHAPE_ERRORS) as error:
            cause = self._cause(error).rstrip(".") + "."
            if "url" not in self._spec and "network" in self._confinement():
                cause += " Its network is limited: list any host that it needs under its `network`."
            if isinstance(transport, ProcessTransport) and transport.last_words:
                cause += f" It printed:{transport.last_words}"
            message = f'The MCP server "{self._name}" did not start: it {cause}'
            message = self._masker.for_logs.text(message)[: 16 * LINE_LIMIT]
            raise BatonError(Code.MCP_FAILED, message) from error
        if "url" not in self._spec:  # It may work in a folder of the base's files.
            note = f"The project is in {self._context.path}. Give this server absolute paths."
            own = self._client.greeting.get("instructions")
            self._client.greeting["instructions"] = f"{own}\n\n{note}" if own else note
        self._client.running.add_done_callback(self._on_end)

    async def stop(self, starting: asyncio.Task[None]) -> None:
        starting.cancel()
        await asyncio.gather(starting, return_exceptions=True)
        await self._stack.aclose()

    def link(self, hub: Hub) -> McpLink | None:
        name = plain_name(self._name)
        allowed = [tool for tool in self._tools if hub.rules.allow(name, tool)]
        note = f"started, with {count_of(len(self._tools), 'tool')}"
        if allowed != self._tools:
            note += f", of which this agent may use {len(allowed) or 'none'}"
        self._log(note)
        is_usable = allowed or hub.rules.allow(name, "*")  # it may have only resources
        return hub.link(name, self._client, allowed) if is_usable else None

    def _environment(self) -> StepEnvironment:
        """Return a step's environment with this server's keys, and no other secret."""
        context, keys = self._context, self._spec["keys"]
        scope = context.task.lease["envScope"]
        others = [*scope["provide"], *scope["withhold"], *self._tool_keys]
        proxies = proxy_variables(context.secrets.environ)
        env = context.environment(EnvScope(provide=keys, withhold=others), proxies)
        env.variables["BATON_WORKTREE"] = str(context.path)
        for key in keys:
            value = env.variables.get(key, "")
            is_address = re.fullmatch(r"https?://[\w.:-]+(/[\w.-]{0,15})*", value)  # no token fits
            if context.masker.for_logs.find(value.encode(errors="replace")) and not is_address:
                self._masker.add(key, value)
        return env

    def _expand(self, env: StepEnvironment, text: str) -> str:
        return expand(text, lambda n: "." if PROJECT_FOLDER.fullmatch(n) else env.variables.get(n))

    def _expand_all(self, env: StepEnvironment, given: Mapping[str, str]) -> dict[str, str]:
        """Expand an entry's `env` or `headers`, and mask any token that is written out there."""
        for name, text in given.items():
            for secret in () if "${" in text else detect_secrets(name, text, self._context.path):
                if not secret.logs_only:
                    self._masker.add(name, secret.value)
        return {name: self._expand(env, text) for name, text in given.items()}

    async def _connect(self, env: StepEnvironment) -> Transport:
        from runner.mcp.http import HttpTransport

        spec = self._spec
        url, headers = self._expand(env, spec["url"]), self._expand_all(env, spec["headers"])
        return HttpTransport(url, headers, is_sse=spec["transport"] == "sse")

    async def _spawn(self, env: StepEnvironment) -> Transport:
        context, spec = self._context, self._spec
        if "command" in spec:
            subject, field = f"The MCP server {self._name}", f"mcp.{self._name}"
            if error := check_withheld(context, subject, spec["command"], env, field):
                raise BatonError(Code(error["code"]), error["message"])
            line = CommandLine.of_script(spec["command"])
        else:
            line = CommandLine.of_arguments([self._expand(env, word) for word in spec["argv"]])
        private = TemporaryFolder(context.host.home)
        self._stack.push_async_callback(asyncio.to_thread, private.close)
        # The agent's scratch folder and the worktree's home hold what steps have written.
        own = context._replace(scratch=private.path / "scratch")
        own.scratch.mkdir()
        copy = private.path / "tree"
        base, readable = await self._base_folder(own, line, copy)
        variables = anchored(env.variables | self._expand_all(env, spec.get("env", {})), base)
        variables |= {"PWD": str(base), PROJECT_VARIABLE: str(base), "PYTHONDONTWRITEBYTECODE": "1"}
        if self._confinement().get("network") is False:  # npx would retry for over a minute
            variables["npm_config_fetch_retries"] = "0"
        if (home := sandbox_home(copy)).is_dir():  # a sandboxed setup has installed things there
            programs = (str(home / name) for name in PROGRAM_FOLDERS)
            variables["PATH"] = os.pathsep.join([variables.get("PATH", os.defpath), *programs])
            variables["HOME"] = str(home)
        access = SandboxAccess([copy, home], [*readable, *env.secret_files], shares_home=False)
        run = await self._stack.enter_async_context(own.runner(self._confinement(), access))
        argv = shell(line.arranged(base, context.path, variables), context.secrets.environ)
        return ProcessTransport(Command(argv, base, variables), run, self._masker, self._log)

    async def _base_folder(
        self, context: StepContext, line: CommandLine, copy: Path
    ) -> tuple[Path, list[Path]]:
        """Return a folder that no step has changed, and what a sandbox must show for it."""
        lease = context.task.lease
        spec, (base_files, shown) = lease["workspace"], context.base_files()
        if not (base_files and spec["start"]):
            return context.path, []  # the checkout, with whatever is installed there
        base, repository = await base_files(), context.host.workspace.repository
        if not line.needs_project(base, context.secrets.environ.get("PATH", os.defpath)):
            return base, shown
        # A copy for each attempt, since a server's tools may let the agent write to it.
        await asyncio.to_thread(shutil.copytree, base, copy, symlinks=True)
        if "setup" in lease:
            self._log("running setup on the base's files")
            commit = spec["configFrom"] or spec["base"]["commit"] or ""
            variables = await base_copy.add_git(repository, copy, commit)
            in_copy = context._replace(path=copy, git_variables=variables)
            if error := await run_setup(in_copy, lease["setup"]):
                raise ServerError(f"needs setup on the base's files. {error['message']}")
            return copy, [copy.with_name("git")]
        if "head" in spec:  # the checkout may be the pull request's
            return copy, []
        words = [word.text for word in line.words]
        return copy, base_copy.link_dependencies(repository.root, copy, words)

    def _confinement(self) -> Confinement:
        confine = self._context.task.lease.get("confine", {}).copy()
        if "network" in confine and "network" in self._spec:
            confine["network"] = [*(confine["network"] or ()), *self._spec["network"]]
        return confine

    def _cause(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return f"gave no answer in {START_SECONDS} seconds"
        if isinstance(error, OSError):
            return f"could not be given its files: {error}"
        return str(error) if isinstance(error, ServerError) else "gave an answer that is not MCP"

    def _on_end(self, running: asyncio.Task[None]) -> None:
        if not running.cancelled():
            self._log(f"{running.exception()}, so its tools now fail")

    def _log(self, text: str) -> None:
        self._context.output.line(f"mcp {self._name}: {self._masker.for_logs.text(text)}")
