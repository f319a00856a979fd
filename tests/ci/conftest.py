from contextlib import ExitStack
from pathlib import Path
from tempfile import mkdtemp

import pytest

from providers import api
from tests.ci.forges import NO_PAUSES
from tests.rigs.jobs import Ci


@pytest.fixture
def pipeline(isolated, tmp_path):
    """`pipeline(body, files, platform=...)` is a `Ci`: see rigs/jobs.py."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            Ci(Path(mkdtemp(dir=tmp_path)), *arguments, **options)
        )


@pytest.fixture(autouse=True)
def _no_api_pauses(monkeypatch):
    monkeypatch.setattr(api, "RetryPolicy", lambda: NO_PAUSES)
