from tests.cli.conftest import baton  # noqa: F401
