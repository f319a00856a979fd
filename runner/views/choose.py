"""The progress that suits standard error."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress

from runner.views.progress import Progress


def _to_standard_error(text: str) -> None:
    with suppress(OSError):  # a closed window is no reason to drop a run
        print(text, end="", file=sys.stderr, flush=True)


def progress_for(
    write: Callable[[str], None],
    env: Mapping[str, str],
    *,
    terminal: bool,
    raw: Callable[[str], None] = _to_standard_error,
) -> Progress:
    """`write` drops control sequences. The live tree needs its own, so it uses `raw`."""
    # Some CI services give a job a terminal, and keep every frame in its log.
    in_ci = env.get("CI", "").lower() not in ("", "0", "false")
    if not terminal or in_ci or env.get("TERM", "dumb") in ("", "dumb", "unknown"):
        return Progress(write)
    from runner.views.live import LiveProgress

    return LiveProgress(raw, colour=not env.get("NO_COLOR"))
