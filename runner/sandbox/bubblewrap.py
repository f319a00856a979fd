"""The bubblewrap backend: gives a step its own mount, process and network namespaces."""

import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from runner.process.supervise import Command
from runner.sandbox.policy import (
    ROOT_CAPABILITIES,
    UNSANDBOXED_CAPABILITIES,
    Policy,
    Wrap,
    loader_variables,
    try_command,
    with_loader_variables,
)

if TYPE_CHECKING:
    from runner.sandbox.visible_paths import FileView

ENTRYPOINT = Path(__file__).resolve().with_name("entrypoint.py")
NAMESPACES = ("--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try")
APPARMOR_SYSCTL = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
TEMP = Path("/tmp")
# With CAP_SETFCAP, root can map itself into a user namespace, as an agent's own sandbox does.
SANDBOX_CAPABILITIES = (*ROOT_CAPABILITIES, "CAP_SETFCAP")


async def probe(env: Mapping[str, str]) -> str | None:
    """Return why bubblewrap cannot be used, with a hint, or None if it works."""
    if not (bwrap := _find_bwrap(env)):
        hint = "add the package `bubblewrap`, and in a container allow namespaces too"
        return f"bubblewrap is not installed: {hint}"
    argv = [bwrap, *_capability_options(SANDBOX_CAPABILITIES), *NAMESPACES, "--unshare-net"]
    argv += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "/bin/sh", "-c", ":"]
    if not (failure := await try_command(Command(argv, Path("/"), {}))):
        return None
    if APPARMOR_SYSCTL.exists() and APPARMOR_SYSCTL.read_text().strip() == "1":
        hint = f"on the host, run `sudo sysctl -w kernel.{APPARMOR_SYSCTL.name}=0`"
    else:
        hint = "allow user namespaces, which a container forbids unless it is privileged"
    return f"bubblewrap does not work here ({failure.partition('. ')[0].rstrip('.')}): {hint}"


async def prepare(policy: Policy, scratch: Path, stack: AsyncExitStack) -> Wrap:
    from runner.sandbox import network, private_shell, visible_paths

    if not (bwrap := _find_bwrap(policy.env)):
        raise FileNotFoundError("bubblewrap is not installed")
    socket_dir = scratch / "sockets"
    socket_dir.mkdir()

    # No --die-with-parent: it would turn a SIGTERM to bubblewrap into a SIGKILL for the step.
    options = [bwrap]
    view = gateway = None
    entrypoint, carry = [str(Path(sys.executable).resolve()), "-I", "-S", str(ENTRYPOINT)], []
    if policy.sandboxed:
        view = await visible_paths.build_view(policy, scratch, TEMP, stack)
        view.mounts.show([socket_dir, ENTRYPOINT])
        options += _capability_options(SANDBOX_CAPABILITIES)
        if policy.private and policy.private_shell:
            if os.geteuid() == 0 and not policy.private.files:
                options += "--cap-add", private_shell.AGENTS_CAPABILITY
                carry = [*entrypoint, "--carry", ",".join(policy.private.variables)]
                inner, needed = private_shell.root_prefix(scratch, SANDBOX_CAPABILITIES)
            else:
                inner = private_shell.bubblewrap_prefix(options, policy.private.files)
                needed = [Path(bwrap)]
            view.mounts.show([*needed, private_shell.write(policy, inner)])
        options += NAMESPACES
    else:
        options += [*_capability_options(UNSANDBOXED_CAPABILITIES), "--dev-bind", "/", "/"]
    if "network" in policy.confine:
        gateway = await stack.enter_async_context(network.Gateway(policy, socket_dir))
        options.append("--unshare-net")
    ports = gateway.ports if gateway else []
    prefix = []
    if ports or carry or not gateway:  # an offline step has no ports to forward or sockets to block
        prefix = [*entrypoint, str(socket_dir), ",".join(map(str, ports))]

    def wrap(command: Command) -> Command:
        argv = [*carry, *options, "--chdir", str(command.cwd.resolve())]
        outside = policy.env if carry else {}  # Baton's Python may need its own loader paths.
        argv += (word for name in loader_variables(outside) for word in ("--unsetenv", name))
        env = gateway.environment(command.env) if gateway else command.env
        if view:
            argv += _mount_options(view, scratch)
            env = view.environment(env)
            # In a new session, the step cannot inject keystrokes into the user's shell.
            argv += ["--new-session"] if command.terminal else []
        argv += (word for pair in loader_variables(env).items() for word in ("--setenv", *pair))
        argv += ["--", *prefix, *command.argv]
        return command._replace(argv=argv, env=with_loader_variables(env, outside))

    return wrap


def _mount_options(view: "FileView", scratch: Path) -> list[str]:
    """Return one command's mount options. Its private folders are created fresh, because bubblewrap
    makes mount points in them and would follow a symlink left by an earlier command."""
    mounts = view.mounts.copy()
    # Programs that read the home from the user database, not $HOME, also need a writable one.
    for target in {TEMP, view.real_home}.difference(path.resolve() for path in view.writable):
        mounts.bind(Path(tempfile.mkdtemp(dir=scratch)), target, writable=True)
    return mounts.options()


def _find_bwrap(env: Mapping[str, str]) -> str | None:
    return shutil.which("bwrap", path=env.get("PATH", os.defpath))


def _capability_options(root_capabilities: tuple[str, ...]) -> list[str]:
    kept = root_capabilities if os.geteuid() == 0 else ()
    return ["--cap-drop", "ALL", *(word for name in kept for word in ("--cap-add", name))]
