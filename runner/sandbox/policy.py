"""What a confined step may do, and what this machine can enforce."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from runner.engine.messages import Confinement
from runner.errors import BatonError
from runner.process.spawn import Command, capture

Wrap = Callable[[Command], Command]

# Root may go on owning and writing any file that it is shown. It can do nothing else of root's.
ROOT_KEEPS = ("CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER")
ROOT_KEEPS_UNSANDBOXED = (
    *ROOT_KEEPS,
    *("CAP_SETFCAP", "CAP_SETUID", "CAP_SETGID", "CAP_KILL", "CAP_NET_BIND_SERVICE"),
)


class Policy(NamedTuple):
    confine: Confinement
    folder: Path  # the step's checkout or worktree
    env: Mapping[str, str]  # Baton's own: it tells of the home, the runner and an upstream proxy
    # The next three count only under `isolation: sandbox`, and only where they exist at the start.
    # Of two that enclose a path, the nearer one decides.
    writable: Sequence[Path] = ()
    readable: Sequence[Path] = ()
    hidden: Sequence[Path] = ()
    endpoints: Sequence[tuple[str, int]] = ()  # a model's host and port, open under any `network`
    on_refused: Callable[[str], None] = lambda target: None  # "host:port", once for each
    read_only: bool = False  # the folder is a checkout, where later steps would run what it planted
    home: Path | None = None  # the lasting home of a worktree that the step has to itself

    @property
    def sandboxed(self) -> bool:
        return self.confine.get("isolation") == "sandbox"


class Support(NamedTuple):
    """What the probe found."""

    back_end: Literal["bubblewrap", "Landlock"] | None
    obstacle: str = ""  # why bubblewrap is not used, and the fix
    abi: int = 0  # Landlock's version
    shared: tuple[Path, ...] = ()  # what Landlock cannot make private, but nothing else was using

    @property
    def shortfall(self) -> str:
        """What cannot be enforced, why, and the fix. Empty if all can."""
        if self.back_end == "Landlock":
            return (
                "This machine's sandbox is Landlock, which can cut a command off from the network "
                f"but cannot limit a prompt or keep to a list of hosts; {self.obstacle}."
            )
        return "" if self.back_end else f"This machine has no sandbox: {self.obstacle}."


def loader_variables(env: Mapping[str, str]) -> dict[str, str]:
    """Those that make a program load other code. A step's own must wait until it is confined."""
    return {
        name: value
        for name, value in env.items()
        if name.startswith("LD_") or name in ("GCONV_PATH", "PATH")
    }


def with_loader_variables(env: Mapping[str, str], source: Mapping[str, str]) -> dict[str, str]:
    replaced = loader_variables(env)
    kept = {name: value for name, value in env.items() if name not in replaced}
    return kept | loader_variables(source)


async def fault_of(command: Command) -> str | None:
    """What a trial command said, if it failed."""
    try:
        done = await capture(command)
    except BatonError as error:
        return error.message
    if done.returncode == 0:
        return None
    return done.stderr.decode(errors="replace").strip() or f"exit status {done.returncode}"
