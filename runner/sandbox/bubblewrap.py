"""The back end with namespaces: a step gets its own files, processes and network."""

import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from runner.process.spawn import Command
from runner.sandbox.policy import (
    ROOT_KEEPS,
    ROOT_KEEPS_UNSANDBOXED,
    Policy,
    Wrap,
    fault_of,
    loader_variables,
    with_loader_variables,
)

if TYPE_CHECKING:
    from runner.sandbox.files import View

ENTRYPOINT = Path(__file__).resolve().with_name("entrypoint.py")
NAMESPACES = ("--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try")
APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
TEMP = Path("/tmp")
# With CAP_SETFCAP, root can map itself into a user namespace, as an agent's own sandbox does.
SANDBOX_KEEPS = (*ROOT_KEEPS, "CAP_SETFCAP")


async def probe(env: Mapping[str, str]) -> str | None:
    """Why bubblewrap cannot be used and the fix, or None if it works."""
    if not (bwrap := _bwrap(env)):
        hint = "add the package `bubblewrap`, and in a container allow namespaces too"
        return f"bubblewrap is not installed: {hint}"
    argv = [bwrap, *_capabilities(SANDBOX_KEEPS), *NAMESPACES, "--unshare-net"]
    argv += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "/bin/sh", "-c", ":"]
    if not (fault := await fault_of(Command(argv, Path("/"), {}))):
        return None
    if APPARMOR_SWITCH.exists() and APPARMOR_SWITCH.read_text().strip() == "1":
        hint = f"on the host, run `sudo sysctl -w kernel.{APPARMOR_SWITCH.name}=0`"
    else:
        hint = "allow user namespaces, which a container forbids unless it is privileged"
    return f"bubblewrap does not work here ({fault.partition('. ')[0].rstrip('.')}): {hint}"


async def prepare(policy: Policy, scratch: Path, stack: AsyncExitStack) -> Wrap:
    from runner.sandbox import files, network

    if not (bwrap := _bwrap(policy.env)):
        raise FileNotFoundError("bubblewrap is not installed")
    door = scratch / "door"
    door.mkdir()

    # No --die-with-parent: it would turn the SIGTERM that bubblewrap gets into the step's SIGKILL.
    options = [bwrap]
    view = gateway = None
    if policy.sandboxed:
        view = await files.view(policy, scratch, TEMP, stack)
        view.mounts.show([door, ENTRYPOINT])
        options += [*_capabilities(SANDBOX_KEEPS), *NAMESPACES]
    else:
        options += [*_capabilities(ROOT_KEEPS_UNSANDBOXED), "--dev-bind", "/", "/"]
    if "network" in policy.confine:
        gateway = await stack.enter_async_context(network.Gateway(policy, door))
        options.append("--unshare-net")
    ports = gateway.ports if gateway else []
    # With a network of its own and no way out of it, the doorway has nothing to do.
    python = Path(sys.executable).resolve()
    doorway = [str(python), "-I", "-S", str(ENTRYPOINT), str(door), ",".join(map(str, ports))]
    prefix = doorway if ports or not gateway else []

    def wrap(command: Command) -> Command:
        argv = [*options, "--chdir", str(command.cwd.resolve())]
        env = gateway.environment(command.env) if gateway else command.env
        if view:
            argv += _mount_options(view, scratch)
            env = view.environment(env)
            # Out of the terminal's session, it cannot type commands into the person's shell.
            argv += ["--new-session"] if command.terminal else []
        argv += (word for pair in loader_variables(env).items() for word in ("--setenv", *pair))
        argv += ["--", *prefix, *command.argv]
        return command._replace(argv=argv, env=with_loader_variables(env, {}))

    return wrap


def _mount_options(view: "View", scratch: Path) -> list[str]:
    """For one command. Its private folders are new, since bubblewrap makes mount points in them,
    and would follow a link that an earlier command had left."""
    mounts = view.mounts.copy()
    # A program that asks the user database, and not $HOME, still finds a home to write to.
    for at in {TEMP, view.real_home}.difference(path.resolve() for path in view.writable):
        mounts.put(Path(tempfile.mkdtemp(dir=scratch)), at, writable=True)
    return mounts.options()


def _bwrap(env: Mapping[str, str]) -> str | None:
    return shutil.which("bwrap", path=env.get("PATH", os.defpath))


def _capabilities(of_root: tuple[str, ...]) -> list[str]:
    kept = of_root if os.geteuid() == 0 else ()
    return ["--cap-drop", "ALL", *(word for name in kept for word in ("--cap-add", name))]
