"""Run drivers with injected faults, and detect steps that they should not have run again."""

import gc
import os
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import runner
from tests.crash import checks, machine, stored
from tests.crash.faults import Fault, FaultInjector, Point, points_of
from tests.crash.flow import BUILDER, NOTES, PRIVATE
from tests.crash.stored import Pass
from tests.crash.world import World
from tests.rigs import warm
from tests.rigs.baton import Done
from tests.rigs.jobs import Clone

TIMEOUT = 600  # seconds, after which a driver counts as hung


class _Scrypt(NamedTuple):
    """A cached Scrypt. Deriving the key would otherwise take a third of each job's time."""

    salt: bytes
    length: int
    n: int
    r: int
    p: int

    def derive(self, passphrase: bytes) -> bytes:
        return stored.derive_key(passphrase, *self)


class Drivers:
    def __init__(self, world: World, problems: list[str], transcript: list[str]) -> None:
        self._world, self._problems, self._transcript = world, problems, transcript
        self.count = 0
        self._done: dict[int, set[Pass]] = {}  # by driver: the passes finished at its start
        self._notes: dict[int, set[str]] = {}  # by driver: the steps whose notes it was given

    def run(
        self, clone: Clone, arguments: list[str], fault: Fault | None
    ) -> tuple[Done, list[Point]]:
        self.count += 1
        stage, driver = self._world.stage, self.count
        shard = dict(pairwise(arguments)).get("--shard")
        files = self._stored_files(clone, shard)
        self._done[driver] = self._finished_passes(clone, shard)
        if not any(PRIVATE.encode() in data for data in files) and not self._world.is_local:
            self._done[driver].discard(BUILDER)
        given = (step for step in NOTES if any(NOTES[step].encode() in data for data in files))
        self._notes[driver] = {step for step in given if (step, 1) in self._done[driver]}
        # A date for each driver makes a repeated step's commit differ, even in the same second.
        env = {"DRIVER": driver, "GIT_COMMITTER_DATE": f"{1_800_000_000 + driver} +0000"}
        if disk := fault and _disk(clone, fault):
            env["DISK"] = disk
        main = runner.main

        def main_with_fault(arguments):
            FaultInjector(fault, stage, driver).install()
            status = main(arguments)
            gc.collect()  # a fork ends without the finalizers that Python runs at exit
            if not fault:
                record_patterns()
            return status

        with (
            warm.preloading() as record_patterns,
            patch.object(runner, "main", main_with_fault),
            patch("cryptography.hazmat.primitives.kdf.scrypt.Scrypt", _Scrypt),
        ):
            start = clone.fork if self._world.is_local else clone.start
            process = start(*arguments, **env)
            if not machine.has_exited(process.pid, TIMEOUT):
                process.signal(9)
                self._problems.append("a driver hung")
        process.has_ended()
        if fault and fault.what == "kill tree":
            machine.kill_orphans()
        if disk:
            machine.make_room(disk)
        points = points_of(stage, driver)
        struck = [point for point in points if point.struck]
        self._transcript += [f"--- Driver {driver} on {clone.folder.name}, {arguments}: {fault}"]
        self._transcript += [process.printed(2), f"Exit {process.status}, {struck}"]
        if problem := struck and checks.repository_errors(clone.repo):
            self._problems.append(f"the user's git is in trouble: {problem}")
        done = process.finish()
        self._transcript += [done.out] * (done.status == 2)
        return done, points

    def _finished_passes(self, clone: Clone, shard: str | None) -> set[Pass]:
        """Return the finished passes that a driver on this machine can see, and must not repeat."""
        history = stored.in_store(clone.home)
        if self._world.is_local:
            return stored.reported(history)
        handoffs = [clone.state, *clone.given.glob("*")]
        history += (line for folder in handoffs for line in stored.in_handoff(folder))
        if not shard:
            history += stored.in_run_ref(self._world.origin)
        return stored.reported(history)

    def _stored_files(self, clone: Clone, shard: str | None) -> list[bytes]:
        """Return the data in which a driver on this machine can find built files and notes."""
        handoffs = [] if self._world.is_local else [clone.state, *clone.given.glob("*")]
        if shard:  # each shard rebuilds lost artifacts for itself
            handoffs = [each for each in handoffs if stored.shard_of(each) in (None, shard)]
        packs = (stored.part_of_handoff(folder, "artifacts") for folder in handoffs)
        kept = (file.read_bytes() for file in clone.home.glob("baton/repos/*/runs/*/artifacts/*"))
        return [*packs, *kept]

    @property
    def looks(self) -> list[tuple[int, str, list[str]]]:
        """Every read of a note in the run folder: the driver, the note's step, and its lines."""
        file = self._world.stage / "looks"
        rows = map(str.split, file.read_text().splitlines() if file.exists() else ())
        return [(int(driver), step, lines) for driver, step, *lines in rows]

    def wrong_notes(self) -> Iterator[str]:
        """Find notes that were damaged, or missing although the driver had or wrote them."""
        starts = self.starts
        for driver, step, lines in self.looks:
            must_have = step in self._notes[driver] or (driver, (step, 1)) in starts
            if lines != NOTES[step].split() and (lines or must_have):
                yield f"driver {driver} read {lines} in the run folder's {step}"

    @property
    def starts(self) -> list[tuple[int, Pass]]:
        """Every start of a step, with the number of the driver that started it."""
        return [(int(d), (step, int(n))) for d, step, n in map(str.split, self._world.ci.marks)]

    def repeats(self) -> Iterator[str]:
        for (driver, started), times in Counter(self.starts).items():
            if started in self._done.get(driver, ()) or times > 1:
                yield f"driver {driver} ran {started} again"
        if self._world.is_local:
            in_order = [started for _, started in sorted(self.starts, key=lambda each: each[0])]
            in_order = checks.without_earlier_teardowns(in_order)
            yield from (f"{each} ran again" for each in checks.out_of_order(in_order))


def _disk(clone: Clone, fault: Fault) -> Path | None:
    """Return the folder that a full-disk fault will fill, mounted as a tmpfs of its own."""
    if not fault.what.startswith("full"):
        return None
    part = fault.what.removeprefix("full ")
    disk = clone.folder / {"clone": "repo", "machine": ""}.get(part, part)
    if not os.path.ismount(disk):
        machine.lasting_orphans(2)  # wait for them, or they would keep using the old disk
        machine.mount(disk)
    return disk
