"""Gives each of a prompt's MCP servers its own keys, files and sandbox."""

import asyncio
import os
from collections.abc import Collection
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path

from runner.agents.tool import LINE_LIMIT, PromptUsage
from runner.driver.steps.command import check_withheld, run_setup
from runner.driver.steps.environment import SandboxAccess, StepContext
from runner.engine.lineage import must_keep_server_out
from runner.engine.messages import EnvScope, WorkspaceSpec
from runner.engine.reports import MAX_DENIED
from runner.errors import BatonError, Code
from runner.fs.temporary import TemporaryFolder
from runner.mcp.client import ServerError
from runner.mcp.hub import Hub, ToolRules
from runner.mcp.servers import Links, Server, serving
from runner.process.shell import shell
from runner.process.supervise import Command, Runner
from runner.sandbox.home import PROGRAM_FOLDERS
from runner.secrets.withholding import proxy_variables
from runner.workspace import base_copy
from runner.workspace.setup_caches import SetupCaches
from runner.workspace.worktree import sandbox_home


def running_servers(
    context: StepContext, spent: PromptUsage, tool_keys: Collection[str], *, logs_calls: bool
) -> AbstractAsyncContextManager[Links]:
    lease, path, log = context.task.lease, context.path, context.output.line

    def on_call(call: str, is_allowed: bool) -> None:
        line = context.masker.for_logs.text(call)[:LINE_LIMIT]
        if logs_calls:
            log(f"{'calls' if is_allowed else 'denied or failed'}: {line}")
        if not is_allowed and len(spent.denied) < MAX_DENIED:
            spent.denied[f"mcp-{len(spent.denied)}"] = line

    node = context.run.nodes[lease["step"], lease["pass"]]
    if must_keep_server_out(context.run, node) and _is_on_plain_base(lease["workspace"]):
        log(
            "baton: An MCP server could write to your checkout, so this step sees the base in a "
            "worktree. To see uncommitted files, give it `workspace: checkout`."
        )
    hub = Hub(context.scratch / "mcp", ToolRules.of(lease, path), context.masker.copy(), on_call)
    others = [*lease["envScope"]["provide"], *lease["envScope"]["withhold"], *tool_keys]
    proxies, servers = proxy_variables(context.secrets.environ), []
    for spec in lease["mcp"]:
        env = context.environment(EnvScope(provide=spec["keys"], withhold=others), proxies)
        servers.append(Server(spec, env, lease.get("confine", {}), path, hub.masker, log))
    return serving(servers, hub, partial(_prepare, context))


def _is_on_plain_base(spec: WorkspaceSpec) -> bool:
    return spec["start"] == spec["base"]["commit"] and not (spec["branch"] or "head" in spec)


async def _prepare(context: StepContext, server: Server) -> tuple[Command, Runner]:
    subject, script = f"The MCP server {server.name}", server.spec.get("command", "")
    if error := check_withheld(context, subject, script, server.env, f"mcp.{server.name}"):
        raise BatonError(Code(error["code"]), error["message"])
    scratch = TemporaryFolder(context.host.home)
    server.stack.push_async_callback(asyncio.to_thread, scratch.close)
    # The agent's scratch folder and the worktree's home hold what steps have written.
    context = context._replace(scratch=scratch.path)
    base, writable, readable = await _base_folder(context, server)
    variables = server.variables(base)
    if (home := sandbox_home(base)) in writable:  # a sandboxed setup has installed things there
        programs = (str(home / name) for name in PROGRAM_FOLDERS)
        variables["PATH"] = os.pathsep.join([variables.get("PATH", os.defpath), *programs])
        variables["HOME"] = str(home)
    access = SandboxAccess(writable, [*readable, *server.env.secret_files], shares_home=False)
    run = await server.stack.enter_async_context(context.runner(server.confine, access))
    script = server.command_line.arranged(base, context.path, variables)
    return Command(shell(script, context.secrets.environ), base, variables), run


async def _base_folder(context: StepContext, server: Server) -> tuple[Path, list[Path], list[Path]]:
    """Return a folder that no step has changed, and the paths to make writable and readable."""
    lease, line, workspace = context.task.lease, server.command_line, context.host.workspace
    spec, (base_files, shown) = lease["workspace"], context.base_files()
    if not (base_files and spec["start"]):
        return context.path, [], []  # the checkout, with whatever is installed there
    base, words = await base_files(), [word.text for word in line.words]
    if not line.needs_project(base, context.secrets.environ.get("PATH", os.defpath)):
        return base, [], shown

    async def prepare(copy: Path) -> list[Path]:
        if "setup" not in lease:  # On a head, the checkout may be the pull request's.
            root = workspace.repository.root
            return [] if "head" in spec else base_copy.link_dependencies(root, copy, words)
        server.log("running setup on a copy of the base's files, for its dependencies")
        commit = spec["configFrom"] or spec["base"]["commit"] or ""
        variables = await base_copy.add_git(workspace.repository, copy, commit)
        store, environ = workspace.caches, context.secrets.environ
        caches = SetupCaches(store, lease["setup"], copy, environ, sandboxed=context.sandboxed)
        await caches.restore(on_base=False)  # Only a worktree's setup is checked, and so kept.
        context.output.notes(caches.notes)
        in_copy = context._replace(path=copy, git_variables=variables | caches.variables)
        if error := await run_setup(in_copy, lease["setup"]):
            raise ServerError(f"needs setup on the base's files. {error['message']}")
        return [copy.with_name("git")]

    kind = (str(lease.get("setup", words)), context.sandboxed, "head" in spec)
    lending = workspace.base_copies.lend(base, kind, prepare)
    copy, shown = await server.stack.enter_async_context(lending)
    return copy, [*filter(Path.is_dir, (copy, sandbox_home(copy)))], shown
