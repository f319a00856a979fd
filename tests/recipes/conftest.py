from tests.ci.conftest import pipeline  # noqa: F401
from tests.cli.conftest import baton, project  # noqa: F401
