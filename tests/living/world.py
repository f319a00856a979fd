"""What one trial's parts share: the forge, origin, the dice and the record of what happened."""

import asyncio
import time
from collections import Counter
from collections.abc import Coroutine
from functools import partial
from pathlib import Path
from random import Random

from tests.living.agent import ScriptedAgent
from tests.living.jobs import SimulatedJob, Tier
from tests.living.origin import OriginView
from tests.living.pipelines import EVENTS_BRANCH, Pipelines
from tests.living.scenario import Scenario
from tests.rigs.forge_state import Request

_TIMES = {
    "add_issue": ("created", "updated"),
    "add_request": ("created", "updated"),
    "add_pipeline": ("created",),
    "add_comment": ("posted",),
    "add_review": ("posted",),
    "add_reply": ("posted",),
}


class LivingWorld:
    def __init__(self, scenario: Scenario, random: Random, tier: Tier, folder: Path) -> None:
        self.scenario, self.random, self.tier, self.folder = scenario, random, tier, folder
        self.forge, self.origin = tier.forge, OriginView(tier.git)
        self.agent, self.pipelines = ScriptedAgent(self), Pipelines(self)
        self.has_faults = True
        self.counts: Counter[str] = Counter()
        self.jobs: list[SimulatedJob] = []
        self.transcript: list[str] = []
        self.tasks: set[asyncio.Task] = set()
        for name, fields in _TIMES.items():  # their defaults are bound to the real clock
            setattr(self.forge, name, partial(_stamped, getattr(self.forge, name), fields))
        self.origin.push("main", scenario.files)
        self.origin.push(EVENTS_BRANCH, {"README.md": "Events run here.\n"})

    @property
    def request(self) -> Request | None:
        return next(iter(self.forge.requests), None)

    def happens(self, fault: str, weight: float = 1) -> bool:
        rate = getattr(self.scenario.rates, fault) * weight
        happens = self.has_faults and self.random.random() < rate
        self.counts[fault] += happens
        return happens

    def note(self, text: str) -> None:
        self.transcript.append(f"{asyncio.get_running_loop().time():10.1f} {text}")

    def notice(self) -> None:
        self.pipelines.announce_own_acts()

    def spawn(self, work: Coroutine) -> None:
        self.tasks.add(asyncio.create_task(work))

    async def quiet(self) -> None:
        """Wait until no event is on its way, and no job runs."""
        while self.tasks:
            done, _ = await asyncio.wait(self.tasks, return_when=asyncio.FIRST_COMPLETED)
            self.tasks -= done
            for task in done:
                task.result()


def _stamped(add, fields, *arguments, **options):
    return add(*arguments, **dict.fromkeys(fields, time.time()) | options)
