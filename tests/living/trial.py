"""One trial: people act on a pull request while events go astray and jobs are killed.

Start reading here. A seed selects a scenario (scenario.py). people.py acts it out, pipelines.py
turns the events into jobs, a tier (in_process.py or processes.py) runs those, and checks.py judges.
"""

import asyncio
import resource
import tempfile
import traceback
from collections import Counter
from contextlib import closing
from pathlib import Path
from random import Random
from typing import NamedTuple
from unittest.mock import patch

from providers import api
from tests.ci.forges import NO_PAUSES
from tests.living.checks import Judge
from tests.living.clock import SimulatedLoop
from tests.living.in_process import InProcess
from tests.living.people import People
from tests.living.processes import Processes
from tests.living.scenario import HOUR, UP_TO, Scenario, draw_scenario
from tests.living.world import LivingWorld
from tests.rigs.jobs import FORGES
from tests.rigs.warm import warm_up

TIERS = {"fast": InProcess, "real": Processes}
_MEMORY = Path("/dev/shm")  # every job syncs its files

# A module that is first imported during a trial would keep the trial's clock and stand-ins.
warm_up()


class Verdict(NamedTuple):
    seed: int
    features: list[str]
    problems: list[str]
    counts: Counter[str]
    seconds: float  # of CPU
    transcript: str


def trial(seed: int, tier: str = "fast", scenario: Scenario | None = None) -> Verdict:
    """Run one trial. `scenario` replaces the seed's, which then selects only timing and faults."""
    scenario, began = scenario or draw_scenario(seed), _cpu_seconds()
    with (
        tempfile.TemporaryDirectory(
            dir=_MEMORY if tier == "fast" and _MEMORY.is_dir() else None
        ) as name,
        closing(SimulatedLoop()) as loop,
        patch("time.time", loop.unix_time),
        patch("random.uniform", Random(seed).uniform),  # the pauses between Baton's retries
        patch.object(tempfile, "tempdir", name),
        patch.object(api, "RetryPolicy", lambda: NO_PAUSES),
    ):
        jobs = TIERS[tier](FORGES[scenario.forge], Path(name))
        with jobs.installed():
            story = Story(LivingWorld(scenario, Random(seed), jobs, Path(name)))
            loop.run_until_complete(story.play())
    world, problems = story.world, list(dict.fromkeys(story.problems))
    world.counts.update(jobs=len(world.jobs), prompts=len(world.agent.calls))
    world.counts.update(each.kind for each in story.people.pieces.values())
    seconds, transcript = _cpu_seconds() - began, "\n".join(world.transcript)
    return Verdict(seed, scenario.features, problems, world.counts, seconds, transcript)


class Story:
    def __init__(self, world: LivingWorld) -> None:
        self.world, self.people = world, People(world)
        self._judge = Judge(world, self.people)
        self.problems: list[str] = []
        self._excuses = 0

    async def play(self) -> None:
        world = self.world
        try:
            await self._open()
            for name, after in world.scenario.acts:
                await asyncio.sleep(after)
                world.note(f"--- {name}")
                await self._settle() if name == "settle" else getattr(self.people, name)()
            await self._end()
        except AssertionError as error:
            self.problems.append(str(error) or traceback.format_exc(limit=-2))
        except Exception:
            self.problems.append(f"error: {traceback.format_exc(limit=-4)}")
        finally:
            world.counts.update(f"runs of {run.workflow}" for run in world.origin.runs())
            self.problems[:0] = self._judge.problems()
            while left := asyncio.all_tasks() - {asyncio.current_task()}:
                for job in world.jobs:
                    job.is_killed = True
                for task in left:
                    task.cancel()
                await asyncio.wait(left, timeout=1)

    async def _open(self) -> None:
        world = self.world
        self.people.open()
        while not world.request and not all(task.done() for task in world.tasks):
            await asyncio.sleep(2)
        if not world.request:
            await self._settle()
        assert world.request, "stuck: there is no pull request"

    async def _end(self) -> None:
        name, after = self.world.scenario.ending
        await asyncio.sleep(after)
        on_issue = [run for run in self.world.origin.runs() if run.thread[0] == "issue"]
        if not all(run.knows_request for run in on_issue):  # the run would open another
            await self._settle()
        self.world.note(f"--- {name}")
        if name == "leave":
            await self._settle()
            await asyncio.sleep(UP_TO)
            await self._poll()
            self.problems += (f"stuck: past its time, {each}" for each in self._judge.unfinished())
        else:
            getattr(self.people, name)()
            self._excuses -= name == "delete"
            await self._settle()
        if left := self.world.origin.refs("refs/baton/parked/"):
            self.problems.append(f"stuck: the runs have ended, and origin still has {list(left)}")
        ends = {(run.id, run.status) for run in self.world.origin.runs() if run.has_ended}
        if missing := ends - self.world.origin.recorded():
            self.problems.append(f"lost: no record says {sorted(missing)}")

    async def _settle(self) -> None:
        """Stop the faults. One poll must then see to everything, and the next find nothing."""
        world = self.world
        await world.quiet()
        excuses = sum(world.counts[fault] for fault in ("drop", "kill", "quota"))
        if excuses == self._excuses:
            self.problems += (f"late: no event was lost, and {w}" for w in self._judge.waiting())
        self._excuses, world.has_faults = excuses, False
        self.people.retry_failed_runs()
        await self._poll()
        self.problems += (f"stuck: after a poll, {each}" for each in self._judge.waiting())
        started, unfinished = len(world.forge.started_pipelines), [*self._judge.unfinished()]
        await self._poll(after=0)
        # A run that a newer one has just replaced ends only now.
        ended = len(unfinished) - len([*self._judge.unfinished()])
        if len(world.forge.started_pipelines) > started + ended:
            self.problems.append("endless: a poll started a pipeline, though nothing had happened")
        world.has_faults = True

    async def _poll(self, after: float = 6 * HOUR) -> None:
        world = self.world
        had_faults, world.has_faults = world.has_faults, False
        await asyncio.sleep(after)
        world.note("--- the schedule fires")
        world.pipelines.poll()
        await world.quiet()
        world.has_faults = had_faults


def _cpu_seconds() -> float:
    used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(each.ru_utime + each.ru_stime for each in used)
