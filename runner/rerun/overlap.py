"""Keep a run that goes on after its rerun from doing unnoticed what that rerun has done."""

import logging

from runner.engine.events import Effect, LostJob
from runner.engine.once import record_lost_job
from runner.engine.repeats import own_effects, possible_effects
from runner.project.runs import OpenRun
from runner.rerun.draft import related_runs
from runner.views.phrases import name_list

logger = logging.getLogger(__name__)


def mind_reruns(found: OpenRun) -> None:
    """Make its `once` steps wait to be named, and warn of a second delivery or post."""
    run = found.run
    if run.root.settled or not any(possible_effects(run.definitions)):
        return
    known = run.header["rerun"]["effects"].values() if "rerun" in run.header else ()
    accounted = {effect["run"] for effect in known}
    for other in related_runs(found.project, run):
        effects = [] if other.id in accounted else own_effects(other)
        if once := _steps(effects, ("once",)):
            job = LostJob(id=other.id, why=f"Run {other.id}, of the same work, has run {once}")
            with found.change("rerun") as changed:
                record_lost_job(changed, [changed.root], job)
        if sent := _steps(effects, ("delivery", "post")):
            logger.warning(
                f"run {other.id}, of the same work, has delivered or posted at {sent}. "
                "If this run gets there, it does so too."
            )


def _steps(effects: list[Effect], kinds: tuple[str, ...]) -> str:
    steps = dict.fromkeys(each["step"] for each in effects if each["kind"] in kinds)
    return name_list(list(steps), "step")
