from importlib import import_module

import pytest

from tests.driver.conftest import project  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def _imported():
    """Once here, and not again in every fork."""
    for name in ("plans", "init", "doctor", "dry_run", "job_inputs", "check", "graph", "clean"):
        import_module(f"runner.cli.{name}")
