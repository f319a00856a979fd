import pytest

from tests.workspace.rig import project


@pytest.fixture
def checkout(tmp_path):
    return project(tmp_path)
