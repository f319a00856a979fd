import pytest

from tests.providers.forges import client
from tests.rigs.forge_github import FakeGitHub
from tests.rigs.forge_gitlab import FakeGitLab


@pytest.fixture(params=[FakeGitHub, FakeGitLab], ids=["github", "gitlab"])
def server(request):
    """A fake server for each forge, with pages so short that most lists span several."""
    with request.param(page_size=2) as started:
        yield started


@pytest.fixture
def forge(server):
    return client(server)
