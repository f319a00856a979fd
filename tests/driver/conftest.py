from pathlib import Path
from tempfile import mkdtemp

import pytest

from tests.rigs.forked import Forked


@pytest.fixture
def project(tmp_path):
    """`project(body, files, origin)` returns Baton in a new repository with the workflow `flow`."""
    made = []

    def make(body, files=None, origin=None):
        made.append(Forked.with_workflow(Path(mkdtemp(dir=tmp_path)), body, files, origin))
        return made[-1]

    yield make
    if made:
        for baton in made[1:]:
            made[0].started += baton.started
        made[0].close()
