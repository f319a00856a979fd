"""The sandbox policy for a step, and what this machine is able to enforce."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from runner.engine.messages import Confinement
from runner.errors import BatonError
from runner.process.supervise import Command, capture

if TYPE_CHECKING:
    from runner.agents.tool import Private

Wrap = Callable[[Command], Command]

# The capabilities that root keeps: enough to own and write any visible file, and nothing else.
ROOT_CAPABILITIES = ("CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER")
UNSANDBOXED_CAPABILITIES = (
    *ROOT_CAPABILITIES,
    *("CAP_SETFCAP", "CAP_SETUID", "CAP_SETGID", "CAP_KILL", "CAP_NET_BIND_SERVICE"),
)


class Policy(NamedTuple):
    confine: Confinement
    folder: Path  # the step's checkout or worktree
    env: Mapping[str, str]  # Baton's own, to locate the home, CI runner files and upstream proxy
    # The next three apply only with `isolation: sandbox`, and only to paths that exist at the
    # start. Where they are nested, the innermost applies.
    writable: Sequence[Path] = ()
    readable: Sequence[Path] = ()
    hidden: Sequence[Path] = ()
    endpoints: Sequence[tuple[str, int]] = ()  # model API hosts and ports, always allowed
    on_refused: Callable[[str], None] = lambda target: None  # called once per "host:port"
    read_only: bool = False  # for a checkout, where later steps would run files that it planted
    home: Path | None = None  # the persistent home, if the step has a worktree to itself
    private: "Private | None" = None  # an agent's login

    @property
    def private_shell(self) -> Path | None:
        return self.private.shell if self.private and self.sandboxed else None

    @property
    def sandboxed(self) -> bool:
        return self.confine.get("isolation") == "sandbox"


class SandboxSupport(NamedTuple):
    """The result of probing this machine for a sandbox backend."""

    back_end: Literal["bubblewrap", "Landlock"] | None
    obstacle: str = ""  # why bubblewrap is not used, and the fix
    abi: int = 0  # Landlock's ABI version
    shared: tuple[Path, ...] = ()  # machine-wide folders that are unused, and so safe to allow

    @property
    def limitation(self) -> str:
        """A message on what cannot be enforced, why, and the fix. Empty if everything can be."""
        if self.back_end == "Landlock":
            return (
                "This machine's sandbox is Landlock, which can cut a command off from the network "
                f"but cannot limit a prompt or keep to a list of hosts; {self.obstacle}."
            )
        return "" if self.back_end else f"This machine has no sandbox: {self.obstacle}."


def loader_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that load code. A step's values must not apply until it is confined."""
    return {
        name: value
        for name, value in env.items()
        if name.startswith("LD_") or name in ("GCONV_PATH", "PATH")
    }


def with_loader_variables(env: Mapping[str, str], source: Mapping[str, str]) -> dict[str, str]:
    replaced = loader_variables(env)
    kept = {name: value for name, value in env.items() if name not in replaced}
    return kept | loader_variables(source)


async def try_command(command: Command) -> str | None:
    """Run a trial command. Return its error message, or None if it succeeds."""
    try:
        done = await capture(command)
    except BatonError as error:
        return error.message
    if done.returncode == 0:
        return None
    return done.stderr.decode(errors="replace").strip() or f"exit status {done.returncode}"
