"""The progress that suits standard error."""

from collections.abc import Callable, Mapping

from runner.views.progress import Progress


def progress_for(
    write: Callable[[str], None], env: Mapping[str, str], *, terminal: bool
) -> Progress:
    return Progress(write)
