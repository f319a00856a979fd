"""The progress that suits standard error."""

import sys
from collections.abc import Callable, Mapping

from runner.views.progress import Progress


def progress_for(
    write: Callable[[str], None], env: Mapping[str, str], *, terminal: bool
) -> Progress:
    """`write` takes plain lines. The live tree needs control sequences, and goes around it."""
    # Some CI services give a job a terminal, and keep every frame in its log.
    in_ci = env.get("CI", "").lower() not in ("", "0", "false")
    if not terminal or in_ci or env.get("TERM", "dumb") in ("", "dumb", "unknown"):
        return Progress(write)
    from runner.views.live import LiveProgress

    return LiveProgress(sys.stderr, colour=not env.get("NO_COLOR"))
