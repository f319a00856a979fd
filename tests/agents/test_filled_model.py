"""A model that a template gave cannot choose a provider that the job was not set up for."""

import pytest

from runner.agents.filled_model import check_provider
from tests.engine.harness import raises_code


@pytest.mark.parametrize("model", ["opencode/free", "openrouter/x/y"])
def test_another_provider_is_refused(tmp_path, model):
    env = {"HOME": str(tmp_path), "PATH": "", "ANTHROPIC_API_KEY": "dummy"}
    check_provider("opencode", env, {}, "anthropic/claude-sonnet-4-5")
    check_provider("claude", env, {}, model)
    with raises_code("model_unavailable", "has no key or login for that"):
        check_provider("opencode", env, {}, model)
