from tests.agents.conftest import model  # noqa: F401
