"""One trial: a run with a seed's features and faults, compared with an undisturbed one.

Start reading here. A seed selects a scenario (features.py) and faults (faults.py). pipeline.py then
runs the workflow of flow.py as a series of turns, which are CI jobs or local commands, on the
machines of world.py. drivers.py starts each driver, and checks.py inspects what they leave behind.
"""

import resource
import traceback
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from random import Random
from typing import NamedTuple

from runner.engine import history
from runner.store.handoff import read_handoff
from tests.crash import machine
from tests.crash.faults import Fault, Point, Strike, draw_faults
from tests.crash.features import Features, Setup, draw_features
from tests.crash.flow import ANSWER, TARGETS
from tests.crash.origin import updates
from tests.crash.pipeline import Pipeline
from tests.crash.world import Snapshot, new_world


class Outcome(NamedTuple):
    seed: int
    features: list[str]  # those that actually occurred
    strikes: list[Strike]
    problems: list[str]
    repeated: int  # step starts beyond those of the undisturbed run
    seconds: float  # of CPU
    transcript: str


class Reference(NamedTuple):
    """The undisturbed run that trials are compared with."""

    result: dict
    points: dict[str, list[Point]]  # by turn
    starts: int
    before: dict[str, Snapshot]  # by turn


def workers(count: int) -> ProcessPoolExecutor:
    """Return a pool of processes that are set up to call `trial`."""
    return ProcessPoolExecutor(count, get_context("fork"), machine.set_apart)


def trial(
    seed: int, features: Features | None = None, plan: dict[str, list[Fault]] | None = None
) -> Outcome:
    """Run one trial. `features` and `plan` (each turn's faults) override the seed's draws."""
    features, random = features or draw_features(seed), Random(seed)
    try:
        expected = reference(features.setup)
    except AssertionError as error:
        problem = f"the undisturbed run of {features.setup} failed"
        return Outcome(seed, [features.setup.shape], [], [problem], 0, 0, str(error))
    began = _cpu_seconds()
    while True:
        with new_world(features.setup) as world:
            pipeline = Pipeline(world, features, random)
            problems = pipeline.problems
            try:
                faults = plan or draw_faults(random, expected.points)
                found = pipeline.play(faults, expected.points, expected.before)
                problems += _differences(found, expected.result, pipeline)
            except Exception:
                problems.append(traceback.format_exc(limit=-1)[-900:])
            problems += pipeline.drivers.repeats()
            problems += pipeline.drivers.wrong_notes()
            repeated = len(pipeline.drivers.starts) - expected.starts
            occurred = list(_features_that_occurred(features, pipeline))
        # The number of points varies a little, so a late fault may never strike. Then draw again.
        if pipeline.strikes or problems or plan:
            break
    seconds, transcript = _cpu_seconds() - began, "\n".join(pipeline.transcript)
    return Outcome(seed, occurred, pipeline.strikes, problems, repeated, seconds, transcript)


@cache
def reference(setup: Setup) -> Reference:
    with new_world(setup) as world:
        pipeline = Pipeline(world, Features(setup), Random(0))
        result = pipeline.play_undisturbed()
        pipeline.problems += pipeline.drivers.wrong_notes()
        transcript = "\n".join([*pipeline.transcript, *pipeline.problems])
        assert not pipeline.problems, transcript
        assert (result["status"], result["outputs"]) == ("succeeded", ANSWER), transcript
        assert all(text for _, _, text in pipeline.drivers.looks), transcript
        assert len(result["requests"]) == setup.opens_request, transcript
        if setup.delivery:
            target = TARGETS[setup.delivery]
            assert all(
                f"{name}.txt" in result[f"refs/heads/{target}"] for name in ("a", "b", "grown")
            )
        if world.uploaded and not setup.encrypted:  # builds validators once, for all forks
            history.load(read_handoff(world.uploaded[0], None).lines())
        return Reference(result, pipeline.points, len(pipeline.drivers.starts), pipeline.before)


def _differences(found: dict, expected: dict, pipeline: Pipeline) -> Iterator[str]:
    # A lost shard may already have delivered, so a repeated step's delivery result may differ.
    starts = Counter(started for _, started in pipeline.drivers.starts)
    free = {f"delivery of {step} pass {n}" for (step, n), times in starts.items() if times > 1}
    for name in found | expected:
        if found.get(name) != expected.get(name) and name not in free:
            yield f"{name} is {found.get(name)}, not {expected.get(name)}"


def _features_that_occurred(features: Features, pipeline: Pipeline) -> Iterator[str]:
    setup = features.setup
    yield setup.shape
    if setup.delivery:
        yield f"delivery by {setup.delivery}"
    if pipeline.retries:
        yield "delivery retried"
    if setup.encrypted:
        yield "encrypted"
    if pipeline.lost_built_files:
        yield f"built files lost {features.built_files_lost}"
    if not all(text for _, _, text in pipeline.drivers.looks):
        yield "a file of the run folder lost"
    branches = updates(pipeline.world.origin)
    if any(move.by_person for move in branches.pop("main", ())):
        yield "main moves"
    for moves in branches.values():
        if any(move.by_person for move in moves):
            yield "a person pushes last" if moves[-1].by_person else "a person pushes before Baton"


def _cpu_seconds() -> float:
    used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(each.ru_utime + each.ru_stime for each in used)
