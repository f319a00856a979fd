import pytest

from tests.agents.machine import AgentMachine
from tests.rigs.model_server import ModelServer


@pytest.fixture
def model(isolated):
    with ModelServer() as server:
        yield server


@pytest.fixture(params=["claude", "codex", "opencode"])
def tool(request):
    return request.param


@pytest.fixture
def machine(tmp_path, tool, model):
    """A machine with the real tool, pointed at the scripted model."""
    return AgentMachine(tmp_path / "one", tool, model)
