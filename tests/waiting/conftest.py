import pytest

from tests.ci.conftest import _no_api_pauses, pipeline  # noqa: F401
from tests.waiting.rig import Following


@pytest.fixture(params=["github", "gitlab"])
def following(request, pipeline):  # noqa: F811
    """`following(body, files)` is a project on each forge: see rig.py."""
    return lambda *arguments: Following(pipeline(*arguments, platform=request.param))
