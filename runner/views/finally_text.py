"""What the views say about a run's `finally`: what is left of it, and what did not succeed."""

from collections.abc import Sequence
from shlex import quote

from runner.engine.run import Run
from runner.engine.summary import still_held
from runner.engine.teardown import is_tearing_down, left_in_finally, stopped_in_finally
from runner.language.definition import FINALLY
from runner.views.phrases import name_list

_MAX_SET_UP = 5


def retry_command(run: str) -> str:
    return f"baton retry {run} {FINALLY} && baton resume {run}"


def set_up_command(run: str, paths: Sequence[str]) -> str:
    """Return the command that retries from the steps of `torn_down`."""
    names = ("-- " * path.startswith("-") + quote(path) for path in paths[:_MAX_SET_UP])
    return " && ".join((*(f"baton retry {run} {name}" for name in names), f"baton resume {run}"))


def set_up_text(paths: Sequence[str]) -> str:
    names = name_list(paths[:_MAX_SET_UP], "step")
    return f"finally has run: if it undid the effect of {names}, rerun all from there"


def stopped_text(paths: Sequence[str]) -> str:
    return (
        f"{name_list(paths, 'step')} did not succeed, so the teardown may be incomplete. "
        "That does not change the run's outcome."
    )


def what_stopped(run: Run) -> str:
    paths = [node.path for node in stopped_in_finally(run)]
    return f"{stopped_text(paths)} To try again: `{retry_command(run.id)}`" if paths else ""


def what_is_left(run: Run) -> str:
    if not is_tearing_down(run):
        return ""
    names = name_list([node.path for node in left_in_finally(run)], "step")
    why = "".join(f" {held['reason']}" for held in still_held(run)[:1])
    return f"Left to run: {names}.{why} Go on with `baton resume {run.id}`."
