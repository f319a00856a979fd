"""Run a trial's turns in order. After a driver fails, restart it or go on to the next job."""

from collections.abc import Iterator
from random import Random

from tests.crash import checks, machine, stored
from tests.crash.drivers import Drivers
from tests.crash.faults import Fault, Point, Strike
from tests.crash.features import Features
from tests.crash.flow import BUILDER, Turn, turns
from tests.crash.world import Snapshot, World
from tests.rigs.baton import Done
from tests.rigs.jobs import Clone


class Pipeline:
    def __init__(self, world: World, features: Features, random: Random) -> None:
        self.world, self._features, self._random = world, features, random
        self.strikes: list[Strike] = []
        self.problems: list[str] = []
        self.transcript: list[str] = []
        self.drivers = Drivers(world, self.problems, self.transcript)
        self.points: dict[str, list[Point]] = {}  # by turn, from the undisturbed run
        self.before: dict[str, Snapshot] = {}  # the state before each turn of that run
        self.lost_built_files = False
        self.retries = 0
        self._turns = turns(features)
        self._finished: list[Clone] = []  # machines whose last driver succeeded

    def play_undisturbed(self) -> dict:
        for turn in self._turns:
            self.before[turn.name] = self.world.snapshot()
            done = self._take_turn(turn, [])
        return self._conclude(done)

    def play(
        self,
        plan: dict[str, list[Fault]],
        points: dict[str, list[Point]],
        before: dict[str, Snapshot],
    ) -> dict:
        """Run with the planned faults. Uneventful leading turns are restored from `before`."""
        self.points, features, server = points, self._features, self.world.server
        first = next(turn for turn in self._turns if plan.get(turn.name) or self._is_eventful(turn))
        if skipped := self._turns.index(first):
            self.world.restore(before[first.name])
            self.drivers.count = skipped
        if features.person:
            server.person_will_push(
                f"baton/*/{features.person}/p1", self._random.choice((0, 0, 1, 2, 4, 8))
            )
        if features.main_moves:
            server.person_will_push("main", self._random.randrange(12))
        for turn in self._turns[skipped:]:
            if turn == self._turn_without_handoffs:
                self._lose_handoffs()
            done = self._take_turn(turn, list(plan.get(turn.name, ())))
        return self._conclude(done)

    def _is_eventful(self, turn: Turn) -> bool:
        features = self._features
        if turn.name == "build":
            return features.built_files_lost == "with a runner"
        # Baton adds its last commit to `grow` when it scatters, or else in the last turn.
        return turn == self._turns[-1] or (turn.name, features.person) == ("scatter", "grow")

    @property
    def _turn_without_handoffs(self) -> Turn | None:
        at = {"with a runner": 1, "by expiry": -1}.get(self._features.built_files_lost)
        return self._turns[at] if at else None

    def _lose_handoffs(self) -> None:
        """Delete all handoffs, unless they are the only record of the build or the run."""
        if BUILDER in stored.reported(stored.in_run_ref(self.world.origin)):
            self.world.lose_handoffs()
            self.lost_built_files = True
            self.transcript.append("All handoffs are lost.")

    def _take_turn(self, turn: Turn, faults: list[Fault]) -> Done:
        """Start drivers until one succeeds, or until the pipeline moves on to the next job."""
        clone, attempt, retry = self._machine(turn, 1), 1, False
        while True:
            arguments = self._arguments(turn, clone, retry=retry)
            fault = faults.pop(0) if faults else None
            done, points = self.drivers.run(clone, arguments, fault)
            self.points.setdefault(turn.name, points)
            strike = fault and self._strike(turn, fault, points)
            self.strikes += [strike] if strike else []
            if must_retry := self._delivery_failed_in_outage(done):
                self.retries += 1
            assert strike or must_retry or not done.status, (
                f"exit {done.status} with no fault: {_output_tail(done)}"
            )
            # A job that failed to release its claim still exits 0. Run another to show that it can
            # take over.
            is_last = turn == self._turns[-1]
            if not done.status and not (
                is_last and strike and stored.is_claimed(self.world.origin)
            ):
                self.world.upload(clone)
                self._finished.append(clone)
                return done
            attempt, retry = attempt + 1, retry or must_retry
            clone, then = self._after_failure(turn, clone, attempt, may_go_on=not retry)
            if strike:
                self.strikes[-1] = strike._replace(then=then)
            self.transcript.append(f"Then: {then}")
            if then.startswith("next job"):
                return done

    def _delivery_failed_in_outage(self, done: Done) -> bool:
        """Detect the one step failure that a fault may cause: an outage that defeats a delivery."""
        had_outage = any(strike.what in ("lost remote", "lost reply") for strike in self.strikes)
        # Each fault can cause one retry: by an outage, or by losing the last retry with its runner.
        if done.status != 1 or not had_outage or self.retries >= len(self.strikes):
            return False
        return any(
            step["code"] == "delivery_failed" and "Connection re" in step["message"]
            for step in done.data["steps"]
        )

    def _arguments(self, turn: Turn, clone: Clone, *, retry: bool) -> list[str]:
        if not self.world.is_local:
            takeover = ["--takeover"] * (self._random.random() < 0.3)
            return [*turn.arguments, *takeover, *["--retry-failed"] * retry]
        if retry:
            self.transcript.append(f"baton retry: {clone('retry', 'last')}")
        command = ("resume", "last") if stored.in_store(clone.home) else ("run", "flow")
        return [*command, *turn.arguments, "--json"]

    def _after_failure(
        self, turn: Turn, clone: Clone, attempt: int, *, may_go_on: bool
    ) -> tuple[Clone, str]:
        random = self._random
        if self.world.is_local:
            return clone, "same machine"
        if random.random() < 0.3:
            clone.env["GITHUB_RUN_ATTEMPT"] = attempt
            return clone, "same machine"
        machine.kill_orphans()
        left = "no handoff" if random.random() < 0.5 else "its handoff"
        if left == "its handoff":
            self.world.upload(clone)
        if may_go_on and turn.name in ("grow", "shard1", "shard2") and random.random() < 0.4:
            return clone, f"next job, {left}"
        return self._machine(turn, attempt), f"fresh clone, {left}"

    def _machine(self, turn: Turn, attempt: int) -> Clone:
        if self._features.main_moves and turn != self._turns[0]:
            self.world.server.person_pushes("main")
        return self.world.new_machine(turn.name, attempt)

    def _strike(self, turn: Turn, fault: Fault, points: list[Point]) -> Strike | None:
        for at, (kind, label, struck) in enumerate(points):
            if struck:
                earlier = self._turns[: self._turns.index(turn)]
                passed = sum(len(self.points[each.name]) for each in earlier) + at
                progress = min(passed / sum(map(len, self.points.values())), 0.999)
                return Strike(fault.what, turn.name, kind, label, progress)
        return None

    def _conclude(self, done: Done) -> dict:
        self.problems += self._leftovers()
        self.problems += self._damage_to_work()
        self.problems += checks.extra_teardowns(done.data, self.retries)
        return checks.result(done.data, self.world.origin, self.world.requests)

    def _leftovers(self) -> Iterator[str]:
        world = self.world
        yield from (f"a process is left: {each}" for each in machine.lasting_orphans(20))
        for folder in (*(clone.folder for clone in self._finished), world.origin):
            yield from (f"a lock is left: {each}" for each in checks.leftover_locks(folder))
        for clone in self._finished:
            left = checks.temporary_folders(clone.folder)
            yield from (f"a temporary folder is left: {each}" for each in left)
        if stored.is_claimed(world.origin):
            yield "the run is still claimed"
        for clone, before in world.checkouts.items():
            changed = {
                name for name, _ in before.items() ^ checks.checkout_snapshot(clone.repo).items()
            }
            yield from (f"the checkout's {name} was changed" for name in changed)

    def _damage_to_work(self) -> Iterator[str]:
        world, origin = self.world, self.world.origin
        # A report that was lost with its runner is in none of these, and its step ran again.
        history = stored.in_run_ref(origin)
        history += (line for folder in world.uploaded for line in stored.in_handoff(folder))
        history += (line for clone in self._finished for line in stored.in_store(clone.home))
        yield from checks.lost_commits(history, origin, next(reversed(world.uploaded), None))
        yield from checks.undone_commits(origin)
        yield from checks.duplicate_deliveries(origin, "main")
        for request in world.requests:
            yield from checks.duplicate_deliveries(origin, request.branch)
        if world.setup.encrypted:
            yield from checks.plaintext_leaks(origin, world.uploaded)


def _output_tail(done: Done) -> str:
    return (done.out if done.status == 2 else done.err)[-500:]
