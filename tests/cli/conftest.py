import pytest

from tests.driver.conftest import project  # noqa: F401
from tests.rigs.forked import Forked


@pytest.fixture
def baton(tmp_path):
    """A `baton` command that runs in an empty folder, outside any git repository."""
    repo = tmp_path / "own/repo"  # `survivors` searches two folders up, so stay in tmp_path
    repo.mkdir(parents=True)
    return Forked(repo)
