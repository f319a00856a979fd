from contextlib import closing

import pytest

from tests.ci.conftest import _no_api_pauses, pipeline  # noqa: F401
from tests.rigs.forked import Forked
from tests.scoring.samples import FILES


@pytest.fixture
def project(isolated, tmp_path):
    """`project(body, files)` is a `Forked`, whose agent and judge are scripts: see samples.py."""
    made = []

    def make(body, files=None):
        made.append(Forked.with_workflow(tmp_path / str(len(made)), body, FILES | (files or {})))
        return made[-1]

    yield make
    for each in made:
        with closing(each):
            assert each.survivors() == []
