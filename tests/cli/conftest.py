from importlib import import_module

import pytest

from tests.driver.conftest import project  # noqa: F401
from tests.rigs.forked import Forked

LAZY_MODULES = """
    cli.commands.plans cli.commands.init cli.commands.doctor cli.commands.dry_run
    cli.pipeline_inputs
    cli.commands.check cli.commands.clean cli.commands.diff cli.commands.runs cli.dispatch
    project.remote.open views.pipeline_jobs
"""


@pytest.fixture(scope="session", autouse=True)
def _imported():
    """Import the lazily loaded modules once, so that each forked process need not."""
    for name in LAZY_MODULES.split():
        import_module(f"runner.{name}")


@pytest.fixture
def baton(tmp_path):
    """A `baton` command that runs in an empty folder, outside any git repository."""
    repo = tmp_path / "own/repo"  # `survivors` searches two folders up, so stay in tmp_path
    repo.mkdir(parents=True)
    return Forked(repo)
