"""Work follows the change. Calls are counted, so a loaded machine cannot upset the result."""

import cProfile

import pytest

from tests.engine.shapes import SHAPES


def calls(shape, size):
    stages = shape(size)
    next(stages)
    with cProfile.Profile() as profile:
        run = next(stages)
    assert run.root.status == "succeeded"
    return sum(entry.callcount for entry in profile.getstats() if "engine" in str(entry.code))


@pytest.mark.parametrize("shape", SHAPES)
def test_four_times_the_size_is_four_times_the_work(shape):
    assert calls(shape, 400) < 4.2 * calls(shape, 100)
