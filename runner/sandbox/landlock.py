"""The backend for machines without namespaces: Landlock for files, and seccomp for the rest."""

import asyncio
import json
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import landlockpy
import seccompy

from runner.agents.registry import TOOLS
from runner.fs.temporary import TemporaryFolder
from runner.process.supervise import Command
from runner.sandbox import launcher, network, private_shell, syscalls, visible_paths
from runner.sandbox.git_wrapper import redirect_git
from runner.sandbox.launcher import LaunchPlan
from runner.sandbox.mounts import AccessLevel
from runner.sandbox.policy import (
    ROOT_CAPABILITIES,
    UNSANDBOXED_CAPABILITIES,
    Policy,
    SandboxSupport,
    Wrap,
    loader_variables,
    try_command,
    with_loader_variables,
)

MIN_ABI = 2  # Linux 5.19. Before that, a confined program cannot move files between folders.
DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx")
# Semaphores and pseudo-terminals. Every program on the machine shares these folders.
SHARED = (Path("/dev/shm"), Path("/dev/pts"))


async def probe(env: Mapping[str, str]) -> SandboxSupport:
    """Check that Landlock works: a confined shell must fail to create a file outside its rules."""
    try:
        abi = landlockpy.abi_version()
    except OSError as error:  # an old seccomp profile
        return SandboxSupport(None, f"Landlock is forbidden here ({error.strerror})")
    if abi < MIN_ABI:
        return SandboxSupport(
            None, "Landlock needs Linux 5.19 or later, with `landlock` in its `lsm`"
        )
    support = SandboxSupport("Landlock", abi=abi, shared=tuple(filter(_is_unused, SHARED)))
    grants: list[tuple[Path, AccessLevel]] = [
        (Path(name), "read") for name in visible_paths.SYSTEM_PATHS
    ]
    with TemporaryFolder() as folder:
        script = 'if (: > "$0/file") 2>&-; then echo it enforces nothing >&2; exit 1; fi'
        trial = Command(["/bin/sh", "-c", script, str(folder)], Path("/"), {})
        failure = await try_command(_launch(trial, _plan(support, grants, True), folder, env))
    return SandboxSupport(None, f"Landlock does not work here ({failure})") if failure else support


def limits(support: SandboxSupport) -> Iterator[str]:
    """Yield messages that describe Landlock's limitations on this machine."""
    yield "A step with a list of hosts, and a prompt with any network limit, is held."
    if support.abi < syscalls.SOCKET_FILES_ABI:
        yield "A step cannot open Unix sockets."
    if support.abi < syscalls.SIGNALS_ABI:
        yield "It can signal other processes of its user."
    if closed := [str(folder) for folder in SHARED if folder not in support.shared]:
        yield f"It cannot use {' or '.join(closed)}, which other programs are using."


async def prepare(
    policy: Policy, support: SandboxSupport, scratch: Path, stack: AsyncExitStack
) -> Wrap:
    offline = "network" in policy.confine
    if offline and (policy.confine["network"] or policy.endpoints):
        raise OSError("Landlock cannot limit the network to hosts")
    view = grants = git_wrapper_dir = None
    if policy.sandboxed:
        temp = scratch / "tmp"
        temp.mkdir()
        view = await visible_paths.build_view(policy, scratch, temp, stack)
        view.mounts.show([temp], writable=True)
        # One read-only file would prevent an agent from creating any file in its login folder.
        inside = (p for p in policy.readable if any(map(p.is_relative_to, policy.writable)))
        view.mounts.show(inside, writable=True)
        git_wrapper_dir = redirect_git(view, policy, scratch / "git", stack)
        if policy.private_shell:
            await asyncio.to_thread(_write_private_shell, policy, view, support, scratch)
        grants = await asyncio.to_thread(_grants, view, support)
    plan = _plan(support, grants, offline)

    def wrap(command: Command) -> Command:
        env = network.without_proxies(command.env) if offline else dict(command.env)
        if view:
            env = view.environment(env)
            agent_variables = (name for spec in TOOLS.values() for name in spec.temp_variables)
            env |= dict.fromkeys(("TMPDIR", *agent_variables), env.get("TMPDIR", str(temp)))
        if git_wrapper_dir:
            env["PATH"] = f"{git_wrapper_dir}{os.pathsep}{env['PATH']}"
        return _launch(command._replace(env=env), plan, scratch, policy.env)

    return wrap


def _write_private_shell(
    policy: Policy, view: visible_paths.FileView, support: SandboxSupport, scratch: Path
) -> None:
    inner = view._replace(mounts=view.mounts.copy())
    inner.mounts.hide(policy.private.files if policy.private else ())
    plan = _plan(support, _grants(inner, support), offline=False)
    # Without a limit of its own on signals, so that a command can stop an earlier one's processes.
    plan["abi"] = min(support.abi, syscalls.SIGNALS_ABI - 1)
    prefix, needed = private_shell.launcher_prefix(plan, scratch)
    view.mounts.show(needed)
    private_shell.write(policy, prefix)


def _grants(
    view: visible_paths.FileView, support: SandboxSupport
) -> list[tuple[Path, AccessLevel]]:
    mounts = view.mounts.copy()
    mounts.show(support.shared, writable=True)
    # Landlock itself protects the environment, memory and open files of outside processes.
    devices: list[tuple[Path, AccessLevel]] = [(Path("/dev", name), "write") for name in DEVICES]
    return [*mounts.grants(), (Path("/proc"), "read"), *devices]


def _plan(
    support: SandboxSupport, grants: Iterable[tuple[Path, AccessLevel]] | None, offline: bool
) -> LaunchPlan:
    sandboxed = grants is not None
    return LaunchPlan(
        libraries=[str(Path(each.__path__[0]).parent) for each in (landlockpy, seccompy)],
        abi=support.abi,
        grants=None if grants is None else [(str(path), access) for path, access in grants],
        rules=syscalls.rules(support.abi, sandboxed=sandboxed, offline=offline),
        capabilities=ROOT_CAPABILITIES if sandboxed else UNSANDBOXED_CAPABILITIES,
        replaced=[],
        variables={},
    )


def _launch(
    command: Command, plan: LaunchPlan, scratch: Path, baton_env: Mapping[str, str]
) -> Command:
    """Wrap a command in the launcher, which starts unconfined and so uses Baton's loader paths."""
    plan = plan.copy()
    plan["replaced"] = list(loader_variables(baton_env))
    plan["variables"] = loader_variables(command.env)
    with tempfile.NamedTemporaryFile("w", dir=scratch, suffix=".json", delete=False) as file:
        json.dump(plan, file)
    argv = [sys.executable, "-I", "-S", launcher.__file__, file.name, str(command.cwd)]
    env = with_loader_variables(command.env, baton_env)
    return command._replace(argv=[*argv, *command.argv], cwd=Path("/"), env=env)


def _is_unused(folder: Path) -> bool:
    with suppress(OSError):
        return all(entry.name == "ptmx" for entry in folder.iterdir())
    return False
