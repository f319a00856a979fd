"""Runs a step under bubblewrap, as its policy asks."""

import asyncio
import os
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from runner.errors import BatonError, Code
from runner.system.process import Command, capture
from runner.system.sandbox.policy import Policy

Wrap = Callable[[Command], Command]

DOORWAY = Path(__file__).resolve().with_name("doorway.py")
# Root may go on owning and writing any file that it can see. It cannot mount or leave a namespace.
ROOT_KEEPS = ("CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_SETFCAP")
ROOT_KEEPS_UNSANDBOXED = ("CAP_SETUID", "CAP_SETGID", "CAP_KILL", "CAP_NET_BIND_SERVICE")
NAMESPACES = ("--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try")
APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


async def probe(env: Mapping[str, str]) -> str | None:
    """Why isolation cannot be enforced here, or None if it can. This runs bubblewrap."""
    if sys.platform != "linux":
        return "bubblewrap needs Linux"
    if not (bwrap := _bwrap(env)):
        return "bubblewrap is not installed: add the package `bubblewrap`"
    argv = [bwrap, *_capabilities(ROOT_KEEPS), *NAMESPACES, "--unshare-net", "--ro-bind", "/", "/"]
    argv += ["--dev", "/dev", "--proc", "/proc", "/bin/sh", "-c", ":"]
    if not (fault := await _fault(Command(argv, Path("/"), {}))):
        return None
    if APPARMOR_SWITCH.exists() and APPARMOR_SWITCH.read_text().strip() == "1":
        cure = f"run `sudo sysctl -w kernel.{APPARMOR_SWITCH.name}=0`"
    else:
        cure = "allow user namespaces, which a container forbids unless it is privileged"
    return f"bubblewrap does not work here ({fault}): {cure}"


@asynccontextmanager
async def confined(policy: Policy) -> AsyncIterator[Wrap]:
    """Yield what turns a command into its confined form. Run it before the block ends.

    Each command gets a private home and temp folder of its own. A policy that asks for nothing
    costs nothing. One that cannot be set up is `sandbox_failed`.
    """
    if "network" not in policy.confine and policy.confine.get("isolation") != "sandbox":
        yield lambda command: command
        return
    async with AsyncExitStack() as stack:
        try:
            scratch = Path(tempfile.mkdtemp(prefix="baton-sandbox-")).resolve()
            stack.push_async_callback(asyncio.to_thread, _remove, scratch)
            wrap = await _prepare(policy, scratch, stack)
            # bubblewrap's own failure looks like a step that exits 1, so rule it out first.
            fault = await _fault(wrap(Command(["/bin/sh", "-c", ":"], policy.folder, {})))
        except (OSError, BatonError) as error:
            fault = str(error).removesuffix(".")
        if fault:
            raise BatonError(
                Code.SANDBOX_FAILED,
                f"The step's isolation could not be set up: {fault}. Run `baton doctor`.",
            )
        yield wrap


async def _prepare(policy: Policy, scratch: Path, stack: AsyncExitStack) -> Wrap:
    from runner.system.sandbox import files, network

    if not (bwrap := _bwrap(policy.env)):
        raise FileNotFoundError("bubblewrap is not installed")
    python = Path(sys.executable).resolve()
    door = scratch / "door"
    door.mkdir()

    # No --die-with-parent: it would turn the SIGTERM that bubblewrap gets into the step's SIGKILL.
    options = [bwrap]
    view = gateway = None
    if policy.confine.get("isolation") == "sandbox":
        view = await files.view(policy, scratch, python, [door, DOORWAY])
        options += [*_capabilities(ROOT_KEEPS), *NAMESPACES]
    else:
        options += [*_capabilities(ROOT_KEEPS + ROOT_KEEPS_UNSANDBOXED), "--dev-bind", "/", "/"]
    if "network" in policy.confine:
        gateway = await stack.enter_async_context(network.Gateway(policy, door))
        options.append("--unshare-net")
    ports = gateway.ports if gateway else []
    # With a network of its own and no way out of it, the doorway has nothing to do.
    doorway = [str(python), "-I", "-S", str(DOORWAY), str(door), ",".join(map(str, ports))]
    prefix = doorway if ports or not gateway else []

    def wrap(command: Command) -> Command:
        argv = [*options, "--chdir", str(command.cwd.resolve())]
        env = gateway.environment(command.env) if gateway else command.env
        if view:
            argv += view.options()
            env = view.environment(env)
            # Out of the terminal's session, it cannot type commands into the person's shell.
            argv += ["--new-session"] if command.terminal else []
        return command._replace(argv=[*argv, "--", *prefix, *command.argv], env=env)

    return wrap


def _bwrap(env: Mapping[str, str]) -> str | None:
    return shutil.which("bwrap", path=env.get("PATH", os.defpath))


def _capabilities(of_root: tuple[str, ...]) -> list[str]:
    kept = of_root if os.geteuid() == 0 else ()
    return ["--cap-drop", "ALL", *(word for name in kept for word in ("--cap-add", name))]


async def _fault(command: Command) -> str | None:
    try:
        done = await capture(command)
    except BatonError as error:
        return error.message
    if done.returncode == 0:
        return None
    return done.stderr.decode(errors="replace").strip() or f"exit status {done.returncode}"


def _remove(scratch: Path) -> None:
    for folder, names, _ in os.walk(scratch):  # Go, for one, leaves read-only folders
        for path in (Path(folder, name) for name in names):
            if not path.is_symlink():
                path.chmod(0o700)
    shutil.rmtree(scratch, ignore_errors=True)
