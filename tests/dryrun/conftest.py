from tests.cli.conftest import baton, project  # noqa: F401
