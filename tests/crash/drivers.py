"""Starting a driver with its fault, and noting what it was given and what it did."""

import gc
import os
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import runner
from tests.crash import checks, machine, stored, warm
from tests.crash.faults import Fault, Point, Saboteur, points_of
from tests.crash.flow import BUILDER, PRIVATE
from tests.crash.stored import Pass
from tests.crash.world import World
from tests.rigs.baton import Done
from tests.rigs.jobs import Clone

PATIENCE = 600  # seconds, after which a driver counts as hung


class _Scrypt(NamedTuple):
    """Stretching the key would be a third of a job's cost, so forks get it from the rig's cache."""

    salt: bytes
    length: int
    n: int
    r: int
    p: int

    def derive(self, passphrase: bytes) -> bytes:
        return stored.stretched(passphrase, *self)


class Drivers:
    def __init__(self, world: World, problems: list[str], story: list[str]) -> None:
        self._world, self._problems, self._story = world, problems, story
        self.count = 0
        self._done: dict[int, set[Pass]] = {}  # what each could see at its start

    def run(
        self, where: Clone, arguments: list[str], fault: Fault | None
    ) -> tuple[Done, list[Point]]:
        self.count += 1
        stage, driver = self._world.stage, self.count
        shard = dict(pairwise(arguments)).get("--shard")
        self._done[driver] = self._visible(where, shard)
        # So that a step that runs again makes another commit, however soon.
        env = {"DRIVER": driver, "GIT_COMMITTER_DATE": f"{1_800_000_000 + driver} +0000"}
        if disk := fault and _disk(where, fault):
            env["DISK"] = disk
        main = runner.main

        def sabotaged(arguments):
            Saboteur(fault, stage, driver).install()
            status = main(arguments)
            gc.collect()  # a fork ends without the finalizers that Python runs at exit
            if not fault:
                tell_what_was_needed()
            return status

        with (
            warm.learning() as tell_what_was_needed,
            patch.object(runner, "main", sabotaged),
            patch("cryptography.hazmat.primitives.kdf.scrypt.Scrypt", _Scrypt),
        ):
            start = where.fork if self._world.is_local else where.start
            process = start(*arguments, **env)
            if not machine.has_exited(process.pid, PATIENCE):
                process.signal(9)
                self._problems.append("a driver hung")
        process.has_ended()
        if fault and fault.what == "kill tree":
            machine.kill_orphans()
        if disk:
            machine.make_room(disk)
        points = points_of(stage, driver)
        struck = [point for point in points if point.struck]
        self._story += [f"--- Driver {driver} on {where.folder.name}, {arguments}: {fault}"]
        self._story += [process.printed(2), f"Exit {process.status}, {struck}"]
        if complaint := struck and checks.troubles_git(where.repo):
            self._problems.append(f"the user's git is in trouble: {complaint}")
        done = process.finish()
        self._story += [done.out] * (done.status == 2)
        return done, points

    def _visible(self, where: Clone, shard: str | None) -> set[Pass]:
        """The passes that a driver on that machine must not start."""
        history = stored.in_store(where.home)
        if self._world.is_local:
            return stored.reported(history)
        handoffs = [where.state, *where.given.glob("*")]
        history += (line for folder in handoffs for line in stored.in_handoff(folder))
        if shard:  # each builds lost files for itself
            handoffs = [each for each in handoffs if stored.shard_of(each) in (None, shard)]
        else:
            history += stored.in_run_ref(self._world.origin)
        packs = (stored.part_of_handoff(folder, "artifacts") for folder in handoffs)
        kept = (file.read_bytes() for file in where.home.glob("baton/repos/*/runs/*/artifacts/*"))
        has_built_file = any(PRIVATE.encode() in data for each in (packs, kept) for data in each)
        return stored.reported(history) - (set() if has_built_file else {BUILDER})

    @property
    def starts(self) -> list[tuple[int, Pass]]:
        """Each start of a step, with the number of its driver."""
        return [(int(d), (step, int(n))) for d, step, n in map(str.split, self._world.ci.marks)]

    def repeats(self) -> Iterator[str]:
        for (driver, started), times in Counter(self.starts).items():
            if started in self._done.get(driver, ()) or times > 1:
                yield f"driver {driver} ran {started} again"
        if self._world.is_local:
            in_order = [started for _, started in sorted(self.starts, key=lambda each: each[0])]
            yield from (f"{each} ran again" for each in checks.steps_back(in_order))


def _disk(where: Clone, fault: Fault) -> Path | None:
    if not fault.what.startswith("full"):
        return None
    part = fault.what.removeprefix("full ")
    disk = where.folder / {"clone": "repo", "machine": ""}.get(part, part)
    if not os.path.ismount(disk):
        machine.lasting_orphans(2)  # they would be left on the old disk
        machine.mount(disk)
    return disk
