"""Decide whether a job passes with its run unfinished, and explain it if not."""

from collections.abc import Iterable

from runner.engine.events import Held
from runner.engine.run import Run
from runner.engine.summary import find_certain_failure
from runner.engine.teardown import is_tearing_down
from runner.language.diagnostics import listed


def may_end_unfinished(run: Run, *, continued: bool, park: bool, unpushed: bool = False) -> bool:
    """Return whether the job passes.

    It does if a later job is said to continue the run, or if it may `park` the run: leave it
    waiting only for a person's answer, the forge or the end of a usage limit.
    """
    return continued or (park and _only_waits(run, unpushed) and not find_certain_failure(run.root))


def unfinished_message(run: Run, held: Iterable[Held], *, unpushed: bool = False) -> str:
    if _only_waits(run, unpushed) and (failed := find_certain_failure(run.root)):
        outcome = "the answer" if run.gates else "comes"
        return f"It cannot succeed, whatever {outcome}: {failed.title} did not"
    missing = [
        *dict.fromkeys(word for step in held for word in step["missing"]),
        *(f"an answer at {gate.path}" for gate in run.gates),
        *(f"what {node.path} waits for" for node in run.parked),
        *(["a push"] if unpushed else []),
    ]
    hint = "`park`" if _only_waits(run, unpushed) else "`handoff` if a later job continues"
    # If nothing else is missing, the job ran out of time.
    left = "Its `finally` is left. " * is_tearing_down(run)
    return f"{left}Missing: {listed(missing) or 'time'}. Set {hint}"


def _only_waits(run: Run, unpushed: bool) -> bool:
    return bool(run.gates or run.parked) and not (run.schedule.ready.members or unpushed)
