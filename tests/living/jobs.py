"""One CI job as the simulation sees it, and what a tier must provide to run one."""

import asyncio
import json
import shutil
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from tests.rigs.forge_server import FakeForge
from tests.rigs.forge_state import Pipeline

if TYPE_CHECKING:
    from tests.living.world import LivingWorld


@dataclass(eq=False)
class SimulatedJob:
    world: "LivingWorld"
    pipeline: Pipeline
    name: str
    source: str  # the event that started its pipeline
    folder: Path
    arguments: list[str]
    env: dict[str, str] = field(default_factory=dict)
    is_killed: bool = False
    status: int | None = None
    out: str = ""
    log: str = ""

    def __str__(self) -> str:
        return f"{self.pipeline.id}/{self.name}"

    @property
    def handoff(self) -> Path:
        """What the job uploads: nothing that its process wrote after it was killed."""
        return self.folder / ("left" if self.is_killed else "state")

    @property
    def run(self) -> str | None:
        return json.loads(self.out or "{}").get("data", {}).get("run")

    @property
    def outcome(self) -> str:
        printed = json.loads(self.out or "{}")
        data = printed.get("data") or printed.get("error", {})
        return data.get("message") or data.get("reason") or data.get("status", "")

    async def pause(self, call: str) -> bool:
        """Let time pass before a call to origin, the forge or the agent. False means killed."""
        world, random = self.world, self.world.random
        world.notice()
        seconds = 15 if random.random() < 0.03 else 0.5
        await asyncio.sleep(random.uniform(0.01, 60 if call == "agent" else seconds))
        return self.survives(call)

    def survives(self, call: str) -> bool:
        world = self.world
        if self.is_killed:
            return False
        weight = 8 if call == "agent" else 1  # a job spends most of its time there
        is_fatal = self._is_surely_killed(call)
        world.counts["kill"] += is_fatal
        if is_fatal or self.pipeline.status == "canceled" or world.happens("kill", weight):
            world.note(f"{self}: killed before {call}")
            world.counts[f"killed {self.name}"] += 1
            self.is_killed = True
            if (self.folder / "state").exists() and world.random.random() < 0.5:
                shutil.copytree(self.folder / "state", self.handoff)  # its runner lives on
            return False
        # The fake GitLab knows only one job.
        forge = world.forge
        forge.job_pipeline, forge.job_source = self.pipeline.id, self.source
        return True

    def _is_surely_killed(self, call: str) -> bool:
        world = self.world
        if call == "agent":
            return len(world.agent.calls) - 1 in world.scenario.fatal_calls
        is_first = self.name == "publish" and not world.counts["killed publish"]
        return bool(
            world.scenario.loses_first_look and world.has_faults and world.request and is_first
        )


class Tier(Protocol):
    forge: FakeForge

    def __init__(self, forge: type[FakeForge], folder: Path) -> None: ...

    def installed(self) -> AbstractContextManager[None]: ...

    def git(self, *arguments: str, stdin: bytes = b"") -> tuple[int, bytes]:
        """Run git in origin."""

    async def run(self, job: SimulatedJob) -> None:
        """Run `baton ci` until it ends or is killed, and fill in its status and output."""
