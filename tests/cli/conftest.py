from importlib import import_module

import pytest

from tests.driver.conftest import project  # noqa: F401
from tests.rigs.forked import Forked

ON_FIRST_USE = """
    cli.commands.plans cli.commands.init cli.commands.doctor cli.commands.dry_run cli.job_inputs
    cli.commands.check cli.commands.clean cli.commands.diff cli.commands.runs cli.dispatch
    project.remote.open views.pipeline_jobs
"""


@pytest.fixture(scope="session", autouse=True)
def _imported():
    """Once here, and not again in every fork."""
    for name in ON_FIRST_USE.split():
        import_module(f"runner.{name}")


@pytest.fixture
def baton(tmp_path):
    """A Baton in an empty folder, which is no repository."""
    repo = tmp_path / "own/repo"  # `survivors` looks two folders up, which must be this test's
    repo.mkdir(parents=True)
    return Forked(repo)
