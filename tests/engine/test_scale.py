"""The engine scales linearly. Calls are counted, not timed, so machine load has no effect."""

import cProfile

import pytest

from tests.engine.shapes import SHAPES

pytestmark = pytest.mark.slow


def calls(shape, size):
    stages = shape(size)
    next(stages)
    with cProfile.Profile() as profile:
        run = next(stages)
    assert run.root.status == "succeeded"
    return sum(entry.callcount for entry in profile.getstats() if "engine" in str(entry.code))


@pytest.mark.parametrize("shape", SHAPES)
def test_engine_work_grows_linearly_with_the_size_of_the_run(shape):
    assert calls(shape, 400) < 4.2 * calls(shape, 100)
