"""When a job may leave its run unfinished and still pass."""

from runner.engine.run import Run


def waits_for_a_person(run: Run, *, unpushed: bool = False) -> bool:
    return bool(run.gates) and not (run.schedule.ready.members or unpushed)


def is_excused(run: Run, *, continued: bool, park: bool, unpushed: bool = False) -> bool:
    """`continued`: the job hands off, scatters or is a shard, so another goes on."""
    return continued or (park and waits_for_a_person(run, unpushed=unpushed))
