from tests.ci.conftest import _no_api_pauses, pipeline  # noqa: F401  fixtures
