"""Chooses between plain lines and the live tree for progress on standard error."""

from collections.abc import Callable, Mapping

from runner.views.progress import Progress


def progress_for(
    write: Callable[[str], None],
    raw: Callable[[str], None],
    env: Mapping[str, str],
    *,
    terminal: bool,
) -> Progress:
    """Choose the view. `write` strips control sequences, so the live tree uses `raw`."""
    # Some CI services give a job a terminal, and keep every frame in its log.
    in_ci = env.get("CI", "").lower() not in ("", "0", "false")
    if not terminal or in_ci or env.get("TERM", "dumb") in ("", "dumb", "unknown"):
        return Progress(write)
    from runner.views.live import LiveProgress

    return LiveProgress(raw, colour=not env.get("NO_COLOR"))
