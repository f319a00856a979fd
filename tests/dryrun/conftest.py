from tests.cli.conftest import _imported, baton, project  # noqa: F401
