"""What a confined step may do."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from runner.engine.messages import Confinement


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
